#include "proto/core/watch.h"

#define TICK_INTERVAL (250 * OL_MS)

uint64_t ol_keepalive_interval(const struct ol_proto_ep *ep)
{
	return ol_min(TICK_INTERVAL, ep->domain->settings.peer_timeout / 8);
}

void ol_keepalive_arm(struct ol_proto_ep *ep, uint64_t now)
{
	ol_timer_arm(&ep->domain->progress.timers, &ep->keepalive.tick,
		     now + ol_keepalive_interval(ep));
}

void ol_keepalive_note_heard(struct ol_conn *conn, uint64_t now)
{
	conn->keepalive.heard_at = now;
	conn->keepalive.pinged = conn->keepalive.probes_mtu = false;
	conn->keepalive.silent_ticks = 0;
	conn->keepalive.stuck_ticks = 0;
}

void ol_keepalive_start(struct ol_conn *conn)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);

	if (conn->state != OL_CONN_READY)
		return;
	conn->heard = false;
	ol_keepalive_note_heard(conn, ol_now());
	ol_list_append(&ep->keepalive.watched, &conn->node);
	if (!ol_timer_armed(&ep->keepalive.tick))
		ol_keepalive_arm(ep, conn->keepalive.heard_at);
}
