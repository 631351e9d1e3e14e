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

static struct ol_op *op_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_op, queued);
}

static void finish(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (op->split_id)
		ol_mark_initialised(op->request.local.part[0].iov_base, op->length);
	if (peer->cma && peer->cma->ops.next == &op->queued && op->decided) {
		const uint64_t now = ol_now();

		ol_cma_select_record(&peer->cma->select, op->streaming, op->length,
				     op->streaming || op->split_id ? now - peer->cma->first_since
								   : op->read_time);
		peer->cma->first_since = now;
	}
	ol_op_finish(op, 0);
}

static bool can_read(const struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	return op->remote_count && peer->link->ops->cma_read && !peer->unreadable &&
	       (peer->channel->gives & OL_ORDERED);
}

static bool put_cts(struct ol_op *op, unsigned flags)
{
	const struct ol_wire_piece request = {.header = {.type = OL_CTS, .id = op->remote_id},
					      .bytes = op->cursor,
					      .sender_id = op->id};
	char *frame = ol_reserve(op->peer, sizeof(request));

	if (!frame)
		return false;
	ol_pack(frame, &request, sizeof(request));
	ol_commit(op->peer, sizeof(request), flags);
	op->streaming = true;
	return true;
}

static void offer_split(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const uint64_t before_last = (op->length - 1) / ol_split_piece(op->length);
	struct ol_wire_piece split = {.header = {.type = OL_CMA_SPLIT, .id = op->remote_id},
				      .bytes = op->length};

	if (op->length < OL_SPLIT_MIN || before_last > OL_PIECES_MAX || op->remote_count != 1 ||
	    op->request.local.count != 1)
		return;
	op->split_id = split.sender_id = peer->link->ops->split_open(
		peer->bottom, op->request.local.part[0].iov_base, (uint32_t)before_last);

	char *frame = op->split_id ? ol_reserve(peer, sizeof(split)) : NULL;
	if (frame) {
		ol_pack(frame, &split, sizeof(split));
		ol_commit(peer, sizeof(split), 0);
	}
}

static bool send_cts(struct ol_op *op)
{
	if (!put_cts(op, OL_FRAME_URGENT))
		return false;
	ol_sendq_remove(op);
	return true;
}

/* Leaves all that has not been read to a stream, whose copies are the two sides' own. */
static void stream_instead(struct ol_op *op)
{
	ol_sendq_remove(op);
	/* A piece that is still being written holds the same bytes, and the op's end awaits it. */
	ol_op_close_split(op);
	if (!op->streaming)
		ol_sendq_reply(op, send_cts);
	else /* The earlier request may not have roused the sender's engine. */
		ol_send_control(op->peer, OL_PING, 0, 0);
}

static void stop_reading(struct ol_peer *peer)
{
	if (!peer->unreadable) {
		ol_warn("a peer's memory cannot be read (process_vm_readv is denied), so large "
			"messages over shm need both sides' engines; onload-info tells more");
		peer->ep->stats->fallbacks[OL_FALLBACK_NO_CMA]++;
	}
	peer->unreadable = true;
	while (ol_peer_has_cma_ops(peer))
		stream_instead(op_of(peer->cma->ops.next));
}

static uint64_t last_shared_piece(const struct ol_op *op)
{
	return (op->cursor - 1) / ol_split_piece(op->length);
}

/* The longest piece that ends at `cursor` and is contiguous on both sides. */
static uint64_t tail_start(const struct ol_op *op)
{
	uint64_t start = ol_max(op->moved, op->cursor - ol_min(op->cursor, OL_CMA_PIECE));

	for (;;) {
		const uint64_t reach = ol_min(ol_vector_at(&op->request.local, start).iov_len,
					      ol_remote_iov_at(op->remote_iov, start).length);

		if (start + reach >= op->cursor)
			return start;
		start += reach;
	}
}

static void read_tail(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);
	struct ol_peer *peer = op->peer;
	struct ol_progress *progress = ol_op_progress(op);
	const uint64_t start =
		op->split_id ? last_shared_piece(op) * ol_split_piece(op->length) : tail_start(op);
	void *local = ol_vector_at(&op->request.local, start).iov_base;
	const uint64_t remote = ol_remote_iov_at(op->remote_iov, start).address;
	const size_t length = op->cursor - start;
	const uint64_t began = ol_now();
	bool was_engine;

	ol_progress_will_be_busy(progress, length / OL_CMA_BYTES_PER_NS);
	op->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error = peer->link->ops->cma_read(peer->bottom, local, remote, length);
	ol_progress_relock(progress, was_engine);
	if (!ol_op_resume(op))
		return;
	peer->cma->quiet_since = op->split_id ? ol_now() : peer->cma->quiet_since;
	op->read_time += ol_now() - began;
	if (error == -FI_EACCES)
		stop_reading(peer);
	else if (error == -FI_ECONNRESET)
		ol_peer_fail(peer, FI_ECONNRESET, "it has ended, or has dropped the connection");
	else if (error)
		stream_instead(op);
	else if ((op->cursor = start) <= op->moved)
		finish(op);
	ol_progress_request(progress, OL_URGENCY_PROMPT);
}

