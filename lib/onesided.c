/* Looking up the peer's memory, and working on it. */
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>

#include "request.h"

/* The words of lwrdma_region.opaque. */
enum {
	REGION_ADDRESS,
	REGION_KEY,
	REGION_TRAITS, /* the listing's flags, and above them its misalignment */
	REGION_OWNER,  /* tells connections apart */
};

#define MISALIGNMENT_SHIFT 32

/* Finds where the range lies. The peer's provider checks again; this gives the better message. */
OL_INLINE int locate(const struct lw_connection *connection, const lwrdma_region *region,
		     uint64_t offset, const void *buffer, size_t size, bool writes,
		     struct lw_place *place)
{
	if (ol_unlikely(!region || (!buffer && size)))
		return lw_fail(LWRDMA_EINVAL, "the region or the buffer is null");
	if (ol_unlikely(region->opaque[REGION_OWNER] != connection->directory.listings.proof))
		return lw_fail(LWRDMA_EINVAL, "the region was not looked up on this connection");
	if (ol_unlikely(offset > region->size || size > region->size - offset))
		return lw_fail(LWRDMA_ERANGE,
			       "%zu bytes at offset %" PRIu64 " in a region of %" PRIu64, size,
			       offset, region->size);
	if (ol_unlikely(writes && (region->opaque[REGION_TRAITS] & LWRDMA_READ_ONLY)))
		return lw_fail_plainly(LWRDMA_EACCESS);
	*place = (struct lw_place){region->opaque[REGION_ADDRESS] + offset,
				   region->opaque[REGION_KEY]};
	return 0;
}

/* An empty region is not registered, so a transfer of nothing goes to the peer's directory. */
OL_INLINE struct lw_place place_for(const struct lw_connection *connection, struct lw_place place,
				    size_t size)
{
	return size ? place : connection->peer_directories[LW_DIRECTORY_OWN];
}

/* These return a ticket or an error. */

OL_INLINE int64_t start_read(struct lw_connection *connection, struct lw_place place, void *buffer,
			     size_t size)
{
	const int64_t ticket = lw_claim(connection, false);
	int error;

	if (ticket < 0)
		return ticket;
	LW_POST(error, connection,
		fi_read(connection->ep, buffer, size, NULL, connection->peer, place.address,
			place.key, lw_request_at(connection, ticket)));
	return lw_started(connection, ticket, error);
}

OL_INLINE int64_t start_get(struct lw_connection *connection, const lwrdma_region *region,
			    uint64_t offset, void *buffer, size_t size)
{
	struct lw_place place;
	const int error = locate(connection, region, offset, buffer, size, false, &place);

	return error ? error
		     : start_read(connection, place_for(connection, place, size), buffer, size);
}

/* `value` is that of a notification, or NULL. */
OL_INLINE int64_t start_put(struct lw_connection *connection, const lwrdma_region *region,
			    uint64_t offset, const void *buffer, size_t size, const uint64_t *value)
{
	struct lw_place place;
	int error = locate(connection, region, offset, buffer, size, true, &place);

	if (error)
		return error;
	if (ol_unlikely(!region->size))
		return value ? lw_fail(LWRDMA_ERANGE, "an empty region takes no notification")
			     : start_get(connection, region, 0, NULL, 0);
	const int64_t ticket = lw_claim(connection, false);

	if (ticket < 0)
		return ticket;
	const uint64_t flags =
		FI_COMPLETION | FI_DELIVERY_COMPLETE | (value ? FI_REMOTE_CQ_DATA : 0);
	const struct fi_msg_rma message = {
		.msg_iov = &(struct iovec){(void *)buffer, size},
		.iov_count = 1,
		.addr = connection->peer,
		.rma_iov = &(struct fi_rma_iov){place.address, size, place.key},
		.rma_iov_count = 1,
		.context = lw_request_at(connection, ticket),
		.data = value ? *value : 0};

	LW_POST(error, connection, fi_writemsg(connection->ep, &message, flags));
	return lw_started(connection, ticket, error);
}

/* Swaps if there is an `expected`, and otherwise adds. The operands must outlive the request. */
OL_INLINE int64_t start_atomic(struct lw_connection *connection, const lwrdma_region *region,
			       uint64_t offset, const uint64_t *operand, const uint64_t *expected,
			       uint64_t *old)
{
	struct lw_place place;
	int error = locate(connection, region, offset, operand, sizeof(*operand), true, &place);

	if (error)
		return error;
	if (((region->opaque[REGION_TRAITS] >> MISALIGNMENT_SHIFT) + offset) % sizeof(*operand))
		return lw_fail(LWRDMA_EINVAL, "the word at offset %" PRIu64 " is not aligned",
			       offset);
	const int64_t ticket = lw_claim(connection, false);
	struct lw_request *const request = lw_request_at(connection, ticket);

	if (ticket < 0)
		return ticket;
	LW_POST(error, connection,
		expected ? fi_compare_atomic(connection->ep, operand, 1, NULL, expected, NULL, old,
					     NULL, connection->peer, place.address, place.key,
					     FI_UINT64, FI_CSWAP, request)
			 : fi_fetch_atomic(connection->ep, operand, 1, NULL, old, NULL,
					   connection->peer, place.address, place.key, FI_UINT64,
					   FI_SUM, request));
	return lw_started(connection, ticket, error);
}

