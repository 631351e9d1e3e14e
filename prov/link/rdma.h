/* A link's optional RDMA: transfers that need no CPU at the peer, and bypass the stages. */
#ifndef OL_LINK_RDMA_H
#define OL_LINK_RDMA_H

#include "base/list.h"
#include "link/channel.h"

struct ol_link;

/* A registration: memory that the adapter may use. */
struct ol_reg {
	uint64_t iova; /* the adapter's address for its first byte */
	uint32_t local_key;
	uint32_t remote_key;
	bool needs_mw;	/* `remote_key` admits no peer; bind a memory window for each */
	bool exclusive; /* it serves one transfer, and dropping it deregisters the memory */
};

/* A memory window: one peer's access to part of a registration. The channel owns it. */
struct ol_mw {
	uint32_t key;
	bool invalidated; /* by a frame from the peer */
};

/* What a registration allows, besides local reads. */
enum {
	OL_REG_LOCAL_WRITE = 1 << 0,
	OL_REG_REMOTE_READ = 1 << 1,
	OL_REG_REMOTE_WRITE = 1 << 2, /* implies OL_REG_LOCAL_WRITE */
	OL_REG_MW_BIND = 1 << 3,      /* only inside a link: peers get in through memory windows */
	OL_REG_RELAXED = 1 << 4,      /* likewise: PCIe may reorder the adapter's writes to it */
	OL_REG_ON_DEMAND =
		1 << 5, /* likewise: nothing is pinned, and its iova is never used again */
	/* These two are requests to `make_reg`. */
	OL_REG_IF_KEPT = 1 << 6, /* give none unless the cache would keep it */
	OL_REG_OWNED =
		1 << 7, /* for `share_reg`: the caller vouches for the memory until it drops it */
};

enum {
	OL_RDMA_WRITE = 1 << 0,	  /* otherwise it is a read */
	OL_RDMA_VISIBLE = 1 << 1, /* a write completes only when the peer's CPU can see the data */
	OL_RDMA_MORE = 1 << 2,	  /* as OL_FRAME_MORE */
};

struct ol_rdma_req {
	void *local;
	/*
	 * If NULL, the link copies through a buffer of its own; for a write, before `post` returns.
	 */
	const struct ol_reg *reg;
	uint64_t remote_address;
	uint32_t remote_key;
	unsigned flags;
	size_t length; /* from 1 to the link's `rdma_max`, or `staged_max` without `reg` */
	/*
	 * Called at most once, from a later pass; `error` is 0 or a positive FI_E* code. If the
	 * channel fails or stops without this call, the memory is in use until `destroy` returns.
	 */
	void (*done)(struct ol_rdma_req *request, int error);
	struct ol_list node; /* for the link's use */
};

/* "Slow" means what it does in struct ol_link_ops. */
struct ol_rdma_ops {
	/* 0, or -FI_EAGAIN if the send queue is full. */
	int (*post)(struct ol_channel *channel, struct ol_rdma_req *request);
	/* Slow. Lets the peer use RDMA on a channel that was made with OL_CONN_NO_RDMA. */
	int (*permit)(struct ol_channel *channel);

	/* A cached registration, or NULL. It may cost one quick system call. */
	struct ol_reg *(*find_reg)(struct ol_link *link, const void *memory, size_t length,
				   unsigned access);
	/* Slow, and safe beside any other call. NULL if the memory cannot be registered. */
	struct ol_reg *(*make_reg)(struct ol_link *link, const void *memory, size_t length,
				   unsigned access);
	/* Adds a user to a registration made with OL_REG_OWNED, if it serves such a transfer. */
	bool (*share_reg)(struct ol_link *link, struct ol_reg *reg, size_t length, unsigned access);
	/*
	 * Ends peers' access through the registration, whose windows are invalid by then. For an
	 * exclusive one it is slow, and safe beside any other call.
	 */
	void (*drop_reg)(struct ol_link *link, struct ol_reg *reg);

	/*
	 * Lets the peer use this memory from the next frame on, until the window is invalidated or
	 * the channel destroyed. -FI_EAGAIN: try again later.
	 */
	int (*bind_mw)(struct ol_channel *channel, const struct ol_reg *reg, struct iovec memory,
		       unsigned access, struct ol_mw **mw);
	/* As `post`, using only `notice->done`. If that gives no error, the access has ended. */
	int (*invalidate_mw)(struct ol_channel *channel, struct ol_mw *mw,
			     struct ol_rdma_req *notice);
	/* Takes back a window that the peer has invalidated. */
	void (*release_mw)(struct ol_channel *channel, struct ol_mw *mw);
	/* Has the next frame invalidate one of the peer's windows, if it can. */
	void (*invalidate_remote_mw)(struct ol_channel *channel, uint32_t key);
};

#endif
