/* A pool of registered frame buffers, which starts small and grows by slabs in a work item. */
#ifndef OL_LINK_VERBS_BUFPOOL_H
#define OL_LINK_VERBS_BUFPOOL_H

#include <infiniband/verbs.h>

#include "link/link.h"

#define OL_BUFFER_SIZE (8 * OL_KIB + 256)

struct ol_bufpool {
	struct ol_link_host *host;
	struct ibv_pd *pd;
	unsigned access; /* besides OL_REG_LOCAL_WRITE */
	size_t record_size;
	/* Takes a new buffer, with a zeroed record that lasts as long. Runs with the baton. */
	void (*add)(struct ol_bufpool *bufpool, void *record, char *buffer, uint32_t key);

	struct ol_slab *slabs;
	unsigned count;
	unsigned floor; /* its owner may raise it */
	unsigned ceiling;
	uint64_t retry_at; /* after a failure to grow */
	struct ol_work_item grow;
};

/* The first five fields are set. Returns 0 or an errno value; close it in either case. */
int ol_bufpool_open(struct ol_bufpool *bufpool, unsigned count);
void ol_bufpool_close(struct ol_bufpool *bufpool);

/*
 * Asks for up to twice as many buffers, or for `floor` if that is more; but no more than `ceiling`.
 */
void ol_bufpool_grow(struct ol_bufpool *bufpool, unsigned ceiling);

#endif
