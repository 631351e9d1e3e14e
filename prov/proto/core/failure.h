/*
 * Tells the application and its user that something has failed. No MPI prints an error entry's
 * text, so each text also goes to stderr, once and before the entry. It names the peer, the cause
 * and the remedy.
 */
#ifndef OL_PROTO_CORE_FAILURE_H
#define OL_PROTO_CORE_FAILURE_H

#include "proto/core/peer.h"

/*
 * Ends the session soon, and with it every operation, giving `error` and the cause. It is safe
 * to call anywhere and repeatedly; the first cause stands.
 */
OL_COLD OL_PRINTF(3, 4) void ol_conn_fail(struct ol_conn *conn, int error, const char *format, ...);

/* Likewise, where the usual remedy for `error` would mislead. */
OL_COLD void ol_conn_fail_with(struct ol_conn *conn, int error, const char *cause,
			       const char *remedy);

/*
 * For a path that has failed. A session that replays goes on over another connection, and any other
 * ends as with ol_conn_fail.
 */
OL_COLD void ol_conn_break(struct ol_conn *conn, int error, const char *cause);

/* As ol_conn_fail, for a frame that breaks the protocol. */
OL_COLD void ol_conn_reject(struct ol_conn *conn, const char *what);

/* For a failing connection: whether the peer is dead or cut off, so that another would fail too. */
bool ol_peer_is_unreachable(const struct ol_peer *peer);

/*
 * While an endpoint closes: tells the user that messages were lost, and makes `error` its result.
 */
void ol_ep_note_undelivered(struct ol_proto_ep *ep, int error, const struct ol_err_data *cause);

/* What a user can do about a positive FI_E* code that ended a connection or an operation. */
const char *ol_remedy_for(int error);

/* "rank R on HOST, peer NAME: CAUSE; REMEDY". NULL without memory. */
struct ol_err_data *ol_failure_text(const struct ol_peer *peer, const char *cause,
				    const char *remedy);

/* Prints the text, and returns a copy for an error entry, or NULL without memory. */
struct ol_err_data *ol_announce(const char *text);

/* Does so with the reason why an operation with this peer failed. */
struct ol_err_data *ol_error_text(const struct ol_peer *peer, int error);

/* Makes a transmit's error entry, and counts the error. */
void ol_report_transmit_error(const struct ol_peer *peer, const struct ol_request *request,
			      int error);

#endif
