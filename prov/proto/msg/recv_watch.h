/*
 * Fails the receives that are directed at a dead peer. To keep posting short, it starts no
 * keep-alive; instead a timer looks through the posted receives while the application waits.
 *
 * A peer that has closed its endpoint does not count as dead here: programs keep receives posted to
 * the end, and then cancel them. Nor does one that was never connected, which may not have started
 * yet.
 */
#ifndef OL_PROTO_MSG_RECV_WATCH_H
#define OL_PROTO_MSG_RECV_WATCH_H

#include "proto/core/peer.h"

void ol_recv_watch_init(struct ol_proto_ep *ep);

/* Starts the timer. Call it now and then while the application waits, and before a sleep. */
void ol_recv_watch_arm(struct ol_proto_ep *ep);

/* In a teardown, after the last frames. `lost`: the peer has failed, not just the connection. */
void ol_recv_watch_peer_lost(struct ol_peer *peer, bool lost);

#endif
