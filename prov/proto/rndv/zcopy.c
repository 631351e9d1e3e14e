/* Copies between an operation's memory and a peer's with the link's RDMA, one piece at a time. */
#include "proto/core/written.h"
#include "proto/rndv/reg.h"
#include "proto/rndv/rndv.h"

/* Memory that cannot be registered is tried in smaller pieces, down to the link's `staged_max`. */
#define SHRINK 4

void ol_zcopy_done(struct ol_rdma_req *rdma, int error)
{
	struct ol_op *op = ol_container_of(rdma, struct ol_op, rdma.request);

	/* An error breaks the connection, and the operation stays busy until it is restarted. */
	if ((error && ol_peer_resumes(op->peer)) || !ol_op_resume(op))
		return;
	op->moved += rdma->length;
	if (error || op->moved == op->length) {
		ol_op_finish(op, error);
		return;
	}
	ol_op_drop_regs(op);
	ol_sendq_reply(op, ol_zcopy_send);
}

static void reg_piece(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);
	bool registered;

	if (!ol_op_register(op, (struct iovec){op->rdma.request.local, op->rdma.request.length},
			    &registered))
		return;
	if (!registered)
		op->rdma.piece_max =
			ol_max(op->rdma.request.length / SHRINK, op->peer->conn.link->staged_max);
	ol_sendq_reply(op, ol_zcopy_send);
}

void ol_zcopy_prepare(struct ol_op *op, const struct ol_range *remote_iov, unsigned count,
		      unsigned flags)
{
	for (unsigned i = 0; i < count; i++)
		op->remote.iov[i] = remote_iov[i];
	op->remote.count = (uint8_t)count;
	op->invalidates =
		count && op->peer->conn.link->rdma && (remote_iov->key & OL_KEY_INVALIDATE);
	op->rdma.piece_max = op->peer->conn.link->rdma_max;
	op->memory.access = flags & OL_RDMA_WRITE ? 0 : OL_REG_LOCAL_WRITE;
	op->rdma.flags = flags;
}

static bool wants_reg(const struct ol_op *op, struct iovec piece)
{
	return piece.iov_len > op->peer->conn.link->staged_max ||
	       (piece.iov_len > OL_DESCRIPTOR_USE_ABOVE && ol_op_has_descriptor(op, piece));
}

bool ol_zcopy_send(struct ol_op *op)
{
	struct ol_link *link = op->peer->conn.link;
	const struct iovec local = ol_vector_at(&op->request.local, op->moved);
	const struct ol_range remote = ol_remote_iov_at(op->remote.iov, op->moved);
	struct ol_rdma_req *rdma = &op->rdma.request;

	rdma->local = local.iov_base;
	rdma->length = ol_min(ol_min(local.iov_len, remote.length), op->rdma.piece_max);
	rdma->remote_address = remote.address;
	rdma->remote_key = (uint32_t)remote.key;
	rdma->flags = op->moved + rdma->length == op->length ? op->rdma.flags
							     : op->rdma.flags & OL_RDMA_WRITE;
	rdma->done = ol_zcopy_done;
	if (!op->reg_count && wants_reg(op, (struct iovec){rdma->local, rdma->length}) &&
	    !ol_op_find_reg(op, (struct iovec){rdma->local, rdma->length})) {
		ol_sendq_remove(op);
		op->work_item.run = reg_piece;
		ol_progress_defer(ol_op_progress(op), &op->work_item);
		return true;
	}
	rdma->reg = op->reg_count ? op->memory.regs[0] : NULL;
	if (link->rdma->post(op->peer->conn.bottom, rdma))
		return false;
	op->busy = true;
	ol_sendq_remove(op);
	if (op->counted && op->moved + rdma->length == op->length)
		ol_written_send(op);
	return true;
}

void ol_rndv_answer_read(struct ol_op *op, const struct ol_rts *rts)
{
	struct ol_peer *peer = op->peer;

	op->remote_id = rts->id;
	op->answers = true;
	if (!rts->remote_count || !peer->conn.link->rdma) {
		ol_rndv_send_data(op);
		return;
	}
	/*
	 * OL_DONE follows the RDMA writes on the same queue pair, so they are visible when it
	 * arrives. If it may be sent again over another, they must be proved visible first.
	 */
	ol_keepalive_watch(&peer->conn);
	ol_zcopy_prepare(op, rts->remote_iov, rts->remote_count,
			 OL_RDMA_WRITE | (peer->session.replays ? OL_RDMA_VISIBLE : 0));
	op->by_rdma = true;
	ol_sendq_reply(op, ol_zcopy_send);
}
