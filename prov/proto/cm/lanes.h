/*
 * Opens this side's lanes to a peer: one on each rail, of the link that carries the peer's frames.
 */
#ifndef OL_PROTO_CM_LANES_H
#define OL_PROTO_CM_LANES_H

#include "proto/core/peer.h"

/* Whether both ends have several rails for the peer's link, and an engine to serve them. */
bool ol_lanes_possible(const struct ol_peer *peer);

/* Opens those that are missing and due for another try. Returns how many are ready. */
unsigned ol_lanes_open(struct ol_peer *peer);

/* This side's lane on that rail if it is ready, or else NULL. */
static inline struct ol_peer *ol_lane_ready(const struct ol_peer *peer, unsigned rail)
{
	struct ol_peer *lane = peer->lanes->all[rail];

	return lane && lane->conn.state == OL_CONN_READY ? lane : NULL;
}

#endif
