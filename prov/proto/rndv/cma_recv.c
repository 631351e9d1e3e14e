/*
 * The receiver of a rendezvous between two processes of one host.
 *
 * CMA needs only the receiver, but two cores copy faster than one if the sender is polling. So a
 * caller lets the sender fill the buffer from the front, with data frames or with CMA writes (a
 * split copy), and reads from the back itself: whenever the frames pause, or all the time beside a
 * writer. The engine spares the sender's core and only reads, unless the transfer is so long that
 * CMA, which works page by page, is slower than frames.
 *
 * CMA cannot reach every page that the program can use: a device's memory, for one, or a page that
 * the program's fault handler opens. Such a transfer goes in frames.
 */
#include "proto/rndv/cma.h"

#include <stdlib.h>

#include "base/checkers.h"
#include "proto/rndv/cma_select.h"

#define QUIET_TIME (15 * OL_US)	  /* a sender that is polling has answered by then */
#define WRITER_TIME (200 * OL_US) /* a piece takes longer only if its writer has lost its core */

struct queue {
	struct ol_cma_queue base; /* first, since the peer frees it */
	struct ol_cma_select select;
	uint64_t first_since; /* when the first operation became the first */
	uint64_t quiet_since; /* when the sender last made progress with it */
	bool data_came;	      /* since the last pass */
};

static struct queue *queue_of(const struct ol_peer *peer)
{
	return ol_container_of(peer->cma, struct queue, base);
}

static struct ol_op *op_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_op, queued);
}

void ol_rndv_recv_finish(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (op->split_id)
		ol_mark_initialised(op->request.local.part[0].iov_base, op->length);
	if (peer->cma && peer->cma->ops.next == &op->queued && op->fetch.decided) {
		const uint64_t now = ol_now();

		ol_cma_select_record(&queue_of(peer)->select, op->fetch.streaming, op->length,
				     op->fetch.streaming || op->split_id
					     ? now - queue_of(peer)->first_since
					     : op->fetch.read_time);
		queue_of(peer)->first_since = now;
	}
	ol_op_finish(op, 0);
}

static bool can_read(const struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	return op->remote.count && peer->conn.link->cma && !peer->conn.cma_denied &&
	       (peer->conn.channel->gives & OL_ORDERED);
}

static void open_split(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const uint64_t before_last = (op->length - 1) / ol_split_piece(op->length);
	struct ol_wire_piece split = {.header = {.type = OL_CMA_SPLIT, .id = op->remote_id},
				      .bytes = op->length};

	if (op->length < OL_SPLIT_MIN || before_last > OL_PIECES_MAX || op->remote.count != 1 ||
	    op->request.local.count != 1)
		return;
	op->split_id = split.sender_id = peer->conn.link->cma->split_open(
		peer->conn.bottom, op->request.local.part[0].iov_base, (uint32_t)before_last);

	char *frame = op->split_id ? ol_reserve(peer, sizeof(split)) : NULL;
	if (frame) {
		ol_pack(frame, &split, sizeof(split));
		ol_commit(peer, sizeof(split), 0);
	}
}

/* Gives CMA up for this operation, and asks for all that is left in frames. */
static void stream_instead(struct ol_op *op)
{
	ol_sendq_remove(op);
	/*
	 * The sender may still be writing a piece. That stores the same bytes, and ol_op_finish
	 * waits for it.
	 */
	ol_op_close_split(op);
	if (!op->fetch.streaming)
		ol_sendq_reply(op, ol_cts_send);
	else /* The earlier CTS may not have woken the sender's engine. */
		ol_send_control(op->peer, OL_PING, 0, 0);
}

static void stop_reading(struct ol_peer *peer)
{
	if (!peer->conn.cma_denied) {
		ol_warn("a peer's memory cannot be read (process_vm_readv is denied), so large "
			"messages over shm need both sides' engines; onload-info tells more");
		peer->ep->stats->fallbacks[OL_FALLBACK_NO_CMA]++;
	}
	peer->conn.cma_denied = true;
	while (ol_peer_has_cma_ops(peer))
		stream_instead(op_of(peer->cma->ops.next));
}

static uint64_t last_split_piece(const struct ol_op *op)
{
	return (op->fetch.tail - 1) / ol_split_piece(op->length);
}

