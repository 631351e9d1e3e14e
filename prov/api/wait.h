/* Blocking waits and wait descriptors, for completion queues and counters. */
#ifndef OL_API_WAIT_H
#define OL_API_WAIT_H

#include "api/domain.h"
#include "api/wait_set.h"
#include "proto/obj/waitlist.h"

struct ol_waitable {
	struct ol_domain *domain;
	struct ol_waitlist *list;
	enum fi_wait_obj kind;
	/* Whether there is news that the application has not seen. Without the baton. */
	bool (*has_news)(struct ol_waitable *waitable);
	/* For FI_WAIT_FD. Without an engine, `fd` also shows that there is progress to make. */
	struct ol_sleeper sleeper;
	int fd;
	struct ol_wait_member member;
};

int ol_waitable_open(struct ol_waitable *waitable, struct ol_domain *domain,
		     struct ol_waitlist *list, enum fi_wait_obj kind,
		     bool (*has_news)(struct ol_waitable *waitable));
/* Does nothing unless it was opened with FI_WAIT_SET. Call it when `fid` is ready for use. */
int ol_waitable_join(struct ol_waitable *waitable, struct fid *fid, struct fid_wait *set);
void ol_waitable_close(struct ol_waitable *waitable);

/* NULL unless `fid` is a completion queue or a counter. */
struct ol_waitable *ol_waitable_of(struct fid *fid);

int ol_refuse_wait_object(enum fi_wait_obj kind);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int ol_waitable_control(struct ol_waitable *waitable, int command, void *argument);

/* Whether a thread may sleep on it, so that any frame must be able to wake this process. */
static inline bool ol_waitable_sleeps(const struct ol_waitable *waitable)
{
	return waitable->kind != FI_WAIT_NONE && waitable->kind != FI_WAIT_YIELD;
}

/* From a timeout in milliseconds; a negative one never ends. */
uint64_t ol_deadline(int timeout);

/*
 * Sleeps until `fd` may be readable. -FI_ETIMEDOUT, without sleeping, if the deadline has passed;
 * -FI_EINTR if a signal handler ran.
 */
int ol_sleep_on(int fd, uint64_t deadline);

/* Makes progress, and sleeps when there is none, until `ready`. Fails like ol_sleep_on. */
int ol_wait_until(struct ol_waitable *waitable, bool (*ready)(void *argument), void *argument,
		  uint64_t deadline);

int ol_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

#endif
