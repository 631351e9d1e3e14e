/* Waiting: poll for a moment, then sleep on the completion queue and the socket. */
#include <errno.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "connection.h"

#define POLLS_PER_CLOCK_READ 64
#define YIELD_AFTER (50 * OL_US)
#define SLEEP_AFTER OL_MS
#define NAP OL_MS

/* How long the provider may stay silent about what an ended peer sent or acknowledged. */
#define GRACE_CLOSED (2 * OL_SECOND)
#define GRACE_DEAD (50 * OL_MS)

static bool may_sleep(struct lw_connection *connection)
{
	struct fid *queue = &connection->cq->fid;

	return (connection->lends || connection->offered - connection->taken == LW_INBOX_SLOTS) &&
	       fi_trywait(connection->handle.site->fabric, &queue, 1) == FI_SUCCESS;
}

static bool expects_more(struct lw_connection *connection)
{
	if (!connection->ep)
		return false;
	return connection->ended != LWRDMA_ECLOSED || connection->moving ||
	       connection->seen.notifications < connection->promised.notifications ||
	       (connection->seen.messages < connection->promised.messages &&
		!lw_next_slot(connection)->filled);
}

/* What came before the peer's end is still handed over; the error comes after it. */
static int wind_down(struct lw_connection *connection)
{
	const uint64_t now = ol_now();

	if (!connection->grace_end)
		connection->grace_end =
			now + (connection->ended == LWRDMA_ECLOSED ? GRACE_CLOSED : GRACE_DEAD);
	if (expects_more(connection) && now < connection->grace_end) {
		lw_poll_until(NULL, 0, now + NAP);
		return 0;
	}
	if (connection->moving)
		lw_connection_shut(connection);
	lw_match(connection);
	for (struct lw_request *request; (request = connection->first_queued);
	     connection->first_queued = request->next)
		lw_finish(connection, request, connection->ended);
	return lw_fail_plainly(connection->ended);
}

static void sleep_until(struct lw_connection *connection, uint64_t deadline)
{
	struct pollfd sources[] = {{.fd = connection->handle.socket, .events = POLLRDHUP},
				   {.fd = connection->cq_descriptor, .events = POLLIN}};

	if (!may_sleep(connection))
		deadline = 0;
	if (lw_poll_until(sources, ol_count_of(sources), deadline) && sources[0].revents)
		lw_connection_check_peer(connection, 0);
}

int lw_wait_step(struct lw_connection *connection, struct lw_wait *wait)
{
	if (lw_progress(connection))
		return 0;
	if (ol_unlikely(connection->ended))
		return wind_down(connection);
	if (wait->timeout && ++wait->polls < POLLS_PER_CLOCK_READ)
		return 0;
	const uint64_t now = ol_now();

	if (!wait->start)
		wait->start = now;
	const uint64_t deadline =
		wait->timeout < 0 ? OL_NEVER : wait->start + (uint64_t)wait->timeout * OL_MS;

	if (now >= deadline) {
		lw_connection_check_peer(connection, 0);
		return connection->ended ? 0 : lw_fail_plainly(LWRDMA_ETIMEDOUT);
	}
	wait->polls = 0;
	if (now - wait->start >= SLEEP_AFTER)
		sleep_until(connection, wait->naps ? ol_min(deadline, now + NAP) : deadline);
	else if (now - wait->start >= YIELD_AFTER)
		sched_yield(); /* the peer may be waiting for this very CPU */
	return 0;
}

int lw_transfer_step(struct lw_connection *connection, struct lw_wait *wait)
{
	const int error = lw_wait_step(connection, wait);

	if (error != LWRDMA_ETIMEDOUT)
		return error;
	/* Messages that have come can still be received afterwards. */
	connection->lends = false;
	lw_progress(connection);
	lw_connection_shut(connection);
	return lw_fail(error, "a transfer took over %d ms, so the connection was given up",
		       wait->timeout);
}

static bool has_news(struct lw_connection *connection)
{
	return connection->ended || connection->finished || connection->notification_count ||
	       lw_next_slot(connection)->filled;
}

void lw_update_poller(struct lw_connection *connection)
{
	while (!has_news(connection) && (lw_progress(connection) || !may_sleep(connection)))
		continue;
	if (connection->bell_rung == has_news(connection))
		return;
	connection->bell_rung = !connection->bell_rung;
	if (connection->bell_rung)
		eventfd_write(connection->bell, 1);
	else
		eventfd_read(connection->bell, &(eventfd_t){0});
}

static bool watch(int poller, int descriptor, uint32_t events)
{
	return descriptor < 0 || !epoll_ctl(poller, EPOLL_CTL_ADD, descriptor,
					    &(struct epoll_event){.events = events});
}

int lw_connection_descriptor(struct lw_connection *connection)
{
	if (connection->poller >= 0)
		return connection->poller;
	if (connection->bell < 0)
		connection->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	const int poller = connection->bell < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);

	if (poller < 0 || !watch(poller, connection->bell, EPOLLIN) ||
	    !watch(poller, connection->handle.socket, EPOLLRDHUP) ||
	    !watch(poller, connection->cq_descriptor, EPOLLIN)) {
		const int error = lw_fail_system(-errno, "make a descriptor");

		if (poller >= 0)
			close(poller);
		return error;
	}
	connection->poller = poller;
	connection->lends = false;
	return (int)lw_leave(connection, poller);
}
