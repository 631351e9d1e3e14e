#include "request.h"

int64_t lw_collect(struct lw_connection *connection, struct lw_request *request)
{
	request->state = LW_FREE;
	connection->finished--;
	connection->receives -= request->is_receive;
	if (ol_likely(request->result >= 0))
		return request->result;
	if (request->result == LWRDMA_ESIZE)
		return lw_fail(LWRDMA_ESIZE, "the next message has %zu bytes", request->size);
	return lw_fail_plainly(request->result);
}

/* A put, get or send that succeeded need not be waited for, so its request may be taken over. */
int64_t lw_claim_slow(struct lw_connection *connection)
{
	struct lw_wait wait = {.timeout = connection->timeout};

	for (;;) {
		for (int64_t ahead = 1; ahead <= LW_REQUESTS; ahead++) {
			struct lw_request *const request =
				lw_request_at(connection, connection->latest_ticket + ahead);

			if (request->state == LW_FINISHED && !request->is_receive &&
			    !request->result)
				lw_collect(connection, request);
			if (request->state == LW_FREE)
				return connection->latest_ticket += ahead;
		}
		const size_t outgoing = connection->outgoing;

		if (!outgoing && connection->ended)
			return lw_fail_plainly(connection->ended);
		if (!outgoing)
			return lw_fail(LWRDMA_ELIMIT, "too many operations have failed unnoticed; "
						      "call lwrdma_flush");
		while (connection->outgoing == outgoing) {
			const int error = lw_transfer_step(connection, &wait);

			if (error)
				return error;
		}
	}
}

int lw_refused(struct lw_connection *connection, struct lw_wait *wait, ssize_t result)
{
	if (connection->ended)
		return lw_fail_plainly(connection->ended);
	if (result == -FI_EAGAIN)
		return lw_transfer_step(connection, wait);
	const int error = lw_translate(connection, (int)-result);

	return lw_fail(error, "%s", fi_strerror((int)-result));
}

int64_t lw_complete(struct lw_connection *connection, int64_t ticket)
{
	struct lw_request *const request = lw_request_at(connection, ticket);
	struct lw_wait wait = {.timeout = connection->timeout};

	if (ol_unlikely(ticket < 0))
		return ticket;
	while (request->state != LW_FINISHED) {
		const int error = lw_transfer_step(connection, &wait);

		/* Any error has finished the request, but a timeout is the better explanation. */
		if (ol_unlikely(error == LWRDMA_ETIMEDOUT)) {
			request->result = 0;
			lw_collect(connection, request);
			return error;
		}
	}
	return lw_collect(connection, request);
}

int64_t lwrdma_wait(lwrdma *connection, int64_t ticket, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);
	struct lw_wait wait = {.timeout = timeout};

	/* So that lwrdma_wait(c, lwrdma_iput(...), t) reports either call's failure. */
	if (ticket < 0)
		return ticket;
	if (!self)
		return LWRDMA_EINVAL;
	if (!ticket || ticket > self->latest_ticket)
		return lw_fail(LWRDMA_EINVAL, "the connection gave out no such ticket");
	struct lw_request *const request = lw_request_at(self, ticket);

	if (request->ticket != ticket || request->state == LW_FREE)
		return 0;
	while (request->state != LW_FINISHED)
		if (lw_wait_step(self, &wait) == LWRDMA_ETIMEDOUT)
			return lw_leave(self, LWRDMA_ETIMEDOUT);
	return lw_leave(self, lw_collect(self, request));
}

int lwrdma_flush(lwrdma *connection, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);
	struct lw_wait wait = {.timeout = timeout};
	int64_t failed_ticket = INT64_MAX;
	int64_t error = 0;

	if (!self)
		return LWRDMA_EINVAL;
	while (self->outgoing)
		if (lw_wait_step(self, &wait) == LWRDMA_ETIMEDOUT)
			return (int)lw_leave(self, LWRDMA_ETIMEDOUT);
	for (int64_t back = 0; back < LW_REQUESTS && self->finished; back++) {
		struct lw_request *const request = lw_request_at(self, self->latest_ticket - back);

		if (request->state == LW_FINISHED && !request->is_receive &&
		    lw_collect(self, request) && request->ticket < failed_ticket) {
			failed_ticket = request->ticket;
			error = request->result;
		}
	}
	return (int)lw_leave(self, error);
}

int lwrdma_set_timeout(lwrdma *connection, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	if (!timeout)
		return lw_fail(LWRDMA_EINVAL, "no transfer can finish in 0 ms");
	self->timeout = timeout;
	return 0;
}
