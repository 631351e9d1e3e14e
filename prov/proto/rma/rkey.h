/*
 * The origin's cache of rkeys. A key that the application chose, or that names a counted region,
 * does not carry the adapter's. So the origin asks for the rkey of a region that it uses often, and
 * the target's CPU serves it meanwhile. rkey_serve.h has the target's side.
 */
#ifndef OL_PROTO_RMA_RKEY_H
#define OL_PROTO_RMA_RKEY_H

#include "proto/core/peer.h"

/*
 * For a connection that `asks_rkeys`, and an `access` of OL_RKEY_READ or OL_RKEY_WRITE. Returns the
 * rkey's flags, and gives the range the adapter's address and key; or 0 if the adapter cannot serve
 * it.
 */
unsigned ol_rkey_translate(struct ol_peer *peer, struct ol_range *range, unsigned access);

void ol_rkey_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* The peer has revoked them. */
void ol_rkeys_forget(struct ol_peer *peer);

#endif
