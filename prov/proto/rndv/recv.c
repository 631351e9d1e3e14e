/* The receiver of a rendezvous: chooses how to get the data, and stores data frames. */
#include "base/checkers.h"
#include "proto/rndv/cma.h"
#include "proto/rndv/stripe.h"

/*
 * Copies a transfer from this very endpoint at once. Programs rely on that: other MPIs complete
 * such a receive in the call that matches it.
 */
static bool copy_from_self(struct ol_op *op)
{
	const struct ol_op *sender = ol_peer_is_self(op->peer) && op->length <= OL_CMA_PIECE
					     ? ol_op_find(op->peer, op->remote_id, OL_AWAITS_CTS)
					     : NULL;

	if (!sender || sender->length < op->length)
		return false;
	for (size_t offset = 0; offset < op->length;) {
		const struct iovec part = ol_vector_at(&sender->request.local, offset);

		ol_vector_scatter(&op->request.local, offset, part.iov_base,
				  ol_min(part.iov_len, op->length - offset));
		offset += part.iov_len;
	}
	return true;
}

void ol_rndv_recv_start(struct ol_op *op, const struct ol_rts *rts)
{
	struct ol_peer *peer = op->peer;
	/* A sink has no memory for an adapter, the kernel or a lane to fill, so it gets a stream.
	 */
	const bool is_sink = ol_vector_is_sink(&op->request.local);
	const unsigned spans = is_sink ? 0 : rts->remote_count;

	op->answers = true;
	op->remote_id = rts->id;
	op->fetch.tail = op->length;
	op->fetch.streaming = op->fetch.decided = false;
	op->fetch.read_time = 0;
	if (!op->length || copy_from_self(op)) {
		ol_op_finish(op, 0);
		return;
	}
	ol_op_progress(op)->backlog += op->backlog = op->length;
	ol_progress_request(ol_op_progress(op), ol_op_urgency(op));
	ol_zcopy_prepare(op, rts->remote_iov, spans, 0);
	if (!is_sink && ol_stripe_is_ready(peer, op->length)) {
		ol_keepalive_watch(&peer->conn);
		ol_stripe_start(op);
		return;
	}
	if (spans && peer->conn.link->rdma) {
		op->by_rdma = true;
		ol_keepalive_watch(&peer->conn);
		ol_sendq_reply(op, ol_zcopy_send);
		return;
	}
	op->awaits |= OL_AWAITS_DATA;
	if (!ol_cma_recv_start(op)) {
		ol_keepalive_watch(&peer->conn);
		ol_sendq_reply(op, ol_cts_send);
	}
}

static void store(const struct ol_op *op, uint64_t offset, const void *data, size_t length)
{
	const struct ol_vector *memory = &op->request.local;

	if (op->posted && (op->request.kind & FI_ATOMIC))
		ol_vector_scatter(&op->request.result, offset, data, length);
	else if (op->length >= 2 * OL_LONG_TRANSFER && memory->count == 1)
		ol_copy_past_cache((char *)memory->part[0].iov_base + offset, data, length);
	else
		ol_vector_scatter(memory, offset, data, length);
}

void ol_data_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_piece piece;

	if (!ol_unpack(&reader, &piece, sizeof(piece))) {
		ol_conn_reject(&peer->conn, "data without its header");
		return;
	}
	struct ol_op *op = ol_op_find(peer, piece.header.id, OL_AWAITS_DATA);
	/*
	 * Frames may still come after the receiver has finished by CMA and reused its id, so the
	 * sender's id must match too.
	 */
	if (!op || (op->answers && op->remote_id != piece.sender_id))
		return;
	if (piece.bytes > op->length || reader.left > op->length - piece.bytes) {
		ol_conn_reject(&peer->conn, "data that lies outside its buffer");
		return;
	}
	/*
	 * A CMA read of the same bytes may be under way. They are stored anyway, since that read
	 * may fail.
	 */
	ol_duplicate_stores_begin(op->busy);
	store(op, piece.bytes, reader.at, reader.left);
	ol_duplicate_stores_end(op->busy);
	op->moved += reader.left;
	ol_cma_note_data(peer);
	if (op->moved >= (op->answers ? op->fetch.tail : op->length))
		ol_rndv_recv_finish(op);
	else
		ol_progress_request(ol_op_progress(op), ol_op_urgency(op));
}
