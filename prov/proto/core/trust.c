#include "proto/core/trust.h"

#include "proto/core/finish.h"

static bool qualifies(struct ol_peer *peer)
{
	const struct ol_proto_ep *ep = peer->ep;

	if (ep->options.connected ? !ol_peer_root(peer)->rx
				  : ep->options.socket_names && !ep->domain->has_job_key &&
					    !ol_av_table_search(ep->av_table, peer->entry.key))
		return false;
	peer->conn.trust = OL_TRUSTED | (ep->options.datagram ? 0 : OL_TRUSTED_ON_SHORT_PATH);
	return true;
}

bool ol_trust_begin(struct ol_peer *peer)
{
	peer->conn.trust = qualifies(peer) ? peer->conn.trust | OL_TRUSTED_BY_ADAPTER : 0;
	return peer->conn.trust;
}

static void permit_rdma(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);
	struct ol_peer *peer = op->peer;
	struct ol_progress *progress = ol_op_progress(op);
	bool was_engine;

	op->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error = peer->conn.link->rdma->permit(peer->conn.bottom);
	ol_progress_relock(progress, was_engine);
	if (ol_op_resume(op))
		ol_op_finish(op, 0);
	/* After a failure this side's CPU goes on serving the peer. */
	if (error || peer->conn.state != OL_CONN_READY)
		return;
	peer->conn.trust |= OL_TRUSTED_BY_ADAPTER;
	ol_send_control(peer, OL_PERMIT, peer->conn.token,
			ol_ep_has_native_keys(peer->ep) && peer->conn.link->serves_regions);
}

bool ol_trust_review(struct ol_peer *peer)
{
	if (!qualifies(peer))
		return false;
	struct ol_op *op =
		peer->conn.state == OL_CONN_READY && peer->conn.link->rdma ? ol_op_new(peer) : NULL;

	if (op) {
		op->work_item.run = permit_rdma;
		ol_progress_defer(ol_op_progress(op), &op->work_item);
	}
	return true;
}

void ol_trust_take_native_keys(struct ol_peer *peer, bool offered)
{
	const bool by_adapter = peer->conn.link->rdma && !peer->ep->options.datagram;

	peer->conn.native_keys = offered && by_adapter;
	/* A revoked rkey can break the connection, so the session must be able to go on. */
	peer->conn.asks_rkeys =
		by_adapter && peer->session.replays && !peer->ep->options.strict_order;
}