/* Whether the sender has a part in it, so that later ones are worth asking for ahead. */
static bool is_helped(const struct ol_op *op)
{
	return op->streaming || op->split_id;
}

/* Asks ahead only for more of the same, so that each can be timed when it ends first in line. */
static void decide_new_ops(struct ol_peer *peer, bool caller_polls)
{
	const struct ol_op *first = op_of(peer->cma->ops.next);
	struct ol_list *node = peer->cma->ops.next;

	if (first->decided && !is_helped(first))
		return;
	if (first->decided)
		for (node = &peer->cma->ops; !op_of(node->prev)->decided;)
			node = node->prev;
	for (; node != &peer->cma->ops; node = node->next) {
		struct ol_op *op = op_of(node);
		const bool is_long = op->length >= LONG_TRANSFER;
		const bool streams =
			caller_polls ? ol_cma_select_prefers_stream(&peer->cma->select, op->length)
				     : is_long;

		if (op != first && streams != first->streaming)
			return;
		if (streams && !put_cts(op, is_long ? OL_FRAME_URGENT : 0))
			return;
		if (!streams && caller_polls)
			offer_split(op);
		if (op != first && !is_helped(op))
			return;
		op->decided = true;
		ol_cma_select_count(&peer->cma->select, op->length);
		if (op == first)
			peer->cma->first_since = peer->cma->quiet_since = ol_now();
		if (!is_helped(op))
			return;
	}
}

/* Nothing announces the end of a write, so one who would sleep watches briefly, then on a timer. */
static int await_writer(struct ol_peer *peer, bool caller_polls)
{
	const uint64_t now = ol_now();

	if (now < peer->cma->quiet_since + WRITER_TIME)
		return !caller_polls;
	ol_sendq_retry_later(peer->ep);
	return 0;
}

int ol_cma_poll(struct ol_peer *peer)
{
	struct ol_op *op = op_of(peer->cma->ops.next);
	struct ol_progress *progress = ol_op_progress(op);
	/* Anyone else sleeps when a pass finds no work, so for them waiting counts as work. */
	const bool caller_polls = !progress->engine_holds && !progress->before_sleep;

	ol_progress_request(progress, ol_op_urgency(op));
	decide_new_ops(peer, caller_polls);
	if (op->busy)
		return 0;
	if (op->streaming) {
		const uint64_t now = ol_now();

		if (peer->cma->data_came)
			peer->cma->quiet_since = now;
		peer->cma->data_came = false;
		if (now < peer->cma->quiet_since + QUIET_TIME)
			return !caller_polls;
	}
	if (op->split_id) {
		const enum ol_piece_state state = peer->link->ops->split_claim(
			peer->bottom, op->split_id, (uint32_t)last_shared_piece(op));

		if (state == OL_PIECE_CLAIMED)
			return await_writer(peer, caller_polls);
		if (state == OL_PIECE_WRITTEN) {
			finish(op);
			return 1;
		}
	}
	op->work_item.run = read_tail;
	ol_progress_defer(progress, &op->work_item);
	return 1;
}

/* Without memory for them, the transfer is only streamed. */
static bool have_queue(struct ol_peer *peer)
{
	if (!peer->cma && (peer->cma = calloc(1, sizeof(*peer->cma))))
		ol_list_init(&peer->cma->ops);
	return peer->cma;
}

void ol_rndv_recv_start(struct ol_op *op, const struct ol_rts *rts)
{
	struct ol_peer *peer = op->peer;

	op->answers = true;
	op->remote_id = rts->id;
	op->cursor = op->length;
	op->streaming = op->decided = false;
	op->read_time = 0;
	if (!op->length) {
		ol_op_finish(op, 0);
		return;
	}
	ol_op_progress(op)->backlog += op->backlog = op->length;
	ol_progress_request(ol_op_progress(op), ol_op_urgency(op));
	ol_zcopy_prepare(op, rts->remote_iov, rts->remote_count, 0);
	if (rts->remote_count && peer->link->ops->rdma) {
		ol_keepalive_watch(peer);
		ol_sendq_reply(op, ol_zcopy_send);
		return;
	}
	op->awaits = OL_AWAITS_DATA;
	if (peer->state == OL_CONN_READY && can_read(op) && have_queue(peer)) {
		ol_list_append(&peer->cma->ops, &op->queued);
		ol_sendq_wake(peer);
	} else {
		ol_keepalive_watch(peer);
		ol_sendq_reply(op, send_cts);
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

	if (!ol_unpack(&reader, &piece, sizeof(piece))) {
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
	if (peer->cma)
		peer->cma->data_came = true;
	if (op->moved >= (op->answers ? op->cursor : op->length))
		finish(op);
	else
		ol_progress_request(ol_op_progress(op), ol_op_urgency(op));
}
