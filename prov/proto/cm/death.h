/*
 * Judges what IP says about a peer's life. A closed port may be a firewall's answer, or that of
 * another host with the same address, so it is not always proof.
 */
#ifndef OL_PROTO_CM_DEATH_H
#define OL_PROTO_CM_DEATH_H

#include "proto/core/peer.h"

/* Whether all the peer's addresses are this endpoint's too, so that it can only be on this host. */
bool ol_peer_is_here(const struct ol_peer *peer);

/*
 * The port at the end of this IP path is closed, or is another endpoint's. True if the peer is
 * dead.
 */
bool ol_death_by_refusal(struct ol_peer *peer, struct ol_path path);

/* Whether the peer's kernel answers for it. It must be asked a few times, at short intervals. */
bool ol_host_answers(const struct ol_peer *peer);

#endif
