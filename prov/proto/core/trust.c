#include "proto/core/trust.h"

#include "proto/core/sendq.h"

static bool qualifies(struct ol_peer *peer)
{
	const struct ol_port *port = peer->port;

	if (port->options.socket_names && !port->core->has_job_key &&
	    !ol_directory_search(port->directory, peer->entry.key))
		return false;
	peer->trust = OL_TRUSTED | (port->options.datagram ? 0 : OL_TRUSTED_ON_SHORT_PATH);
	return true;
}

bool ol_trust_begin(struct ol_peer *peer)
{
	peer->trust = qualifies(peer) ? peer->trust | OL_TRUSTED_BY_ADAPTER : 0;
	return peer->trust;
}

static void permit_copies(struct ol_chore *chore)
{
	struct ol_op *op = ol_container_of(chore, struct ol_op, chore);
	struct ol_peer *peer = op->peer;
	struct ol_task *task = ol_op_task(op);
	bool was_engine;

	op->busy = true;
	ol_task_step_out(task, &was_engine);
	const int error = peer->link->ops->permit(peer->bottom);
	ol_task_step_in(task, was_engine);
	if (ol_op_resume(op))
		ol_op_finish(op, 0);
	/* After a failure this side's CPU goes on serving the peer. */
	if (error || peer->state != OL_PEER_READY)
		return;
	peer->trust |= OL_TRUSTED_BY_ADAPTER;
	ol_send_control(peer, OL_PERMIT, 0, ol_port_has_native_keys(peer->port));
}

bool ol_trust_review(struct ol_peer *peer)
{
	if (!qualifies(peer))
		return false;
	struct ol_op *op = peer->link->ops->permit ? ol_op_new(peer) : NULL;

	if (op) {
		op->chore.run = permit_copies;
		ol_task_defer(ol_op_task(op), &op->chore);
	}
	return true;
}

void ol_trust_take_native_keys(struct ol_peer *peer, bool offered)
{
	peer->native_keys = offered && peer->link->ops->copy && !peer->port->options.datagram;
}
