/* Takes one context's operations off a port that stays open. */
#include "proto/core/sendq.h"
#include "proto/msg/receive.h"

/* True if the operation goes on using the application's memory. */
static bool disown_transmit(struct ol_op *op)
{
	op->report = NULL;
	if ((op->inject_copy || op->plain) && !(op->request.kind & FI_READ))
		return false;
	if (op->begun)
		return true;
	ol_op_finish(op, FI_ECANCELED);
	return false;
}

static bool disown_all(struct ol_port *port, const struct ol_tx *sender, const struct ol_rx *rx)
{
	bool memory_in_use = false;

	ol_for_each_peer(peer, port) {
		bool under_way = false;

		ol_list_for_each_safe(node, &peer->ops) {
			struct ol_op *op = ol_container_of(node, struct ol_op, held);

			if (op->posted)
				under_way |= op->request.sender == sender && disown_transmit(op);
			else if (op->report)
				under_way |= op->rx == rx && (op->request.kind & FI_RECV);
		}
		/* Nothing short of this stops a peer from reading or writing the buffer. */
		if (under_way)
			ol_peer_fail(peer, FI_ECONNABORTED,
				     "a context was closed in the middle of a transfer");
		memory_in_use |= under_way;
	}
	return memory_in_use;
}

void ol_port_disown(struct ol_port *port, struct ol_tx *sender, struct ol_rx *rx)
{
	struct ol_task *task = &port->core->task;

	ol_list_remove(&sender->node);
	for (;;) {
		/* A teardown that has stepped out holds operations that no peer lists. */
		ol_task_await_chore(task);
		ol_receive_queue_clear(rx->queue);
		if (!disown_all(port, sender, rx))
			return;
		ol_task_pass(task);
	}
}
