/* Lets a peer's operations go on without the channel that they had. */
#ifndef OL_PROTO_RESTART_H
#define OL_PROTO_RESTART_H

#include "proto/core/peer.h"

/*
 * Call it once the channel is destroyed. Frames are the replay stage's concern. This gives back the
 * registrations and windows, and starts again in frames whatever RDMA was moving. None of those
 * leave until the peer has destroyed its end too, so no late RDMA can land on newer data.
 */
void ol_peer_restart_ops(struct ol_peer *peer);

#endif
