/* A connection: an endpoint of its own with one peer, and a socket to that peer. */
#ifndef LW_CONNECTION_H
#define LW_CONNECTION_H

#include <rdma/fi_endpoint.h>
#include <string.h>

#include "site.h"

#define LW_REQUESTS 256
#define LW_RECEIVES_MAX (LW_REQUESTS / 2)
#define LW_INBOX_SLOTS 16

/* What every handle starts with. */
struct lwrdma {
	bool is_listener;
	int socket;
	struct lw_site *site;
};

enum lw_state {
	LW_FREE,
	LW_QUEUED, /* a receive that has no message yet */
	LW_MOVING, /* the provider has its buffer */
	LW_FINISHED,
};

/*
 * A request. A finished one is kept until it is collected, unless it is a transmit that succeeded.
 */
struct lw_request {
	enum lw_state state;
	bool is_receive;
	int64_t ticket;
	int64_t result;
	void *buffer; /* these three are a receive's */
	size_t size;
	struct lw_request *next;
};

/* Takes a short message, or the announcement of a long one. */
struct lw_slot {
	bool filled;
	bool announces;
	uint64_t size;
	char bytes[LW_SHORT_MAX];
};

struct lw_connection {
	struct lwrdma handle;
	struct fid_ep *ep; /* NULL once it has been shut */
	struct fid_cq *cq;
	struct fid_av *av;
	fi_addr_t peer;
	size_t inject_size;
	int cq_descriptor;
	int timeout;
	struct lw_place peer_directories[LW_DIRECTORIES];
	uint64_t met_at;

	int ended;	    /* 0 while the peer is there; then what to tell the caller */
	uint64_t grace_end; /* of the wait for what an ended peer sent; 0 after any activity */
	struct lw_bye sent, seen, promised;

	int64_t latest_ticket;
	size_t moving;	 /* requests in that state */
	size_t outgoing; /* those of them that are not receives */
	size_t finished;
	size_t receives; /* not yet collected */
	struct lw_request *first_queued, *last_queued;

	/* Free-running: slots from `taken` to `offered` are filled, or with the provider. */
	size_t taken, offered;
	/*
	 * No more slots are posted: the caller waits for each message, and has it land in its own
	 * buffer.
	 */
	bool lends;

	uint64_t *notifications; /* a queue, from `first_notification` on */
	size_t first_notification, notification_count, notification_room;

	/* Made by lwrdma_fd(): an epoll of the socket, the queue and `bell`, an eventfd. */
	int poller, bell;
	bool bell_rung;

	struct lw_request requests[LW_REQUESTS]; /* by ticket */
	struct lw_slot inbox[LW_INBOX_SLOTS];
	struct lw_directory directory;
};

/* NULL, with the failure recorded, unless the handle is a connection. */
OL_INLINE struct lw_connection *lw_connection_of(lwrdma *handle)
{
	if (ol_likely(handle && !handle->is_listener))
		return ol_container_of(handle, struct lw_connection, handle);
	lw_explain(LWRDMA_EINVAL, "the handle is not a connection");
	return NULL;
}

/* Where the next message is, or will be. */
OL_INLINE struct lw_slot *lw_next_slot(struct lw_connection *connection)
{
	return &connection->inbox[connection->taken % LW_INBOX_SLOTS];
}

OL_INLINE void lw_release_slot(struct lw_connection *connection)
{
	lw_next_slot(connection)->filled = false;
	connection->taken++;
}

/* Copies out the next message, which is short and fits. Returns its size. */
OL_INLINE int64_t lw_take_short(struct lw_connection *connection, void *buffer)
{
	const struct lw_slot *const slot = lw_next_slot(connection);

	if (buffer)
		memcpy(buffer, slot->bytes, slot->size);
	lw_release_slot(connection);
	return (int64_t)slot->size;
}

/* connection.c */

/* With no endpoint yet. It takes over the socket, if that is not -1, also on failure. */
struct lw_connection *lw_connection_create(struct lw_site *site, int socket);

/* Opens the endpoint and the connection's own directory. */
int lw_connection_open(struct lw_connection *connection);
int lw_connection_say_hello(struct lw_connection *connection);

bool lw_hello_is_valid(const struct lw_hello *hello);
int lw_connection_meet(struct lw_connection *connection, const struct lw_hello *hello);

/* Looks for the peer's bye or its end, until the deadline. */
void lw_connection_check_peer(struct lw_connection *connection, uint64_t deadline);

/* Takes every buffer back from the provider, for good, and fails what was moving. */
void lw_connection_shut(struct lw_connection *connection);

void lw_connection_destroy(struct lw_connection *connection, bool say_bye);

void lw_finish(struct lw_connection *connection, struct lw_request *request, int64_t result);

/* progress.c */

/* Returns whether anything happened. */
bool lw_progress(struct lw_connection *connection);

/* Gives the messages that have come to the queued receives. */
void lw_match(struct lw_connection *connection);

/* The error for a failure that the provider reported. */
int lw_translate(struct lw_connection *connection, int fabric_error);

/* wait.c */

struct lw_wait {
	int timeout;
	bool naps; /* what it waits for may come with no completion to announce it */
	unsigned polls;
	uint64_t start;
};

/* One step of `while (!done) ...`. Gives 0, LWRDMA_ETIMEDOUT, or why nothing more will happen. */
int lw_wait_step(struct lw_connection *connection, struct lw_wait *wait);

/* Likewise for a wait that cannot be left with the connection whole. Its failure shuts it. */
int lw_transfer_step(struct lw_connection *connection, struct lw_wait *wait);

void lw_update_poller(struct lw_connection *connection);
int lw_connection_descriptor(struct lw_connection *connection);

/* Every call on a connection returns through this, to keep lwrdma_fd() truthful. */
OL_INLINE int64_t lw_leave(struct lw_connection *connection, int64_t result)
{
	if (ol_unlikely(connection->poller >= 0))
		lw_update_poller(connection);
	return result;
}

/* onesided.c */

int lw_read(struct lw_connection *connection, struct lw_place place, void *buffer, size_t size);
int lw_lookup(struct lw_connection *connection, const char *name, lwrdma_region *region);

#endif
