/* Rendezvous by CMA. cma_recv.c explains how the two processes share the copy. */
#ifndef OL_PROTO_RNDV_CMA_H
#define OL_PROTO_RNDV_CMA_H

#include "proto/rndv/cts.h"
#include "proto/rndv/rndv.h"

#define OL_CMA_PIECE (512 * OL_KIB) /* the most that one call of CMA moves */
#define OL_CMA_BYTES_PER_NS 4	    /* at the least */

/* From this length, source, ring and destination no longer fit a core's share of the cache. */
#define OL_LONG_TRANSFER (4 * OL_MIB)

/* The length of a split copy's pieces: whole pages, and at least two pieces. */
static inline uint64_t ol_split_piece(uint64_t length)
{
	return ol_min(ol_round_up((length + 1) / 2, 4 * OL_KIB), OL_CMA_PIECE);
}

/* Queues a rendezvous receive for CMA. False if it must go in frames. */
bool ol_cma_recv_start(struct ol_op *op);

/* A data frame has come from the peer, so the peer is polling. */
void ol_cma_note_data(struct ol_peer *peer);

/* Finishes a receive that has all its data, and records how long that took. */
void ol_rndv_recv_finish(struct ol_op *op);

void ol_cma_split_arrive(struct ol_peer *peer, const void *frame, size_t length);

#endif
