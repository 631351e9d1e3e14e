/* Turns the provider's completions into finished requests, messages and notifications. */
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "connection.h"

#define COMPLETIONS_PER_POLL 16

/* A peer that closes stops its endpoint first, so the provider may know before the socket does. */
#define BYE_PATIENCE (500 * OL_MS)

int lw_translate(struct lw_connection *connection, int fabric_error)
{
	switch (fabric_error) {
	case FI_EACCES:
		return LWRDMA_EACCESS;
	case FI_EFAULT:
	case FI_EINVAL:
	case FI_EMSGSIZE:
		return LWRDMA_EINVAL;
	case FI_ENOMEM:
		return LWRDMA_ESYSTEM;
	default:
		lw_connection_check_peer(connection, ol_now() + BYE_PATIENCE);
		if (!connection->ended)
			connection->ended = LWRDMA_EDEAD;
		return connection->ended;
	}
}

static void offer_slots(struct lw_connection *connection)
{
	while (connection->offered - connection->taken < LW_INBOX_SLOTS) {
		struct lw_slot *const slot =
			&connection->inbox[connection->offered % LW_INBOX_SLOTS];

		if (fi_recv(connection->ep, slot->bytes, sizeof(slot->bytes), NULL, FI_ADDR_UNSPEC,
			    slot))
			return;
		connection->offered++;
		connection->grace_end = 0;
	}
}

/* Returns false if the provider cannot take it yet. */
static bool receive_long(struct lw_connection *connection, struct lw_request *request, size_t size)
{
	if (!connection->ep) {
		lw_finish(connection, request, connection->ended);
		return true;
	}
	const ssize_t result = fi_trecv(connection->ep, request->buffer, size, NULL, FI_ADDR_UNSPEC,
					0, 0, request);

	if (result == -FI_EAGAIN)
		return false;
	if (result) {
		/* The data would otherwise go to the receive of the next long message. */
		lw_connection_shut(connection);
		lw_finish(connection, request, connection->ended);
	} else {
		request->state = LW_MOVING;
		connection->moving++;
		connection->grace_end = 0;
	}
	return true;
}

void lw_match(struct lw_connection *connection)
{
	for (struct lw_request *request; (request = connection->first_queued);
	     connection->first_queued = request->next) {
		const struct lw_slot *const slot = lw_next_slot(connection);

		if (!slot->filled)
			return;
		if (slot->size > request->size) {
			request->size = slot->size;
			lw_finish(connection, request, LWRDMA_ESIZE);
		} else if (!slot->announces) {
			lw_finish(connection, request, lw_take_short(connection, request->buffer));
		} else if (receive_long(connection, request, slot->size)) {
			lw_release_slot(connection);
		} else {
			return;
		}
	}
}

static bool make_room_for_notification(struct lw_connection *connection)
{
	const size_t count = connection->notification_count;

	if (connection->first_notification + count < connection->notification_room)
		return true;
	const size_t room = 2 * count + 64;
	uint64_t *const values = calloc(room, sizeof(*values));

	if (!values)
		return false;
	if (count)
		memcpy(values, connection->notifications + connection->first_notification,
		       count * sizeof(*values));
	free(connection->notifications);
	connection->notifications = values;
	connection->notification_room = room;
	connection->first_notification = 0;
	return true;
}

static void take_notification(struct lw_connection *connection, uint64_t value)
{
	if (!make_room_for_notification(connection)) {
		connection->ended = LWRDMA_ESYSTEM;
		return;
	}
	connection
		->notifications[connection->first_notification + connection->notification_count++] =
		value;
	connection->seen.notifications++;
}

static void take_completion(struct lw_connection *connection, const struct fi_cq_data_entry *entry)
{
	if (entry->flags & FI_REMOTE_WRITE) {
		take_notification(connection, entry->data);
	} else if ((entry->flags & (FI_RECV | FI_TAGGED)) == FI_RECV) {
		struct lw_slot *const slot = entry->op_context;

		slot->filled = true;
		slot->announces = entry->flags & FI_REMOTE_CQ_DATA;
		slot->size = slot->announces ? entry->data : entry->len;
		connection->seen.messages++;
	} else {
		lw_finish(connection, entry->op_context,
			  entry->flags & FI_RECV ? (int64_t)entry->len : 0);
	}
}

static OL_COLD void take_failure(struct lw_connection *connection)
{
	struct fi_cq_err_entry entry = {0};

	if (fi_cq_readerr(connection->cq, &entry, 0) <= 0)
		return;
	const int error = lw_translate(connection, entry.err);

	if ((uintptr_t)entry.op_context - (uintptr_t)connection->requests <
	    sizeof(connection->requests))
		lw_finish(connection, entry.op_context, error);
	else if (!connection->ended)
		connection->ended = LWRDMA_EDEAD; /* a message is lost, and order with it */
}

bool lw_progress(struct lw_connection *connection)
{
	struct fi_cq_data_entry entries[COMPLETIONS_PER_POLL];

	if (ol_unlikely(!connection->ep))
		return false;
	if (!connection->lends || connection->ended)
		offer_slots(connection);
	const ssize_t count = fi_cq_read(connection->cq, entries, COMPLETIONS_PER_POLL);

	for (ssize_t i = 0; i < count; i++)
		take_completion(connection, &entries[i]);
	if (ol_unlikely(count == -FI_EAVAIL))
		take_failure(connection);
	if (connection->first_queued)
		lw_match(connection);
	if (count <= 0 && count != -FI_EAVAIL)
		return false;
	connection->grace_end = 0;
	return true;
}
