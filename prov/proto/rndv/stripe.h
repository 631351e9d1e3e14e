/*
 * Striping. The receiver of a long rendezvous cuts it into pieces, and each of its lanes fetches
 * the next piece when it is free. A piece is served as a read is, with the keys of its own lane.
 *
 * A piece is written only through the receiver's end of its lane. So once that is destroyed, a
 * piece that was lost can be fetched again with no fear of a late write.
 */
#ifndef OL_PROTO_RNDV_STRIPE_H
#define OL_PROTO_RNDV_STRIPE_H

#include "proto/cm/lanes.h"
#include "proto/core/op.h"

#define OL_STRIPE_PIECE (512 * OL_KIB)

/* Whether the receiver of so many bytes would stripe them, given lanes that work. */
static inline bool ol_stripe_suits(const struct ol_peer *peer, uint64_t length)
{
	return length >= 2 * OL_STRIPE_PIECE && ol_lanes_possible(peer);
}

/* Whether this side can stripe them now. If not, the lanes may be ready for a later transfer. */
static inline bool ol_stripe_is_ready(struct ol_peer *peer, uint64_t length)
{
	return ol_stripe_suits(peer, length) && ol_lanes_open(peer) > 1;
}

/* Fetches a rendezvous in pieces, or by a CTS if every lane fails. */
void ol_stripe_start(struct ol_op *op);

void ol_piece_arrive(struct ol_peer *lane, const void *frame, size_t length);

#endif
