/*
 * Eager messages of several frames, for links on which a copy costs less than a rendezvous. No
 * other message comes between the fragments, so a peer has at most one such message arriving.
 */
#ifndef OL_PROTO_MSG_FRAGMENT_H
#define OL_PROTO_MSG_FRAGMENT_H

#include "proto/core/op.h"

/* The longest such message that the connection carries; 0 if it carries none. */
static inline size_t ol_fragments_max(const struct ol_peer *peer)
{
	const unsigned needed = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED;

	return (peer->conn.channel->gives & needed) == needed ? peer->conn.link->attr.fragments_max
							      : 0;
}

/* The longest that is now better sent so than by rendezvous. */
static inline size_t ol_fragments_best(const struct ol_peer *peer, bool exchange)
{
	const struct ol_cma_ops *cma = peer->conn.link->cma;

	return ol_min(ol_fragments_max(peer),
		      cma ? cma->worthwhile_above(peer->conn.bottom, exchange) : SIZE_MAX);
}

/* An operation's `send`. */
bool ol_fragments_send(struct ol_op *op);

void ol_fragment_first_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_fragment_next_arrive(struct ol_peer *peer, const void *frame, size_t length);

#endif
