/*
 * The fetching side of a transfer.
 *
 * Over shm, two cores can copy at once if the sender is there, while reading its memory needs only
 * us. So a caller has the sender fill the buffer from the front, by a stream or by writing it, and
 * reads from the back whenever a stream is quiet, or all the while beside a writer. The engine
 * spares the sender's core and only reads, unless the transfer is so long that reading, page by
 * page, is the slower way.
 *
 * The kernel cannot copy to or from every page that the program can use: a device's memory, or a
 * page that the program's fault handler opens. Such a transfer is streamed.
 */
#include <stdlib.h>

#include "base/checkers.h"
#include "proto/cm/keepalive.h"
#include "proto/core/sendq.h"
#include "proto/rndv/rndv.h"

#define QUIET_TIME (15 * OL_US)	  /* a sender that is polling has answered by then */
#define WRITER_TIME (200 * OL_US) /* a piece takes longer only if its writer has lost its core */
/* From here source, ring and target no longer fit a core's share of cache. */
#define LONG_TRANSFER (4 * OL_MIB)

static struct ol_op *sink_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_op, queued);
}

static void finish(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (op->ticket)
		ol_mark_initialised(op->request.local.part[0].iov_base, op->length);
	if (peer->sinks && peer->sinks->ops.next == &op->queued && op->decided) {
		const uint64_t now = ol_now();

		ol_gauge_record(&peer->sinks->gauge, op->streaming, op->length,
				op->streaming || op->ticket ? now - peer->sinks->first_since
							    : op->read_time);
		peer->sinks->first_since = now;
	}
	ol_op_finish(op, 0);
}

static bool can_read(const struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	return op->span_count && peer->link->ops->read_now && !peer->unreadable &&
	       (peer->channel->gives & OL_ORDERED);
}

static bool put_stream_request(struct ol_op *op, unsigned flags)
{
	const struct ol_wire_piece request = {.header = {.type = OL_STREAM, .id = op->remote_id},
					      .bytes = op->cursor,
					      .sender_id = op->id};
	char *frame = ol_reserve(op->peer, sizeof(request));

	if (!frame)
		return false;
	ol_write(frame, &request, sizeof(request));
	ol_commit(op->peer, sizeof(request), flags);
	op->streaming = true;
	return true;
}

static void invite_source(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const uint64_t before_last = (op->length - 1) / ol_shared_piece(op->length);
	struct ol_wire_piece invitation = {.header = {.type = OL_INVITE, .id = op->remote_id},
					   .bytes = op->length};

	if (op->length < OL_SHARED_MIN || before_last > OL_PIECES_MAX || op->span_count != 1 ||
	    op->request.local.count != 1)
		return;
	op->ticket = invitation.sender_id = peer->link->ops->invite(
		peer->bottom, op->request.local.part[0].iov_base, (uint32_t)before_last);

	char *frame = op->ticket ? ol_reserve(peer, sizeof(invitation)) : NULL;
	if (frame) {
		ol_write(frame, &invitation, sizeof(invitation));
		ol_commit(peer, sizeof(invitation), 0);
	}
}

static bool send_stream_request(struct ol_op *op)
{
	if (!put_stream_request(op, OL_FRAME_URGENT))
		return false;
	ol_outbox_remove(op);
	return true;
}

/* Leaves all that has not been read to a stream, whose copies are the two sides' own. */
static void stream_instead(struct ol_op *op)
{
	ol_outbox_remove(op);
	/* A piece that is still being written holds the same bytes, and the op's end awaits it. */
	ol_op_dismiss(op);
	if (!op->streaming)
		ol_outbox_reply(op, send_stream_request);
	else /* The earlier request may not have roused the sender's engine. */
		ol_send_control(op->peer, OL_PING, 0, 0);
}

static void stop_reading(struct ol_peer *peer)
{
	if (!peer->unreadable) {
		ol_warn("a peer's memory cannot be read (process_vm_readv is denied), so large "
			"messages over shm need both sides' engines; onload-info tells more");
		peer->port->stats->fallbacks[OL_FALLBACK_NO_CROSS_COPY]++;
	}
	peer->unreadable = true;
	while (ol_peer_has_sinks(peer))
		stream_instead(sink_of(peer->sinks->ops.next));
}

