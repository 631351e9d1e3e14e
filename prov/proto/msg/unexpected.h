/* Messages that came before their receives, and the limits on them. */
#ifndef OL_PROTO_MSG_UNEXPECTED_H
#define OL_PROTO_MSG_UNEXPECTED_H

#include "proto/msg/receive.h"
#include "proto/rndv/rndv.h"

void ol_unexpected_pool_init(struct ol_pool *pool);

/* Stores an eager message's payload, or else its RTS. False if there was no memory. */
bool ol_unexpected_keep(struct ol_peer *peer, struct ol_rx *rx, const struct ol_envelope *envelope,
			const void *payload, const struct ol_rts *rts);

/* Gives a receive that was just posted the messages that it accepts. */
void ol_unexpected_feed(struct ol_receive_queue *queue, struct ol_receive *receive);

/* FI_PEEK and FI_DISCARD, with or without FI_CLAIM. */
int ol_unexpected_inspect(struct ol_rx *rx, const struct ol_request *request,
			  const struct ol_pattern *pattern);

int ol_unexpected_claim(struct ol_receive_queue *queue, struct ol_receive *receive);

/* Drops those that came through a context that is closing. */
void ol_unexpected_purge(struct ol_rx *rx);

#endif
