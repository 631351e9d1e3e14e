/*
 * Tells the user of outages and moves, in one line for the process however many peers they touch.
 */
#ifndef OL_PROTO_CM_NOTICE_H
#define OL_PROTO_CM_NOTICE_H

#include "proto/core/peer.h"

/* The silence after which the user is told. */
#define OL_NOTICE_TIME (30 * OL_SECOND)

/* A peer is still being waited for. */
void ol_notice_outage(const struct ol_peer *peer, const char *cause, const char *remedy);

/* The same for a wait that has no limit. */
void ol_notice_wait(const struct ol_peer *peer, const char *cause, const char *remedy);

/* The session is ready again, after a break. Counts the move, if it is on another path. */
void ol_notice_resumed(const struct ol_peer *peer);

#endif
