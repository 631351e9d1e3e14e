/* The life of a request: claimed, handed to the provider, finished and collected. */
#ifndef LW_REQUEST_H
#define LW_REQUEST_H

#include "connection.h"

OL_INLINE struct lw_request *lw_request_at(struct lw_connection *connection, int64_t ticket)
{
	return &connection->requests[(uint64_t)ticket % LW_REQUESTS];
}

int64_t lw_claim_slow(struct lw_connection *connection);

/* The ticket of a free request, or an error. */
OL_INLINE int64_t lw_claim(struct lw_connection *connection, bool is_receive)
{
	const int64_t ticket =
		ol_likely(lw_request_at(connection, connection->latest_ticket + 1)->state ==
			  LW_FREE)
			? ++connection->latest_ticket
			: lw_claim_slow(connection);

	if (ol_likely(ticket > 0)) {
		lw_request_at(connection, ticket)->ticket = ticket;
		lw_request_at(connection, ticket)->is_receive = is_receive;
	}
	return ticket;
}

/* After the provider refused a post: 0 to try again, or an error. */
int lw_refused(struct lw_connection *connection, struct lw_wait *wait, ssize_t result);

/* Makes the posting `call` until the provider takes it, and leaves 0 or an error in `error`. */
#define LW_POST(error, connection, call)                                                           \
	do {                                                                                       \
		struct lw_wait wait = {.timeout = (connection)->timeout, .naps = true};            \
		ssize_t result;                                                                    \
		(error) = 0;                                                                       \
		while (ol_unlikely(result = (connection)->ended ? -FI_ESHUTDOWN : (call)) &&       \
		       !((error) = lw_refused(connection, &wait, result)))                         \
			continue;                                                                  \
	} while (0)

/* Takes the outcome of LW_POST for a claimed request. Returns the ticket, or the error. */
OL_INLINE int64_t lw_started(struct lw_connection *connection, int64_t ticket, int error)
{
	if (ol_unlikely(error))
		return error;
	lw_request_at(connection, ticket)->state = LW_MOVING;
	connection->moving++;
	connection->outgoing++;
	return ticket;
}

/* Frees a finished request, and returns its result. */
int64_t lw_collect(struct lw_connection *connection, struct lw_request *request);

/* Waits for a request that is moving or finished, and collects it. Passes an error on. */
int64_t lw_complete(struct lw_connection *connection, int64_t ticket);

#endif
