/*
 * Ends the receives that are directed at a dead peer. Posting one tells nobody, to keep that path
 * short; instead the queues are looked through while the application waits.
 *
 * A peer that has said goodbye is not dead in this sense: programs keep receives posted to the end,
 * and then cancel them. Nor is one that was never connected, which may not have started yet.
 */
#ifndef OL_PROTO_MSG_RECV_WATCH_H
#define OL_PROTO_MSG_RECV_WATCH_H

#include "proto/core/peer.h"

void ol_recv_watch_init(struct ol_proto_ep *ep);

/* Call it now and then, and before a sleep. */
void ol_recv_watch_arm(struct ol_proto_ep *ep);

/* In a teardown, after the last frames. `lost`: the peer has failed, not just the connection. */
void ol_recv_watch_peer_lost(struct ol_peer *peer, bool lost);

#endif
