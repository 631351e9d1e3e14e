#include "api/wait.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "api/cntr.h"
#include "api/cq.h"
#include "base/system.h"

#define SPIN_TIME (40 * OL_US) /* about what a sleep and a wake-up cost */

static int open_eventfd(void)
{
	return ol_fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create a wait object");
}

static int open_descriptor(struct ol_waitable *waitable)
{
	const struct ol_progress *progress = waitable->list->progress;
	struct epoll_event readable = {.events = EPOLLIN};

	waitable->sleeper.fd = open_eventfd();
	if (waitable->sleeper.fd < 0)
		return waitable->sleeper.fd;
	waitable->fd = ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "create a wait object");
	if (waitable->fd < 0)
		return waitable->fd;
	if (epoll_ctl(waitable->fd, EPOLL_CTL_ADD, waitable->sleeper.fd, &readable) ||
	    (!progress->has_engine &&
	     epoll_ctl(waitable->fd, EPOLL_CTL_ADD, progress->epoll_fd, &readable)))
		return ol_fail_system(errno, "create a wait object");
	return 0;
}

int ol_waitable_open(struct ol_waitable *waitable, struct ol_domain *domain,
		     struct ol_waitlist *list, enum fi_wait_obj kind,
		     bool (*has_news)(struct ol_waitable *waitable))
{
	*waitable = (struct ol_waitable){domain, list, kind, has_news, .sleeper.fd = -1, .fd = -1};
	ol_list_init(&waitable->sleeper.node);
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_YIELD)
		return 0;
	if (kind != FI_WAIT_FD && kind != FI_WAIT_SET)
		return ol_refuse_wait_object(kind);

	const int error = open_descriptor(waitable);
	if (error)
		ol_waitable_close(waitable);
	return error;
}

int ol_waitable_join(struct ol_waitable *waitable, struct fid *fid, struct fid_wait *set)
{
	return waitable->kind == FI_WAIT_SET
		       ? ol_wait_set_join(set, &waitable->member, fid, waitable->fd)
		       : 0;
}

struct ol_waitable *ol_waitable_of(struct fid *fid)
{
	if (fid && fid->fclass == FI_CLASS_CQ)
		return &ol_api_cq(fid)->waitable;
	return fid && fid->fclass == FI_CLASS_CNTR ? &ol_cntr(fid)->waitable : NULL;
}

int ol_refuse_wait_object(enum fi_wait_obj kind)
{
	return ol_fail(FI_ENOSYS, "wait object %d is not supported; use FI_WAIT_FD", kind);
}

void ol_waitable_close(struct ol_waitable *waitable)
{
	ol_wait_set_leave(&waitable->member);
	ol_control_enter(waitable->domain);
	ol_waitlist_leave(waitable->list, &waitable->sleeper);
	ol_control_leave(waitable->domain);
	ol_fd_close(&waitable->fd);
	ol_fd_close(&waitable->sleeper.fd);
}

int ol_waitable_control(struct ol_waitable *waitable, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return ol_fail(FI_EINVAL, "fi_control needs a place for its result");
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = waitable->kind;
	else if (waitable->kind == FI_WAIT_FD)
		*(int *)argument = waitable->fd;
	else
		return ol_fail(FI_ENODATA,
			       "only an object opened with FI_WAIT_FD has a descriptor");
	return 0;
}

uint64_t ol_deadline(int timeout)
{
	return timeout < 0 ? OL_NEVER : ol_now() + (uint64_t)timeout * OL_MS;
}

static int sleep_on_any(struct pollfd *fds, size_t count, uint64_t deadline)
{
	const uint64_t now = ol_now();

	if (now >= deadline)
		return -FI_ETIMEDOUT;
	const struct timespec left = ol_timespec(deadline - now);
	const int result = ppoll(fds, count, deadline == OL_NEVER ? NULL : &left, NULL);

	return result < 0 && errno == EINTR ? -FI_EINTR : 0;
}

