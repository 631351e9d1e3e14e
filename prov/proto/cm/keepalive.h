/* Finds dead peers. Only those with something pending are watched, so idle jobs have no timer. */
#ifndef OL_PROTO_CM_KEEPALIVE_H
#define OL_PROTO_CM_KEEPALIVE_H

#include "proto/core/peer.h"

void ol_keepalive_init(struct ol_proto_ep *ep);
void ol_keepalive_start(struct ol_peer *peer);

/* Between two looks at a peer. */
uint64_t ol_keepalive_interval(const struct ol_proto_ep *ep);

/* Moves the start of a peer's silence on, if this process was away when `timer` was due. */
void ol_keepalive_discount_absence(const struct ol_proto_ep *ep, const struct ol_timer *timer,
				   uint64_t now, uint64_t *heard_at);

static inline bool ol_keepalive_is_unwatched(const struct ol_peer *peer)
{
	return peer->state == OL_CONN_READY && ol_list_empty(&peer->watch_node);
}

/* For such a peer: fails it, now or later, unless it lives. */
void ol_keepalive_probe(struct ol_peer *peer);

/* Watches a ready peer until nothing is pending. */
OL_INLINE void ol_keepalive_watch(struct ol_peer *peer)
{
	if (ol_unlikely(ol_list_empty(&peer->watch_node)))
		ol_keepalive_start(peer);
}

/*
 * Whether even a plain send must start a watch. Stages would resend to a dead peer for ever, and a
 * ring would swallow what is meant for the next process at the same socket address.
 */
static inline bool ol_keepalive_must_start(const struct ol_peer *peer)
{
	return ol_list_empty(&peer->watch_node) &&
	       (!(peer->bottom->gives & OL_RELIABLE) || peer->ep->options.socket_names);
}

#endif
