/*
 * Finds out whether messages were lost when a session ended. A short send completes before it
 * arrives and leaves no operation behind, so both ends count messages instead.
 *
 * The receiver gives its count in BYE, in RESET and in the next handshake. If the count differs, or
 * if it cannot be had and the channel has not confirmed every message, the peer has failed: the
 * application is told, and no connection is made to that incarnation again, because a later
 * message would fill the lost one's receive. Removing the peer's address lifts this.
 */
#ifndef OL_PROTO_CM_DELIVERY_H
#define OL_PROTO_CM_DELIVERY_H

#include "proto/core/peer.h"

/* The present session's number, which is the same at both ends and never 0. */
static inline uint32_t ol_delivery_connection(const struct ol_peer *peer)
{
	return (peer->session.id + peer->session.remote_id) | 1;
}

/* The messages that have come from the peer in the present session. */
uint32_t ol_delivery_received(const struct ol_peer *peer);

/* Call it before the connection's `stats` are replaced in the middle of a session. */
void ol_delivery_carry_counts(struct ol_peer *peer);

/* The peer is ending the connection, and has received so many. Call it before ol_conn_fail. */
void ol_delivery_acknowledge(struct ol_peer *peer, uint32_t received);

/*
 * In a teardown, once the link has stopped: decides what became of the messages, given the
 * operations that are about to fail. True if ol_delivery_report must follow.
 */
bool ol_delivery_assess(struct ol_peer *peer, const struct ol_list *doomed);

/* Takes the place of ol_delivery_assess when a handshake gives up its channel for another. */
void ol_delivery_abandon(struct ol_peer *peer);

/* Reports the loss to each transmit context that no failed operation has told. */
void ol_delivery_report(struct ol_peer *peer);

/*
 * Compares the counts when the peer's connection parameters come. False if the peer has now failed.
 */
bool ol_delivery_settle(struct ol_peer *peer, const struct ol_cm_msg *msg);

/* Whether messages to the endpoint of this name were lost. `peer` may be NULL. */
static inline bool ol_delivery_bars(const struct ol_peer *peer, const struct ol_name *name)
{
	return peer && peer->delivery.state == OL_DELIVERY_LOST &&
	       !(name->flags & OL_NAME_SOCKET) &&
	       peer->delivery.incarnation == (uint32_t)name->incarnation;
}

/* Fails the operations for such a peer. */
void ol_delivery_refuse(struct ol_peer *peer);

#endif
