/* Aborts the operations of one context, while its endpoint stays open. */
#include "proto/core/finish.h"
#include "proto/msg/receive.h"
#include "proto/open.h"

/* True if the operation goes on using the application's memory. */
static bool abort_transmit(struct ol_op *op)
{
	op->report = NULL;
	if ((op->inject_copy || op->short_path) && !(op->request.kind & FI_READ))
		return false;
	if (op->begun)
		return true;
	ol_op_finish(op, FI_ECANCELED);
	return false;
}

static bool abort_all(struct ol_proto_ep *ep, const struct ol_tx *sender, const struct ol_rx *rx)
{
	bool memory_in_use = false;

	ol_for_each_peer(peer, ep) {
		bool under_way = false;

		ol_list_for_each_safe(node, &peer->ops) {
			struct ol_op *op = ol_container_of(node, struct ol_op, held);

			if (op->posted)
				under_way |= op->request.sender == sender && abort_transmit(op);
			else if (op->report)
				under_way |= op->incoming.rx == rx && (op->request.kind & FI_RECV);
		}
		/*
		 * A peer may be reading or writing the buffer, and only ending the connection stops
		 * it.
		 */
		if (under_way)
			ol_conn_fail(&peer->conn, FI_ECONNABORTED,
				     "a context was closed in the middle of a transfer");
		memory_in_use |= under_way;
	}
	return memory_in_use;
}

void ol_ep_abort_context(struct ol_proto_ep *ep, struct ol_tx *sender, struct ol_rx *rx)
{
	struct ol_progress *progress = &ep->domain->progress;

	ol_list_remove(&sender->node);
	for (;;) {
		/*
		 * A teardown that has left the baton holds operations that are in no peer's list,
		 * so wait for it.
		 */
		ol_progress_await_work_item(progress);
		ol_receive_queue_clear(rx->queue);
		if (!abort_all(ep, sender, rx))
			return;
		ol_progress_pass(progress);
	}
}
