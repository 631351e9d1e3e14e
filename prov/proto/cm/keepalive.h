/* Finds dead peers. Only those with something pending are watched, so idle jobs have no timer. */
#ifndef OL_PROTO_CM_KEEPALIVE_H
#define OL_PROTO_CM_KEEPALIVE_H

#include "proto/core/peer.h"

void ol_liveness_init(struct ol_port *port);
void ol_liveness_start(struct ol_peer *peer);

/* Between two looks at a peer. */
uint64_t ol_liveness_interval(const struct ol_port *port);

/* Moves the start of a peer's silence on, if this process was away when `timer` was due. */
void ol_liveness_excuse(const struct ol_port *port, const struct ol_timer *timer, uint64_t now,
			uint64_t *heard_at);

static inline bool ol_liveness_is_unwatched(const struct ol_peer *peer)
{
	return peer->state == OL_PEER_READY && ol_list_empty(&peer->watch_node);
}

/* For such a peer: fails it, now or later, unless it lives. */
void ol_liveness_probe(struct ol_peer *peer);

/* Watches a ready peer until nothing is pending. */
OL_INLINE void ol_liveness_watch(struct ol_peer *peer)
{
	if (ol_unlikely(ol_list_empty(&peer->watch_node)))
		ol_liveness_start(peer);
}

/*
 * Whether even a plain send must start a watch. Stages would resend to a dead peer for ever, and a
 * ring would swallow what is meant for the next process at the same socket address.
 */
static inline bool ol_liveness_needs_telling(const struct ol_peer *peer)
{
	return ol_list_empty(&peer->watch_node) &&
	       (!(peer->bottom->gives & OL_RELIABLE) || peer->port->options.socket_names);
}

#endif
