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
	/*
	 * After a failure the connection is shut, or the peer would wait for ever for the announced
	 * message.
	 */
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

/*
 * Has the next message land in the caller's buffer, and what does not fit in the rest of its slot.
 * Meanwhile the slot keeps what the buffer held, so that a message that is too long spoils nothing.
 */
static bool lend(struct lw_connection *connection, void *buffer, size_t size)
{
	struct lw_slot *const slot = lw_next_slot(connection);
	const size_t front = ol_min(size, LW_SHORT_MAX);
	const struct iovec parts[] = {{buffer, front}, {slot->bytes + front, LW_SHORT_MAX - front}};

	if (front < LW_SHORT_MAX)
		memcpy(slot->bytes, buffer, front);
	if (fi_recvv(connection->ep, parts, NULL, ol_count_of(parts), FI_ADDR_UNSPEC, slot))
		return false;
	connection->offered++;
	return true;
}

static void swap_bytes(char *one, char *other, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		const char kept = one[i];

		one[i] = other[i];
		other[i] = kept;
	}
}

static int64_t receive(struct lw_connection *connection, void *buffer, size_t size, int timeout)
{
	struct lw_wait wait = {.timeout = timeout};
	/* No request exists until the message does, so a timeout has nothing to take back. */
	const bool may_lend = timeout < 0 && size && !connection->ended &&
			      !connection->first_queued && connection->poller < 0;
	const bool lent = may_lend && connection->lends &&
			  connection->offered == connection->taken &&
			  lend(connection, buffer, size);

	connection->lends &= lent || (may_lend && connection->offered != connection->taken);
	while (connection->first_queued || !lw_next_slot(connection)->filled) {
		const int outcome = lw_wait_step(connection, &wait);

		if (outcome && lent)
			lw_connection_shut(connection);
		if (outcome)
			return outcome;
	}
	struct lw_slot *const slot = lw_next_slot(connection);

	/* Stop lending if messages arrive before their receives: those need slots. */
	connection->lends = may_lend && (wait.polls || wait.start);
	if (!slot->announces && slot->size <= size)
		return lw_take_short(connection, lent ? NULL : buffer);
	if (!slot->announces && lent)
		swap_bytes(buffer, slot->bytes, size);
	return lw_complete(connection, start_receive(connection, buffer, size));
}

int64_t lwrdma_recv(lwrdma *connection, void *buffer, size_t size, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = check_buffer(self, buffer, size);

	return error ? error : lw_leave(self, receive(self, buffer, size, timeout));
}

int64_t lwrdma_irecv(lwrdma *connection, void *buffer, size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);
	const int error = check_buffer(self, buffer, size);

	if (error)
		return error;
	self->lends = false;
	const int64_t ticket = start_receive(self, buffer, size);

	/* A long message that is already announced then moves while the caller is away. */
	lw_progress(self);
	return lw_leave(self, ticket);
}
