/* Send and receive. */
#include <rdma/fi_tagged.h>

#include "request.h"

OL_INLINE int check_buffer(const struct lw_connection *connection, const void *buffer, size_t size)
{
	if (ol_unlikely(!connection))
		return LWRDMA_EINVAL;
	if (ol_unlikely((!buffer && size) || size > INT64_MAX))
		return lw_fail(LWRDMA_EINVAL, "the buffer is null, or its size is negative");
	return 0;
}

static int64_t start_send(struct lw_connection *connection, const void *buffer, size_t size)
{
	const int64_t ticket = lw_claim(connection, false);
	struct lw_request *const request = lw_request_at(connection, ticket);
	int error;

	if (ticket < 0)
		return ticket;
	if (size <= LW_SHORT_MAX) {
		LW_POST(error, connection,
			fi_send(connection->ep, buffer, size, NULL, connection->peer, request));
		connection->sent.messages += !error;
		return lw_started(connection, ticket, error);
	}
	LW_POST(error, connection, fi_injectdata(connection->ep, NULL, 0, size, connection->peer));
	if (error)
		return error;
	connection->sent.messages++;
	LW_POST(error, connection,
		fi_tsend(connection->ep, buffer, size, NULL, connection->peer, 0, request));
	/* The peer would wait for ever for what was announced. */
	if (error)
		lw_connection_shut(connection);
	return lw_started(connection, ticket, error);
}

int lwrdma_send(lwrdma *connection, const void *buffer, size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);
	int error = check_buffer(self, buffer, size);

	if (error)
		return error;
	if (size > self->inject_size)
		return (int)lw_leave(self, lw_complete(self, start_send(self, buffer, size)));
	LW_POST(error, self, fi_inject(self->ep, buffer, size, self->peer));
	self->sent.messages += !error;
	return (int)lw_leave(self, error);
}

int64_t lwrdma_isend(lwrdma *connection, const void *buffer, size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = check_buffer(self, buffer, size);

	return error ? error : lw_leave(self, start_send(self, buffer, size));
}

static int64_t start_receive(struct lw_connection *connection, void *buffer, size_t size)
{
	if (ol_unlikely(connection->receives == LW_RECEIVES_MAX))
		return lw_fail(LWRDMA_ELIMIT, "%d receives have not been waited for",
			       LW_RECEIVES_MAX);
	const int64_t ticket = lw_claim(connection, true);
	struct lw_request *const request = lw_request_at(connection, ticket);

	if (ticket < 0)
		return ticket;
	request->state = LW_QUEUED;
	request->buffer = buffer;
	request->size = size;
	request->next = NULL;
	if (connection->first_queued)
		connection->last_queued->next = request;
	else
		connection->first_queued = request;
	connection->last_queued = request;
	connection->receives++;
	lw_match(connection);
	return ticket;
}

int64_t lwrdma_recv(lwrdma *connection, void *buffer, size_t size, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = check_buffer(self, buffer, size);
	struct lw_wait wait = {.timeout = timeout};

	if (error)
		return error;
	/* No request exists until the message does, so a timeout has nothing to take back. */
	while (self->first_queued || !lw_next_slot(self)->filled) {
		const int outcome = lw_wait_step(self, &wait);

		if (outcome)
			return lw_leave(self, outcome);
	}
	if (!lw_next_slot(self)->announces && lw_next_slot(self)->size <= size)
		return lw_leave(self, lw_take_short(self, buffer));
	return lw_leave(self, lw_complete(self, start_receive(self, buffer, size)));
}

int64_t lwrdma_irecv(lwrdma *connection, void *buffer, size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = check_buffer(self, buffer, size);

	if (error)
		return error;
	const int64_t ticket = start_receive(self, buffer, size);

	/* A long message that is already announced then moves while the caller is away. */
	lw_progress(self);
	return lw_leave(self, ticket);
}
