/*
 * A peer's access to a transfer's buffer must end with the transfer, but the buffer's registration
 * is kept. So the registration has no remote key, and the peer gets that of a memory window, which
 * work requests open and shut. Windows are of type 2, which only their own queue pair can use.
 */
#ifndef OL_LINK_VERBS_MW_H
#define OL_LINK_VERBS_MW_H

#include "link/verbs/tx.h"

/* mlx5 binds no more than this. */
#define OL_MW_MAX (2048 * OL_MIB)

/* One queue pair's windows. */
struct ol_mw_pool {
	struct ol_mw_entry *all;
	struct ol_mw_entry *shut;
	struct ol_list open; /* oldest first */
};

/* Makes an endpoint's windows in a work item, one at a time: each is a command to the adapter. */
struct ol_mw_maker {
	struct ol_progress *progress;
	struct ibv_pd *pd;
	struct ol_work_item work_item;
	struct ol_mw_entry *made; /* for the next queue pair that needs one */
	bool failed;
};

void ol_mw_maker_open(struct ol_mw_maker *maker, struct ol_progress *progress, struct ibv_pd *pd);
void ol_mw_maker_close(struct ol_mw_maker *maker);

/* The rdma-core release that a file name such as libibverbs.so.1.14.44.0 gives; 0 if none. */
unsigned ol_verbs_release_of(const char *path);

/* That of the loaded library. */
unsigned ol_verbs_release(void);

bool ol_is_mellanox(const struct ibv_device_attr *device);

/* Whether windows are worth a self-test, if a driver of that release posts the requests. */
bool ol_mw_is_offered(const struct ibv_device_attr *device, unsigned release);

void ol_mw_pool_init(struct ol_mw_pool *mws);

/* As bind_mw, invalidate_mw and release_mw of a link. */
int ol_mw_bind(struct ol_mw_pool *mws, struct ol_mw_maker *maker, struct ol_sq *sq,
	       const struct ol_reg *reg, struct iovec memory, unsigned access, struct ol_mw **mw);
int ol_mw_invalidate(struct ol_mw_pool *mws, struct ol_sq *sq, struct ol_mw *mw,
		     struct ol_rdma_req *notice);
void ol_mw_release(struct ol_mw_pool *mws, struct ol_mw *mw);

/* A message from the peer has invalidated the window with this key. */
void ol_mw_note_invalidated(struct ol_mw_pool *mws, uint32_t key);

/* Slow. Ends all access. Call it before the queue pair is destroyed, which open windows hold. */
void ol_mw_pool_destroy(struct ol_mw_pool *mws);

#endif
