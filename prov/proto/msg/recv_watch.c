#include "proto/msg/recv_watch.h"

#include "proto/cm/cm.h"
#include "proto/cm/keepalive.h"
#include "proto/msg/receive.h"

/* A probe over a network wakes the peer's engine, so it waits for this many rounds of silence. */
#define SILENT_ROUNDS 3
/* Rounds come no closer than this for each posted receive, so that deep queues cost little. */
#define TIME_PER_RECEIVE (5 * OL_US)

static void attend(struct ol_peer *peer, uint64_t now)
{
	const struct ol_port *port = peer->port;

	/* At a socket address, receives that were posted since the failure are for a successor. */
	if (peer->state == OL_PEER_IDLE && !peer->said_goodbye && !port->options.socket_names)
		ol_connect(peer);
	if (peer->handshake)
		peer->handshake->awaited = true;
	if (!ol_liveness_is_unwatched(peer))
		return;
	const bool local = peer->link->kind == OL_LINK_SHM;

	if (peer->heard && !local)
		peer->heard_at = now;
	peer->heard = false;
	if (now > peer->heard_at + (local ? 0 : SILENT_ROUNDS * ol_liveness_interval(port)))
		ol_liveness_probe(peer);
}

static void attend_sources(struct ol_port *port, struct ol_matcher *matcher, uint64_t now)
{
	uint64_t previous = OL_ANY_SOURCE;

	ol_list_for_each(node, &matcher->posted) {
		const uint64_t source =
			ol_container_of(node, struct ol_posted, order)->pattern.source;
		struct ol_peer *peer = source != previous ? ol_peer_find(port, source) : NULL;

		if (peer)
			attend(peer, now);
		previous = source;
	}
}

/* Steps through the port's matchers that hold a directed receive. `at` starts out as 0. */
static struct ol_matcher *next_directed(const struct ol_port *port, size_t *at)
{
	for (; *at < 2 * OL_CONTEXTS_MAX; ++*at) {
		const struct ol_rx *rx = port->contexts[*at / 2];

		if (rx && ol_matcher_is_directed(&rx->queue->matchers[*at % 2]))
			return &rx->queue->matchers[(*at)++ % 2];
	}
	return NULL;
}

static void make_round(struct ol_timer *timer)
{
	struct ol_port *port = ol_container_of(timer, struct ol_port, vigil);
	const uint64_t now = ol_now();
	size_t at = 0;

	for (struct ol_matcher *matcher; !port->closing && (matcher = next_directed(port, &at));)
		attend_sources(port, matcher, now);
	ol_vigil_keep(port);
}

void ol_vigil_init(struct ol_port *port)
{
	ol_timer_init(&port->vigil, make_round);
}

void ol_vigil_keep(struct ol_port *port)
{
	struct ol_core *core = port->core;
	uint64_t receives = 0;
	size_t at = 0;

	if (!port->options.keeps_vigil || !port->peers.count || ol_timer_armed(&port->vigil))
		return;
	for (const struct ol_matcher *matcher; (matcher = next_directed(port, &at));)
		receives += matcher->posted_count;
	/* While one thread is blocked, another may post one and never wait. */
	if (receives || (core->sleepers && !core->one_caller && core->settings.engine))
		ol_timer_arm(
			&core->task.timers, &port->vigil,
			ol_now() + ol_max(ol_liveness_interval(port), receives * TIME_PER_RECEIVE));
}

void ol_vigil_conclude(struct ol_peer *peer, bool lost)
{
	struct ol_port *port = peer->port;

	if (port->closing || !port->options.keeps_vigil)
		return;
	for (size_t i = 0; lost && !peer->said_goodbye && i < OL_CONTEXTS_MAX; i++)
		if (port->contexts[i])
			ol_receive_fail_from(port->contexts[i], peer);

	/* With an address the peer is remembered, so that later receives can find out too. */
	const fi_addr_t address = ol_directory_find(port->directory, peer->entry.key);
	if (address != FI_ADDR_NOTAVAIL)
		ol_peer_resolve(port, address, &peer);
}
