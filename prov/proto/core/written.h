/*
 * An adapter cannot count writes. So an OL_WRITTEN follows a counted one on the same queue pair,
 * and arrives after its data. The write completes once that is sent, whether or not the target has
 * looked at it.
 *
 * A write is counted once, also across a break. If the target has taken its OL_WRITTEN, the data is
 * there, and the write is over. If not, that frame is cancelled, and the target's CPU serves and
 * counts the write.
 */
#ifndef OL_PROTO_CORE_WRITTEN_H
#define OL_PROTO_CORE_WRITTEN_H

#include "proto/core/op.h"

/* The adapter has just been given the last piece of a write that is `counted`. */
void ol_written_send(struct ol_op *write);

/* For a saved OL_WRITTEN that the peer has not taken: cancels it if its write starts again. */
void ol_written_adapt(struct ol_peer *peer, struct ol_buffer *frame);

#endif
