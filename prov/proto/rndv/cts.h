/* CTS (clear to send): the receiver of a rendezvous asks for the data in frames. */
#ifndef OL_PROTO_RNDV_CTS_H
#define OL_PROTO_RNDV_CTS_H

#include "proto/core/finish.h"

/* Asks for the bytes before `fetch.tail`. False if the channel has no room. */
bool ol_cts_put(struct ol_op *op, unsigned frame_flags);

/* The same, as a `send` step. */
bool ol_cts_send(struct ol_op *op);

/*
 * Reads a CTS or a request for a split copy, and returns the operation that it is for. NULL if that
 * has ended, or if the frame is wrong.
 */
struct ol_op *ol_cts_unpack(struct ol_peer *peer, const void *frame, size_t length,
			    struct ol_wire_piece *request);

#endif
