/*
 * Which peers may read and write this side's memory. A peer that has proved a secret or a job key
 * may. Anyone can connect to a server that has neither, so there a peer is limited to messages
 * until it is found in the address vector. A connected endpoint trusts its one peer. Trust lasts as
 * long as the connection.
 */
#ifndef OL_PROTO_CORE_TRUST_H
#define OL_PROTO_CORE_TRUST_H

#include "proto/core/peer.h"

/* For a new connection. Returns whether the peer is trusted. */
bool ol_trust_begin(struct ol_peer *peer);

/* Looks for a peer that was not trusted in the address vector again. Returns whether it is now. */
OL_COLD bool ol_trust_review(struct ol_peer *peer);

static inline bool ol_peer_is_trusted(struct ol_peer *peer)
{
	return ol_likely(peer->conn.trust & OL_TRUSTED) || ol_trust_review(peer);
}

/* Whether the peer's adapter may be given keys to this side's memory. */
static inline bool ol_peer_may_rdma(struct ol_peer *peer)
{
	return ol_peer_is_trusted(peer) && (peer->conn.trust & OL_TRUSTED_BY_ADAPTER);
}

/* The peer has said whether its adapter will serve this side's reads and writes. */
void ol_trust_take_native_keys(struct ol_peer *peer, bool offered);

#endif
