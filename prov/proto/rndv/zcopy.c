/* Copies between an operation's memory and a peer's with the link's RDMA, one piece at a time. */
#include "proto/rndv/rndv.h"

/* Memory that cannot be registered is tried in smaller pieces, down to the link's `staged_max`. */
#define SHRINK 4

bool ol_op_register(struct ol_op *op, struct iovec memory, struct ol_reg **reg)
{
	struct ol_progress *progress = ol_op_progress(op);
	struct ol_link *link = op->peer->conn.link;
	const unsigned access = op->memory.access;
	bool was_engine;

	op->busy = true;
	ol_progress_unlock(progress, &was_engine);
	*reg = link->rdma->make_reg(link, memory.iov_base, memory.iov_len, access);
	ol_progress_relock(progress, was_engine);
	if (*reg)
		op->memory.regs[op->reg_count++] = *reg;
	else
		op->peer->ep->stats->fallbacks[OL_FALLBACK_NO_REG]++;
	return ol_op_resume(op);
}

void ol_zcopy_done(struct ol_rdma_req *rdma, int error)
{
	struct ol_op *op = ol_container_of(rdma, struct ol_op, rdma.request);

	if (!ol_op_resume(op))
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
	struct ol_reg *reg;

	if (!ol_op_register(op, (struct iovec){op->rdma.request.local, op->rdma.request.length},
			    &reg))
		return;
	if (!reg)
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
	op->rdma.piece_max = op->peer->conn.link->rdma_max;
	op->memory.access = flags & OL_RDMA_WRITE ? 0 : OL_REG_LOCAL_WRITE;
	op->rdma.flags = flags;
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
	if (rdma->length > link->staged_max && !op->reg_count) {
		op->memory.regs[0] =
			link->rdma->find_reg(link, rdma->local, rdma->length, op->memory.access);
		if (!op->memory.regs[0]) {
			ol_sendq_remove(op);
			op->work_item.run = reg_piece;
			ol_progress_defer(ol_op_progress(op), &op->work_item);
			return true;
		}
		op->reg_count = 1;
	}
	rdma->reg = op->reg_count ? op->memory.regs[0] : NULL;
	if (link->rdma->post(op->peer->conn.bottom, rdma))
		return false;
	op->busy = true;
	ol_sendq_remove(op);
	return true;
}