/* Where the longest piece starts that ends at `fetch.tail` and is contiguous on both sides. */
static uint64_t tail_start(const struct ol_op *op)
{
	uint64_t start = ol_max(op->moved, op->fetch.tail - ol_min(op->fetch.tail, OL_CMA_PIECE));

	for (;;) {
		const uint64_t reach = ol_min(ol_vector_at(&op->request.local, start).iov_len,
					      ol_remote_iov_at(op->remote.iov, start).length);

		if (start + reach >= op->fetch.tail)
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
		op->split_id ? last_split_piece(op) * ol_split_piece(op->length) : tail_start(op);
	void *local = ol_vector_at(&op->request.local, start).iov_base;
	const uint64_t remote = ol_remote_iov_at(op->remote.iov, start).address;
	const size_t length = op->fetch.tail - start;
	const uint64_t began = ol_now();
	bool was_engine;

	ol_progress_will_be_busy(progress, length / OL_CMA_BYTES_PER_NS);
	op->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error = peer->conn.link->cma->read(peer->conn.bottom, local, remote, length);
	ol_progress_relock(progress, was_engine);
	if (!ol_op_resume(op))
		return;
	queue_of(peer)->quiet_since = op->split_id ? ol_now() : queue_of(peer)->quiet_since;
	op->fetch.read_time += ol_now() - began;
	if (error == -FI_EACCES)
		stop_reading(peer);
	else if (error == -FI_ECONNRESET)
		ol_conn_fail(&peer->conn, FI_ECONNRESET,
			     "it has ended, or has dropped the connection");
	else if (error)
		stream_instead(op);
	else if ((op->fetch.tail = start) <= op->moved)
		ol_rndv_recv_finish(op);
	ol_progress_request(progress, OL_URGENCY_PROMPT);
}

/* Whether the sender takes part in the transfer, with frames or a split copy. */
static bool is_helped(const struct ol_op *op)
{
	return op->fetch.streaming || op->split_id;
}

/*
 * Chooses between frames and CMA for the queued operations. One that is not yet first is started
 * early only if it goes the same way as the first, since cma_select times each from the end of the
 * one before.
 */
static void decide_new_ops(struct ol_peer *peer, bool caller_polls)
{
	const struct ol_op *first = op_of(peer->cma->ops.next);
	struct ol_list *node = peer->cma->ops.next;
	/* A sender that is fetching from this side has no core to spare. */
	const bool takes_help = caller_polls && !peer->sendq.open_requests;

	if (first->fetch.decided && !is_helped(first))
		return;
	if (first->fetch.decided)
		for (node = &peer->cma->ops; !op_of(node->prev)->fetch.decided;)
			node = node->prev;
	for (; node != &peer->cma->ops; node = node->next) {
		struct ol_op *op = op_of(node);
		const bool is_long = op->length >= OL_LONG_TRANSFER;
		const bool streams =
			takes_help
				? ol_cma_select_prefers_stream(&queue_of(peer)->select, op->length)
				: is_long && !caller_polls;

		if (op != first && streams != first->fetch.streaming)
			return;
		if (streams && !ol_cts_put(op, is_long ? OL_FRAME_URGENT : 0))
			return;
		if (!streams && takes_help)
			open_split(op);
		if (op != first && !is_helped(op))
			return;
		op->fetch.decided = true;
		ol_cma_select_count(&queue_of(peer)->select, op->length);
		if (op == first)
			queue_of(peer)->first_since = queue_of(peer)->quiet_since = ol_now();
		if (!is_helped(op))
			return;
	}
}

/*
 * Waits for the sender to finish writing a piece. No event announces that, so a thread that would
 * sleep spins briefly, and then retries on a timer.
 */
static int await_writer(struct ol_peer *peer, bool caller_polls)
{
	const uint64_t now = ol_now();

	if (now < queue_of(peer)->quiet_since + WRITER_TIME)
		return !caller_polls;
	ol_sendq_retry_later(peer->ep);
	return 0;
}

static int poll_queue(struct ol_peer *peer)
{
	struct ol_op *op = op_of(peer->cma->ops.next);
	struct ol_progress *progress = ol_op_progress(op);
	/*
	 * The engine and a blocking caller sleep when a pass finds no work, so for them waiting is
	 * reported as work.
	 */
	const bool caller_polls = !progress->engine_holds && !progress->before_sleep;

	ol_progress_request(progress, ol_op_urgency(op));
	/* An endpoint has no second core to help itself with. */
	if (!ol_peer_is_self(peer))
		decide_new_ops(peer, caller_polls && !ol_core_is_crowded());
	if (op->busy)
		return 0;
	if (op->fetch.streaming) {
		const uint64_t now = ol_now();

		if (queue_of(peer)->data_came)
			queue_of(peer)->quiet_since = now;
		queue_of(peer)->data_came = false;
		if (now < queue_of(peer)->quiet_since + QUIET_TIME)
			return !caller_polls;
	}
	if (op->split_id) {
		const enum ol_piece_state state = peer->conn.link->cma->split_claim(
			peer->conn.bottom, op->split_id, (uint32_t)last_split_piece(op));

		if (state == OL_PIECE_CLAIMED)
			return await_writer(peer, caller_polls);
		if (state == OL_PIECE_WRITTEN) {
			ol_rndv_recv_finish(op);
			return 1;
		}
	}
	op->work_item.run = read_tail;
	ol_progress_defer(progress, &op->work_item);
	return 1;
}

/* Without memory for the queue, the transfer goes in frames. */
static bool have_queue(struct ol_peer *peer)
{
	struct queue *queue = peer->cma ? NULL : calloc(1, sizeof(*queue));

	if (queue) {
		ol_list_init(&queue->base.ops);
		queue->base.poll = poll_queue;
		peer->cma = &queue->base;
	}
	return peer->cma;
}

bool ol_cma_recv_start(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (peer->conn.state != OL_CONN_READY || !can_read(op) || !have_queue(peer))
		return false;
	ol_list_append(&peer->cma->ops, &op->queued);
	ol_sendq_wake(peer);
	return true;
}

void ol_cma_note_data(struct ol_peer *peer)
{
	if (peer->cma)
		queue_of(peer)->data_came = true;
}
