/*
 * A peer's access to a transfer's buffer must end with the transfer, but the buffer's registration
 * is kept. So the registration has no remote key, and the peer gets that of a memory window, which
 * work requests open and shut. Windows are of type 2, which only their own queue pair can use.
 */
#ifndef OL_LINK_VERBS_MW_H
#define OL_LINK_VERBS_MW_H

#include "link/verbs/tx.h"

/* mlx5 binds no more than this. */
#define OL_GRANT_MAX (2048 * OL_MIB)

/* One queue pair's windows. All zeros at first. */
struct ol_grants {
	struct ol_window *all;
	struct ol_window *shut;
};

/* Makes an endpoint's windows in a chore, one at a time: each is a command to the adapter. */
struct ol_window_maker {
	struct ol_task *task;
	struct ibv_pd *pd;
	struct ol_chore chore;
	struct ol_window *made; /* for the next queue pair that needs one */
	bool failed;
};

void ol_window_maker_open(struct ol_window_maker *maker, struct ol_task *task, struct ibv_pd *pd);
void ol_window_maker_close(struct ol_window_maker *maker);

/* The rdma-core release that a file name such as libibverbs.so.1.14.44.0 gives; 0 if none. */
unsigned ol_verbs_release_of(const char *path);

/* That of the loaded library. */
unsigned ol_verbs_release(void);

bool ol_grants_work(const struct ibv_device_attr *device, unsigned release);

/* As grant and revoke of a link. */
int ol_grants_open(struct ol_grants *grants, struct ol_window_maker *maker, struct ol_queue *queue,
		   const struct ol_pin *pin, struct iovec memory, unsigned access,
		   struct ol_grant **grant);
int ol_grants_shut(struct ol_grants *grants, struct ol_queue *queue, struct ol_grant *grant,
		   struct ol_copy *notice);

/* Slow. Ends all access. Call it before the queue pair is destroyed, which open windows hold. */
void ol_grants_destroy(struct ol_grants *grants);

#endif