static uint64_t last_shared_piece(const struct ol_op *op)
{
	return (op->cursor - 1) / ol_shared_piece(op->length);
}

/* The longest piece that ends at `cursor` and is contiguous on both sides. */
static uint64_t tail_start(const struct ol_op *op)
{
	uint64_t start = ol_max(op->moved, op->cursor - ol_min(op->cursor, OL_CROSS_PIECE));

	for (;;) {
		const uint64_t reach = ol_min(ol_vector_at(&op->request.local, start).iov_len,
					      ol_span_at(op->spans, start).length);

		if (start + reach >= op->cursor)
			return start;
		start += reach;
	}
}

static void read_tail(struct ol_chore *chore)
{
	struct ol_op *op = ol_container_of(chore, struct ol_op, chore);
	struct ol_peer *peer = op->peer;
	struct ol_task *task = ol_op_task(op);
	const uint64_t start =
		op->ticket ? last_shared_piece(op) * ol_shared_piece(op->length) : tail_start(op);
	void *local = ol_vector_at(&op->request.local, start).iov_base;
	const uint64_t remote = ol_span_at(op->spans, start).address;
	const size_t length = op->cursor - start;
	const uint64_t began = ol_now();
	bool was_engine;

	ol_task_will_be_busy(task, length / OL_CROSS_BYTES_PER_NS);
	op->busy = true;
	ol_task_step_out(task, &was_engine);
	const int error = peer->link->ops->read_now(peer->bottom, local, remote, length);
	ol_task_step_in(task, was_engine);
	if (!ol_op_resume(op))
		return;
	peer->sinks->quiet_since = op->ticket ? ol_now() : peer->sinks->quiet_since;
	op->read_time += ol_now() - began;
	if (error == -FI_EACCES)
		stop_reading(peer);
	else if (error == -FI_ECONNRESET)
		ol_peer_fail(peer, FI_ECONNRESET, "it has ended, or has dropped the connection");
	else if (error)
		stream_instead(op);
	else if ((op->cursor = start) <= op->moved)
		finish(op);
	ol_task_expect(task, OL_NEED_PROMPT);
}

/* Whether the sender has a part in it, so that later ones are worth asking for ahead. */
static bool is_helped(const struct ol_op *op)
{
	return op->streaming || op->ticket;
}

/* Asks ahead only for more of the same, so that each can be timed when it ends first in line. */
static void decide_new_sinks(struct ol_peer *peer, bool caller_polls)
{
	const struct ol_op *first = sink_of(peer->sinks->ops.next);
	struct ol_list *node = peer->sinks->ops.next;

	if (first->decided && !is_helped(first))
		return;
	if (first->decided)
		for (node = &peer->sinks->ops; !sink_of(node->prev)->decided;)
			node = node->prev;
	for (; node != &peer->sinks->ops; node = node->next) {
		struct ol_op *op = sink_of(node);
		const bool is_long = op->length >= LONG_TRANSFER;
		const bool streams =
			caller_polls ? ol_gauge_prefers_stream(&peer->sinks->gauge, op->length)
				     : is_long;

		if (op != first && streams != first->streaming)
			return;
		if (streams && !put_stream_request(op, is_long ? OL_FRAME_URGENT : 0))
			return;
		if (!streams && caller_polls)
			invite_source(op);
		if (op != first && !is_helped(op))
			return;
		op->decided = true;
		ol_gauge_count(&peer->sinks->gauge, op->length);
		if (op == first)
			peer->sinks->first_since = peer->sinks->quiet_since = ol_now();
		if (!is_helped(op))
			return;
	}
}

/* Nothing announces the end of a write, so one who would sleep watches briefly, then on a timer. */
static int await_writer(struct ol_peer *peer, bool caller_polls)
{
	const uint64_t now = ol_now();

	if (now < peer->sinks->quiet_since + WRITER_TIME)
		return !caller_polls;
	ol_outbox_retry_later(peer->port);
	return 0;
}

