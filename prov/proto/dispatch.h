/* Hands each frame to its protocol, and handles the control frames. */
#ifndef OL_PROTO_DISPATCH_H
#define OL_PROTO_DISPATCH_H

#include "proto/core/peer.h"

/* A channel's `deliver`; the owner is the peer. */
void ol_peer_deliver(void *owner, const void *frame, size_t length);
void ol_lane_deliver(void *owner, const void *frame, size_t length);

#endif
