/* Starts the rendezvous of a message that has been matched. */
#ifndef OL_PROTO_MSG_FETCH_H
#define OL_PROTO_MSG_FETCH_H

#include "proto/msg/receive.h"
#include "proto/rndv/rndv.h"

/* Fetches a rendezvous message into a receive. If `peer` is NULL, the receive fails. */
void ol_message_fetch(struct ol_peer *peer, struct ol_rx *rx, struct ol_receive *receive,
		      const struct ol_envelope *envelope, const struct ol_rts *rts);

/*
 * Its first half: the operation that completes the receive when it finishes. NULL if that has
 * failed.
 */
struct ol_op *ol_message_accept(struct ol_peer *peer, struct ol_rx *rx, struct ol_receive *receive,
				const struct ol_envelope *envelope);

#endif
