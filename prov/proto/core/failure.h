/*
 * Tells the application and its user that something has failed. No MPI prints an error entry's
 * text, so each text also goes to stderr, once and before the entry. It names the peer, the cause
 * and the remedy.
 */
#ifndef OL_PROTO_CORE_FAILURE_H
#define OL_PROTO_CORE_FAILURE_H

#include "proto/core/peer.h"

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
