/*
 * Puts a connection on the list that cm/keepalive.c checks. Only connections with something pending
 * are on it, so an idle job runs no timer.
 */
#ifndef OL_PROTO_CORE_WATCH_H
#define OL_PROTO_CORE_WATCH_H

#include "proto/core/peer.h"

/* The time between two ticks. */
uint64_t ol_keepalive_interval(const struct ol_proto_ep *ep);

void ol_keepalive_arm(struct ol_proto_ep *ep, uint64_t now);
void ol_keepalive_note_heard(struct ol_conn *conn, uint64_t now);
void ol_keepalive_start(struct ol_conn *conn);

/* Watches a ready connection until nothing is pending. */
OL_INLINE void ol_keepalive_watch(struct ol_conn *conn)
{
	if (ol_unlikely(ol_list_empty(&conn->node)))
		ol_keepalive_start(conn);
}

static inline bool ol_keepalive_is_unwatched(const struct ol_conn *conn)
{
	return conn->state == OL_CONN_READY && ol_list_empty(&conn->node);
}

/*
 * Whether the next send must start a watch, and so cannot take the short path. Unwatched stages
 * would resend to a dead peer for ever, and a dead server's ring would swallow what is meant for
 * the next process at its address.
 */
static inline bool ol_keepalive_must_start(const struct ol_conn *conn)
{
	return ol_list_empty(&conn->node) &&
	       (!conn->link->attr.detects_death || ol_conn_ep(conn)->options.socket_names);
}

#endif