int ol_sinks_poll(struct ol_peer *peer)
{
	struct ol_op *op = sink_of(peer->sinks->ops.next);
	struct ol_task *task = ol_op_task(op);
	/* Anyone else sleeps when a pass finds no work, so for them waiting counts as work. */
	const bool caller_polls = !task->engine_holds && !task->settling;

	ol_task_expect(task, ol_op_need(op));
	decide_new_sinks(peer, caller_polls);
	if (op->busy)
		return 0;
	if (op->streaming) {
		const uint64_t now = ol_now();

		if (peer->sinks->data_came)
			peer->sinks->quiet_since = now;
		peer->sinks->data_came = false;
		if (now < peer->sinks->quiet_since + QUIET_TIME)
			return !caller_polls;
	}
	if (op->ticket) {
		const enum ol_piece_state state = peer->link->ops->take_back(
			peer->bottom, op->ticket, (uint32_t)last_shared_piece(op));

		if (state == OL_PIECE_CLAIMED)
			return await_writer(peer, caller_polls);
		if (state == OL_PIECE_WRITTEN) {
			finish(op);
			return 1;
		}
	}
	op->chore.run = read_tail;
	ol_task_defer(task, &op->chore);
	return 1;
}

/* Without memory for them, the transfer is only streamed. */
static bool have_sinks(struct ol_peer *peer)
{
	if (!peer->sinks && (peer->sinks = calloc(1, sizeof(*peer->sinks))))
		ol_list_init(&peer->sinks->ops);
	return peer->sinks;
}

void ol_sink_start(struct ol_op *op, const struct ol_transfer_offer *offer)
{
	struct ol_peer *peer = op->peer;

	op->answers = true;
	op->remote_id = offer->id;
	op->cursor = op->length;
	op->streaming = op->decided = false;
	op->read_time = 0;
	if (!op->length) {
		ol_op_finish(op, 0);
		return;
	}
	ol_op_task(op)->backlog += op->backlog = op->length;
	ol_task_expect(ol_op_task(op), ol_op_need(op));
	ol_mover_prepare(op, offer->spans, offer->span_count, 0);
	if (offer->span_count && peer->link->ops->copy) {
		ol_liveness_watch(peer);
		ol_outbox_reply(op, ol_mover_send);
		return;
	}
	op->awaits = OL_AWAITS_DATA;
	if (peer->state == OL_PEER_READY && can_read(op) && have_sinks(peer)) {
		ol_list_append(&peer->sinks->ops, &op->queued);
		ol_outbox_wake(peer);
	} else {
		ol_liveness_watch(peer);
		ol_outbox_reply(op, send_stream_request);
	}
}

static void store(const struct ol_op *op, uint64_t offset, const void *data, size_t length)
{
	const struct ol_vector *memory = &op->request.local;

	if (op->posted && (op->request.kind & FI_ATOMIC))
		ol_vector_scatter(&op->request.result, offset, data, length);
	else if (op->length >= 2 * LONG_TRANSFER && memory->count == 1)
		ol_copy_past_cache((char *)memory->part[0].iov_base + offset, data, length);
	else
		ol_vector_scatter(memory, offset, data, length);
}

void ol_data_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_piece piece;

	if (!ol_read(&reader, &piece, sizeof(piece))) {
		ol_peer_reject(peer, "data without its header");
		return;
	}
	struct ol_op *op = ol_op_find(peer, piece.header.id, OL_AWAITS_DATA);
	/* A stream may outlast a sink that read the rest itself, so both ids must fit. */
	if (!op || (op->answers && op->remote_id != piece.sender_id))
		return;
	if (piece.bytes > op->length || reader.left > op->length - piece.bytes) {
		ol_peer_reject(peer, "data that lies outside its buffer");
		return;
	}
	/* A read of these very bytes may be under way, but it may yet fail. */
	ol_duplicate_stores_begin(op->busy);
	store(op, piece.bytes, reader.at, reader.left);
	ol_duplicate_stores_end(op->busy);
	op->moved += reader.left;
	if (peer->sinks)
		peer->sinks->data_came = true;
	if (op->moved >= (op->answers ? op->cursor : op->length))
		finish(op);
	else
		ol_task_expect(ol_op_task(op), ol_op_need(op));
}
