/* Finds dead peers, by checking the watched connections on a timer. */
#ifndef OL_PROTO_CM_KEEPALIVE_H
#define OL_PROTO_CM_KEEPALIVE_H

#include "proto/core/watch.h"

void ol_keepalive_init(struct ol_proto_ep *ep);

/*
 * If `timer` ran late because this process was away, moves `heard_at` on, so that the absence does
 * not count as the peer's silence.
 */
void ol_keepalive_discount_absence(const struct ol_proto_ep *ep, const struct ol_timer *timer,
				   uint64_t now, uint64_t *heard_at);

/* Fails an unwatched connection, now or later, unless its peer is alive. */
void ol_keepalive_probe(struct ol_conn *conn);

#endif
