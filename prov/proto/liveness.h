/* Finds dead peers. Only those with something pending are looked at, so an idle job has no timer.
 */
#ifndef OL_PROTO_LIVENESS_H
#define OL_PROTO_LIVENESS_H

#include "proto/peer.h"

void ol_liveness_init(struct ol_port *port);
void ol_liveness_start(struct ol_peer *peer);

/* Call it for each new connection: now and then it looks for peers that left without a word. */
void ol_liveness_census(struct ol_port *port);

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
