#include "proto/restart.h"

#include "proto/rma/rma.h"
#include "proto/rndv/cts.h"

/* The short path leaves out what only the target's CPU would need. */
static void describe_short_rdma(struct ol_op *op)
{
	struct ol_request *request = &op->request;

	ol_vector_set(&request->local,
		      request->kind & FI_READ ? op->rdma.request.local : op->written, op->length);
	request->ranges[0].length = op->length;
	request->range_count = 1;
	request->receive_context = 0;
	request->data = request->descriptor = 0;
}

/*
 * The target's CPU serves it this time. If the adapter refused it, the target then fails it alone.
 */
static void restart_native(struct ol_op *op)
{
	bool (*const send)(struct ol_op * op) =
		op->request.kind & FI_READ ? ol_read_send : ol_write_send;

	op->restarted = true;
	if (op->in_requests)
		op->send = send;
	else
		ol_sendq_reply(op, send);
}

static void restart_rdma(struct ol_op *op)
{
	op->by_rdma = false;
	op->moved = 0;
	if (op->posted) {
		restart_native(op);
	} else if (op->request.kind & FI_REMOTE_READ) {
		ol_rndv_send_data(op);
	} else {
		op->awaits = OL_AWAITS_DATA;
		ol_sendq_reply(op, ol_cts_send);
	}
}

static void restart(struct ol_op *op)
{
	/* Without a report, its work item permits RDMA or makes an rkey, for the old connection. */
	const bool is_obsolete = !op->posted && !op->report && !ol_list_empty(&op->work_item.node);
	const bool is_short_rdma = op->short_path && op->busy;

	ol_work_item_cancel(&op->work_item);
	ol_op_drop_regs(op);
	op->mw_count = 0;
	op->busy = op->lends = op->invalidates = op->no_reg = false;
	if (op->ended || is_obsolete) {
		ol_op_finish(op, op->error);
		return;
	}
	if (is_short_rdma)
		describe_short_rdma(op);
	if (is_short_rdma || op->by_rdma)
		restart_rdma(op);
}

void ol_peer_restart_ops(struct ol_peer *peer)
{
	ol_list_for_each_safe(node, &peer->ops)
		restart(ol_container_of(node, struct ol_op, held));
}