int ol_sleep_on(int fd, uint64_t deadline)
{
	return sleep_on_any(&(struct pollfd){fd, POLLIN, 0}, 1, deadline);
}

/* After this call, any new event makes the sleeper's descriptor or the domain's readable. */
static void prepare_to_sleep(struct ol_waitable *waitable, struct ol_sleeper *sleeper)
{
	eventfd_t old;

	eventfd_read(sleeper->fd, &old);
	ol_domain_enter(waitable->domain);
	ol_progress_woke(waitable->list->progress);
	ol_waitlist_join(waitable->list, sleeper);
	ol_progress_hand_over(waitable->list->progress);
	ol_domain_leave(waitable->domain);
}

/* True if a signal handler ran. */
static bool sleep_once(struct ol_waitable *waitable, struct ol_sleeper *sleeper,
		       bool (*ready)(void *argument), void *argument, uint64_t deadline)
{
	struct ol_progress *progress = waitable->list->progress;
	struct pollfd fds[] = {{sleeper->fd, POLLIN, 0},
			       {progress->has_engine ? -1 : progress->epoll_fd, POLLIN, 0}};

	/* Without a descriptor nothing could wake us. */
	if (sleeper->fd < 0)
		deadline = ol_min(deadline, ol_now() + OL_MS);
	prepare_to_sleep(waitable, sleeper);
	const bool interrupted =
		!ready(argument) && sleep_on_any(fds, ol_count_of(fds), deadline) == -FI_EINTR;

	ol_domain_enter(waitable->domain);
	ol_waitlist_leave(waitable->list, sleeper);
	ol_progress_woke(progress);
	ol_domain_leave(waitable->domain);
	return interrupted;
}

int ol_wait_until(struct ol_waitable *waitable, bool (*ready)(void *argument), void *argument,
		  uint64_t deadline)
{
	/* Each call has its own descriptor: two threads on one could take each other's wake-up. */
	struct ol_sleeper sleeper = {.fd = -1};
	uint64_t active_at = ol_now();
	bool done = ready(argument);
	bool interrupted = false;

	ol_list_init(&sleeper.node);
	while (!done && !interrupted) {
		const bool worked = ol_progress_poll(waitable->list->progress);
		const uint64_t now = ol_now();

		done = ready(argument);
		if (done || now >= deadline)
			break;
		if (worked) {
			active_at = now;
		} else if (now > active_at + SPIN_TIME && ol_waitable_sleeps(waitable)) {
			if (sleeper.fd < 0)
				sleeper.fd = open_eventfd();
			interrupted = sleep_once(waitable, &sleeper, ready, argument, deadline);
			active_at = ol_now();
			done = ready(argument);
		}
	}
	ol_fd_close(&sleeper.fd);
	if (done)
		return 0;
	return interrupted ? -FI_EINTR : -FI_ETIMEDOUT;
}

static int try_one(struct ol_waitable *waitable)
{
	if (waitable->fd < 0)
		return ol_fail(FI_EINVAL, "fi_trywait needs objects opened with FI_WAIT_FD");
	if (waitable->has_news(waitable))
		return -FI_EAGAIN;
	prepare_to_sleep(waitable, &waitable->sleeper);
	return waitable->has_news(waitable) ? -FI_EAGAIN : 0;
}

int ol_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int result = 0;

	if (count < 0 || (count && !fids))
		return ol_fail(FI_EINVAL, "fi_trywait needs an array of objects");
	for (int i = 0; i < count && !result; i++) {
		const size_t class = fids[i] ? fids[i]->fclass : FI_CLASS_UNSPEC;

		if (class == FI_CLASS_CQ || class == FI_CLASS_CNTR)
			result = try_one(ol_waitable_of(fids[i]));
		else if (class == FI_CLASS_WAIT)
			result = ol_wait_set_trywait(fids[i]);
		else if (class == FI_CLASS_EQ)
			result = ol_eq_trywait(fids[i]);
		else
			result = ol_fail(FI_EINVAL,
					 "fi_trywait takes only queues, counters and wait sets");
	}
	return result;
}
