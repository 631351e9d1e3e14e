/* Starts the rendezvous of a message that has been matched. */
#ifndef OL_PROTO_MSG_FETCH_H
#define OL_PROTO_MSG_FETCH_H

#include "proto/msg/receive.h"
#include "proto/rndv/rndv.h"

/* Fetches a rendezvous message into a receive. If `peer` is NULL, the receive fails. */
void ol_message_fetch(struct ol_peer *peer, struct ol_rx *rx, struct ol_receive *receive,
		      const struct ol_envelope *envelope, const struct ol_rts *rts);

#endif
