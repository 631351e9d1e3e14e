/* The sender's part in a split copy: it writes pieces from the front, by CMA. */
#include "proto/rndv/cma.h"

/* Only a caller that is waiting anyway helps: the receiver reads whatever is left. */
static void write_piece(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);
	struct ol_progress *progress = ol_op_progress(op);
	struct ol_peer *peer = op->peer;
	const uint64_t piece = ol_split_piece(op->split_write.length);
	const uint64_t offset = op->split_write.offset;
	const uint32_t split_id = op->split_write.id;
	const char *memory = op->request.local.part[0].iov_base;
	bool was_engine;

	if (progress->engine_holds || progress->before_sleep || peer->conn.state != OL_CONN_READY ||
	    !(op->awaits & OL_AWAITS_CTS) || offset + piece >= op->split_write.length)
		return;
	ol_progress_will_be_busy(progress, piece / OL_CMA_BYTES_PER_NS);
	op->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const bool written = peer->conn.link->cma->split_write(peer->conn.bottom, split_id,
							       (uint32_t)(offset / piece), offset,
							       memory + offset, piece);
	ol_progress_relock(progress, was_engine);
	if (ol_op_resume(op) && written &&
	    (op->split_write.offset += piece) + piece < op->split_write.length)
		ol_progress_defer(progress, work_item);
}

void ol_cma_split_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_wire_piece request;
	struct ol_op *op = ol_cts_unpack(peer, frame, length, &request);

	if (!op || !peer->conn.link->cma || op->request.local.count != 1 || !request.bytes ||
	    op->busy || op->writes_split)
		return;
	op->writes_split = true;
	op->split_write.offset = 0;
	op->split_write.id = request.sender_id;
	op->split_write.length = request.bytes;
	op->work_item.run = write_piece;
	ol_progress_defer(ol_op_progress(op), &op->work_item);
}