OL_INLINE int finish(struct lw_connection *connection, int64_t ticket)
{
	return (int)lw_leave(connection, lw_complete(connection, ticket));
}

int lw_read(struct lw_connection *connection, struct lw_place place, void *buffer, size_t size)
{
	return finish(connection, start_read(connection, place, buffer, size));
}

/* A peer may not have had the time to expose a name so soon after the connection was made. */
#define LOOKUP_GRACE (2 * OL_SECOND)
#define LOOKUP_INTERVAL (5 * OL_MS)

int lw_lookup(struct lw_connection *connection, const char *name, lwrdma_region *region)
{
	const uint64_t deadline =
		ol_min(connection->met_at + LOOKUP_GRACE, lw_deadline(connection->timeout));
	struct lw_listings *const listings = malloc(sizeof(*listings));
	const struct lw_listing *found = NULL;
	int error = listings ? 0 : lw_fail_system(-FI_ENOMEM, "look a name up");

	for (;;) {
		const bool is_last = ol_now() >= deadline;

		for (size_t i = 0; i < LW_DIRECTORIES && !error && !found; i++) {
			error = lw_read(connection, connection->peer_directories[i], listings,
					sizeof(*listings));
			found = error ? NULL : lw_listings_find(listings, name);
		}
		if (found || error || is_last)
			break;
		lw_connection_check_peer(connection, ol_now() + LOOKUP_INTERVAL);
	}
	if (found)
		*region = (lwrdma_region){
			found->size,
			{[REGION_ADDRESS] = found->place.address,
			 [REGION_KEY] = found->place.key,
			 [REGION_TRAITS] =
				 (uint64_t)found->misalignment << MISALIGNMENT_SHIFT | found->flags,
			 [REGION_OWNER] = connection->directory.listings.proof}};
	else if (!error)
		error = lw_fail(LWRDMA_ENAME, "the peer does not expose \"%s\"", name);
	free(listings);
	return error;
}

int lwrdma_put(lwrdma *connection, const lwrdma_region *region, uint64_t offset, const void *buffer,
	       size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	return finish(self, start_put(self, region, offset, buffer, size, NULL));
}

int64_t lwrdma_iput(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		    const void *buffer, size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	return lw_leave(self, start_put(self, region, offset, buffer, size, NULL));
}

int lwrdma_get(lwrdma *connection, const lwrdma_region *region, uint64_t offset, void *buffer,
	       size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	return finish(self, start_get(self, region, offset, buffer, size));
}

int64_t lwrdma_iget(lwrdma *connection, const lwrdma_region *region, uint64_t offset, void *buffer,
		    size_t size)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	return lw_leave(self, start_get(self, region, offset, buffer, size));
}

OL_INLINE int update_word(lwrdma *handle, const lwrdma_region *region, uint64_t offset,
			  uint64_t operand, const uint64_t *expected, uint64_t *old)
{
	struct lw_connection *const connection = lw_connection_of(handle);
	uint64_t unwanted;

	if (!connection)
		return LWRDMA_EINVAL;
	return finish(connection, start_atomic(connection, region, offset, &operand, expected,
					       old ? old : &unwanted));
}

int lwrdma_fetch_add(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		     uint64_t addend, uint64_t *old)
{
	return update_word(connection, region, offset, addend, NULL, old);
}

int lwrdma_compare_swap(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
			uint64_t expected, uint64_t desired, uint64_t *old)
{
	return update_word(connection, region, offset, desired, &expected, old);
}

int lwrdma_put_notify(lwrdma *connection, const lwrdma_region *region, uint64_t offset,
		      const void *buffer, size_t size, uint64_t value)
{
	struct lw_connection *const self = lw_connection_of(connection);

	if (!self)
		return LWRDMA_EINVAL;
	const int error = finish(self, start_put(self, region, offset, buffer, size, &value));

	self->sent.notifications += !error;
	return error;
}

int lwrdma_await(lwrdma *connection, uint64_t *value, int timeout)
{
	struct lw_connection *const self = lw_connection_of(connection);
	struct lw_wait wait = {.timeout = timeout};

	if (!self)
		return LWRDMA_EINVAL;
	while (!self->notification_count) {
		const int error = lw_wait_step(self, &wait);

		if (error)
			return (int)lw_leave(self, error);
	}
	if (value)
		*value = self->notifications[self->first_notification];
	self->notification_count--;
	self->first_notification = self->notification_count ? self->first_notification + 1 : 0;
	return (int)lw_leave(self, 0);
}
