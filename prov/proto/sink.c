/*
 * The fetching side of a transfer.
 *
 * Over shm, a stream lets two cores copy at once but needs the sender to be there, while reading
 * its memory needs only us. So a caller asks for a stream, which fills the buffer from the front,
 * and whenever the stream is quiet we read from the back. The engine only reads.
 */
#include "proto/liveness.h"
#include "proto/outbox.h"
#include "proto/transfer.h"

#define QUIET_TIME (15 * OL_US) /* a sender that is polling has answered by then */
#define READ_PIECE (512 * OL_KIB)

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

static bool send_stream_request(struct ol_op *op)
{
	if (!put_stream_request(op, OL_FRAME_URGENT))
		return false;
	ol_outbox_remove(op);
	return true;
}

static void stop_reading(struct ol_peer *peer)
{
	if (!peer->unreadable) {
		ol_warn("a peer's memory cannot be read (process_vm_readv is denied), so large "
			"messages over shm need both sides' engines; onload-info tells more");
		peer->port->stats->fallbacks[OL_FALLBACK_NO_CROSS_COPY]++;
	}
	peer->unreadable = true;
	while (!ol_list_empty(&peer->sinks)) {
		struct ol_op *op = ol_list_first(&peer->sinks, struct ol_op, queued);

		ol_outbox_remove(op);
		if (!op->streaming)
			ol_outbox_reply(op, send_stream_request);
	}
	/* Earlier requests did not rouse the sender's engine. */
	ol_send_control(peer, OL_PING, 0, 0);
}

/* The longest piece that ends at `cursor` and is contiguous on both sides. */
static uint64_t tail_start(const struct ol_op *op)
{
	uint64_t start = ol_max(op->moved, op->cursor - ol_min(op->cursor, READ_PIECE));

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
	const uint64_t start = tail_start(op);
	void *local = ol_vector_at(&op->request.local, start).iov_base;
	const uint64_t remote = ol_span_at(op->spans, start).address;
	const size_t length = op->cursor - start;
	bool was_engine;

	op->busy = true;
	ol_task_step_out(task, &was_engine);
	const int error = peer->link->ops->read_now(peer->bottom, local, remote, length);
	ol_task_step_in(task, was_engine);
	if (!ol_op_resume(op))
		return;
	if (error == -FI_EACCES)
		stop_reading(peer);
	else if (error == -FI_ECONNRESET)
		ol_peer_fail(peer, FI_ECONNRESET, "its process has ended");
	else if (error || (op->cursor = start) <= op->moved)
		ol_op_finish(op, -error);
	ol_task_expect(task, OL_NEED_BULK);
}

int ol_sinks_poll(struct ol_peer *peer)
{
	struct ol_op *op = ol_list_first(&peer->sinks, struct ol_op, queued);
	struct ol_task *task = ol_op_task(op);
	const bool caller_polls = !task->engine_holds && !task->listeners;

	ol_task_expect(task, ol_op_need(op));
	if (caller_polls) {
		/* The newest are the ones that have not asked yet. */
		struct ol_list *node = &peer->sinks;

		while (node->prev != &peer->sinks &&
		       !ol_container_of(node->prev, struct ol_op, queued)->streaming)
			node = node->prev;
		for (; node != &peer->sinks; node = node->next) {
			if (!put_stream_request(ol_container_of(node, struct ol_op, queued), 0))
				break;
			peer->data_came = true;
		}
	}
	if (peer->data_came) {
		peer->data_came = false;
		peer->quiet_since = ol_now();
		return !caller_polls;
	}
	if (op->busy || (caller_polls && ol_now() < peer->quiet_since + QUIET_TIME))
		return 0;
	op->chore.run = read_tail;
	ol_task_defer(task, &op->chore);
	return 1;
}

void ol_sink_start(struct ol_op *op, const struct ol_transfer_offer *offer)
{
	struct ol_peer *peer = op->peer;

	op->answers = true;
	op->remote_id = offer->id;
	op->cursor = op->length;
	op->streaming = false;
	if (!op->length) {
		ol_op_finish(op, 0);
		return;
	}
	ol_task_expect(ol_op_task(op), ol_op_need(op));
	ol_mover_prepare(op, offer->spans, offer->span_count, 0);
	if (offer->span_count && peer->link->ops->copy) {
		ol_liveness_watch(peer);
		ol_outbox_reply(op, ol_mover_send);
		return;
	}
	op->awaits = OL_AWAITS_DATA;
	if (peer->state == OL_PEER_READY && can_read(op)) {
		ol_list_append(&peer->sinks, &op->queued);
		ol_outbox_wake(peer);
	} else {
		ol_liveness_watch(peer);
		ol_outbox_reply(op, send_stream_request);
	}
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
	const bool fetches = op->posted && (op->request.kind & FI_ATOMIC);

	ol_vector_scatter(fetches ? &op->request.result : &op->request.local, piece.bytes,
			  reader.at, reader.left);
	op->moved += reader.left;
	peer->data_came = true;
	if (op->moved >= (op->answers ? op->cursor : op->length))
		ol_op_finish(op, 0);
	else
		ol_task_expect(ol_op_task(op), ol_op_need(op));
}
