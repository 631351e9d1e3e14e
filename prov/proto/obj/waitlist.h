/* Those who sleep until a completion queue or a counter changes. */
#ifndef OL_PROTO_OBJ_WAITLIST_H
#define OL_PROTO_OBJ_WAITLIST_H

#include "engine/progress.h"

struct ol_sleeper {
	struct ol_list node;
	int fd; /* an eventfd */
};

struct ol_waitlist {
	struct ol_progress *progress;
	bool occupied; /* under the baton */
	/* Guards the list as well, because any thread may call fi_cq_signal at any time. */
	pthread_mutex_t mutex;
	struct ol_list sleepers;
};

void ol_waitlist_init(struct ol_waitlist *list, struct ol_progress *progress);
void ol_waitlist_destroy(struct ol_waitlist *list);

/* With the baton. A sleeper is woken once, and is then off the list. Both are idempotent. */
void ol_waitlist_join(struct ol_waitlist *list, struct ol_sleeper *sleeper);
void ol_waitlist_leave(struct ol_waitlist *list, struct ol_sleeper *sleeper);
OL_COLD void ol_waitlist_wake(struct ol_waitlist *list);

/* Without the baton: makes the sleepers' descriptors readable, and leaves them on the list. */
void ol_waitlist_signal(struct ol_waitlist *list);

#endif
