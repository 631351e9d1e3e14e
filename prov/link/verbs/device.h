/*
 * The RDMA device of one of a domain's rails. Its endpoints share one baton, which guards its
 * descriptors.
 */
#ifndef OL_LINK_VERBS_DEVICE_H
#define OL_LINK_VERBS_DEVICE_H

#include "link/verbs/path.h"
#include "link/verbs/self_test.h"
#include "link/verbs/verbs.h"

struct ol_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ol_hca_port port;
	struct ibv_device_attr limits;
	struct ol_mlx5 *mlx5; /* NULL: the generic path */
	enum ol_window_support windows;
	enum {
		OL_PAGING_UNTRIED,
		OL_PAGING_WORKS,
		OL_PAGING_UNUSED
	} paging;	     /* on demand */
	unsigned relaxed;    /* OL_REG_RELAXED, or 0 */
	bool lacks_last_wqe; /* it does not tell when a failed queue pair has taken its last receive
			      */
	bool failed;
	bool down; /* its port is */
	bool reopened;
	uint8_t rail;

	struct ol_progress *progress;
	struct ol_fd_handler events;
	struct ol_fd_handler unmaps; /* the cache's descriptor, or -1 */
	struct ol_work_item purge;
	struct ol_work_item refresh;
	/* After a fatal error the device's descriptors stay readable, so they are not watched. */
	struct ol_work_item abandon;
	struct ol_list ifaces;
};

/* Makes a descriptor of libibverbs non-blocking and adopts it. */
void ol_device_adopt(int fd);

/* The device's events are served while it has an iface. `node` is the iface's. */
int ol_device_attach(struct ol_device *device, struct ol_progress *progress, struct ol_list *node);
void ol_device_detach(struct ol_device *device, struct ol_list *node);

/* Serves the asynchronous events that have come. */
void ol_device_read_events(struct ol_device *device);

#endif
