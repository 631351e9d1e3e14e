#include "proto/msg/recv_watch.h"

#include "proto/cm/cm.h"
#include "proto/cm/keepalive.h"
#include "proto/msg/receive.h"

/* A probe over a network wakes the peer's engine, so it waits for this many rounds of silence. */
#define SILENT_ROUNDS 3
/* Rounds come no closer than this for each posted receive, so that deep queues cost little. */
#define TIME_PER_RECEIVE (5 * OL_US)

static void check_peer(struct ol_peer *peer, uint64_t now)
{
	const struct ol_proto_ep *ep = peer->ep;

	/*
	 * If peers are known by socket address, a receive that was posted since the failure is for
	 * the next process there.
	 */
	if (peer->conn.state == OL_CONN_IDLE && !peer->said_goodbye && !ep->options.socket_names)
		ol_cm_connect(&peer->conn);
	if (peer->conn.handshake)
		peer->conn.handshake->awaited = true;
	if (!ol_keepalive_is_unwatched(&peer->conn))
		return;
	const bool local = peer->conn.link->attr.local;

	if (peer->conn.heard && !local)
		peer->conn.keepalive.heard_at = now;
	peer->conn.heard = false;
	if (now >
	    peer->conn.keepalive.heard_at + (local ? 0 : SILENT_ROUNDS * ol_keepalive_interval(ep)))
		ol_keepalive_probe(&peer->conn);
}

static void check_sources(struct ol_proto_ep *ep, struct ol_matcher *matcher, uint64_t now)
{
	uint64_t previous = OL_ANY_SOURCE;

	ol_list_for_each(node, &matcher->posted) {
		const uint64_t source =
			ol_container_of(node, struct ol_posted, order)->pattern.source;
		struct ol_peer *peer = source != previous ? ol_peer_find(ep, source) : NULL;

		if (peer)
			check_peer(peer, now);
		previous = source;
	}
}

/* Steps through the endpoint's matchers that hold a directed receive. `at` starts out as 0. */
static struct ol_matcher *next_directed(const struct ol_proto_ep *ep, size_t *at)
{
	for (; *at < 2 * OL_ALL_CONTEXTS; ++*at) {
		const struct ol_rx *rx = ep->contexts[*at / 2];

		if (rx && ol_matcher_is_directed(&rx->queue->matchers[*at % 2]))
			return &rx->queue->matchers[(*at)++ % 2];
	}
	return NULL;
}

static void make_round(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, recv_watch);
	const uint64_t now = ol_now();
	size_t at = 0;

	for (struct ol_matcher *matcher; !ep->closing && (matcher = next_directed(ep, &at));)
		check_sources(ep, matcher, now);
	ol_recv_watch_arm(ep);
}

void ol_recv_watch_init(struct ol_proto_ep *ep)
{
	ol_timer_init(&ep->recv_watch, make_round);
}

void ol_recv_watch_arm(struct ol_proto_ep *ep)
{
	struct ol_proto_domain *domain = ep->domain;
	uint64_t receives = 0;
	size_t at = 0;

	if (!ep->options.keeps_recv_watch || !ep->peers.count || ol_timer_armed(&ep->recv_watch))
		return;
	for (const struct ol_matcher *matcher; (matcher = next_directed(ep, &at));)
		receives += matcher->posted_count;
	/*
	 * The timer keeps running while a thread is blocked, since another may post a directed
	 * receive and never wait.
	 */
	if (receives ||
	    (domain->progress.sleepers && !domain->one_caller && domain->settings.engine))
		ol_timer_arm(
			&domain->progress.timers, &ep->recv_watch,
			ol_now() + ol_max(ol_keepalive_interval(ep), receives * TIME_PER_RECEIVE));
}

void ol_recv_watch_peer_lost(struct ol_peer *peer, bool lost)
{
	struct ol_proto_ep *ep = peer->ep;

	if (ep->closing || !ep->options.keeps_recv_watch)
		return;
	/* After an orderly close a receive may still be cancelled, but a collective cannot end. */
	for (size_t i = 0; lost && i < OL_ALL_CONTEXTS; i++)
		if (ep->contexts[i] && (!peer->said_goodbye || i == OL_COLLECTIVE_CONTEXT))
			ol_receive_fail_from(ep->contexts[i], peer);

	/*
	 * Resolving the address keeps the peer in memory, so that later receives from it fail too.
	 */
	const fi_addr_t address = ol_av_table_find(ep->av_table, peer->entry.key);
	if (address != FI_ADDR_NOTAVAIL)
		ol_peer_resolve(ep, address, &peer);
}
