/* The target's side of rkey.h: gives rkeys out, and counts the writes that use them. */
#ifndef OL_PROTO_RMA_RKEY_SERVE_H
#define OL_PROTO_RMA_RKEY_SERVE_H

#include "proto/core/peer.h"

void ol_rkey_query_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_written_arrive(struct ol_peer *peer, const void *frame, size_t length);

#endif
