/*
 * A link is one way for an endpoint to reach peers: it makes a channel for each, and may carry the
 * handshake and copy between memories. Links add their own pollers and watches to the task.
 * Unless a function says otherwise, its caller holds the baton.
 */
#ifndef OL_LINK_LINK_H
#define OL_LINK_LINK_H

#include "base/system.h"
#include "engine/progress.h"
#include "link/channel.h"
#include "link/name.h"
#include "stats/layout.h"

#define OL_CM_MSG_MAX 384 /* bytes of a handshake message */
#define OL_CONN_FDS 2

struct ol_link;

enum {
	OL_CONN_NO_RDMA = 1 << 0, /* the sender's adapter refuses copies, until `permit` */
};

/* What one end of a channel tells the other in the handshake. */
struct ol_conn_param {
	uint32_t token;	   /* random and not 0; chosen above the link */
	uint8_t bytes[36]; /* the link's own */
	uint32_t flags;	   /* chosen above the link too */
};

/* Descriptors that travel with an offer; only shm has any. Unused ones are -1. */
struct ol_conn_fds {
	int fd[OL_CONN_FDS];
	/*
	 * Leads to the peer, and came with a message of its own. `fd` is sent only through it,
	 * because another user can take a dead process's socket name.
	 */
	int reply;
	pid_t sender; /* of received ones: the process, as this one would name it; else 0 */
	bool foreign; /* it is another user's */
};

#define OL_NO_FDS ((struct ol_conn_fds){.fd = {-1, -1}, .reply = -1})

static inline void ol_conn_fds_close(struct ol_conn_fds *fds)
{
	for (int i = 0; i < OL_CONN_FDS; i++)
		ol_fd_close(&fds->fd[i]);
	ol_fd_close(&fds->reply);
}

/* An endpoint, as its links see it. */
struct ol_link_host {
	struct ol_progress *progress;
	const struct ol_settings *settings;
	struct ol_stats_endpoint *stats;
	bool listens; /* a blocked caller or a trigger may wait for a frame that is not urgent */
	bool closing; /* nothing more will be sent */
	struct ol_name name; /* links fill in their parts as they open, udp first */
	/* A handshake message came, unchecked. `fds` may be NULL; if not, the callee owns them. */
	void (*cm_msg_arrived)(struct ol_link_host *host, struct ol_link *link, const void *message,
			       size_t length, const struct ol_conn_fds *fds);
};

/* Memory that a link may copy to and from. */
struct ol_reg {
	uint32_t local_key;
	uint32_t remote_key;
	bool needs_mw;	/* `remote_key` lets no peer in */
	bool exclusive; /* it serves one transfer, and dropping it deregisters the memory */
};

/* One peer's access to pinned memory. It belongs to the channel. */
struct ol_mw {
	uint32_t key;
};

/* What a pin lets peers do; this side may always read it. */
enum {
	OL_REG_LOCAL_WRITE = 1 << 0,
	OL_REG_REMOTE_READ = 1 << 1,
	OL_REG_REMOTE_WRITE = 1 << 2, /* implies OL_REG_LOCAL_WRITE */
	OL_REG_MW_BIND = 1 << 3,      /* within a link: only what a grant allows */
};

enum {
	OL_RDMA_WRITE = 1 << 0,	  /* to the peer; otherwise from it */
	OL_RDMA_VISIBLE = 1 << 1, /* a write is done only when the peer's CPU can see it */
	OL_RDMA_MORE = 1 << 2,	  /* as OL_FRAME_MORE */
};

/* A copy between this memory and a peer's that needs no CPU there. It bypasses stages. */
struct ol_rdma_req {
	void *local;
	/*
	 * NULL: the link stages the data, at most `staged_max` bytes; a write's, before
	 * it returns.
	 */
	const struct ol_reg *reg;
	uint64_t remote_address;
	uint32_t remote_key;
	unsigned flags;
	size_t length; /* from 1 to `rdma_max` */
	/*
	 * Called at most once, from a later pass; `error` is 0 or a positive FI_E* code. If the
	 * channel fails or stops without this call, the memory is in use until `destroy` returns.
	 */
	void (*done)(struct ol_rdma_req *rdma, int error);
	struct ol_list node; /* the link's */
};

#define OL_PIECES_MAX 1000000

/* Of a piece of a buffer that a peer was invited to write. */
enum ol_piece_state {
	OL_PIECE_OURS,	  /* the peer will write neither it nor a later one */
	OL_PIECE_CLAIMED, /* ask again */
	OL_PIECE_WRITTEN, /* and so are all before it */
};

/* Entries marked "slow" are called outside the baton, but one at a time for a domain. */
struct ol_link_ops {
	/* All its channels are destroyed by then. */
	void (*close)(struct ol_link *link);

	/*
	 * Optional. Sends a handshake message, which may be lost. -FI_EAGAIN: not now.
	 * -FI_ECONNREFUSED: nobody has that name here. Other codes: this link cannot reach it.
	 * With `fds`, even empty ones, the receiver gets a `reply` descriptor.
	 */
	int (*send_cm_msg)(struct ol_link *link, const struct ol_name *to, const void *message,
			   size_t length, const struct ol_conn_fds *fds);

	/* Whether a new channel to this peer could be made now. */
	bool (*reaches)(const struct ol_link *link, const struct ol_name *peer);

	/*
	 * A channel's life: create, join, start, then stop and destroy. `stop` and `destroy` may
	 * follow any step, and each runs in a chore or a closing call.
	 */
	/* Slow. Fills in the offer, whose token and flags are set. The channel keeps the
	 * descriptors. */
	int (*create)(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		      struct ol_conn_fds *fds, struct ol_channel **channel);
	/* Slow. Checks the peer's offer and connects to it; sets the frame sizes. Borrows `fds`. */
	int (*join)(struct ol_channel *channel, const struct ol_conn_param *param,
		    const struct ol_conn_fds *fds);
	/* From here on frames are delivered. Nothing is sent until the peer has started too. */
	int (*start)(struct ol_channel *channel);
	/* Optional: a frame has come from the peer, so the offer's descriptors may go. */
	void (*confirmed)(struct ol_channel *channel);
	/* Delivers what has already arrived, then makes no further call upwards. */
	void (*stop)(struct ol_channel *channel);
	/* Slow, except when an endpoint closes. Afterwards no copy touches memory. */
	void (*destroy)(struct ol_channel *channel);

	/* Optional: whether the peer's process lives, for a link that can tell without its help. */
	bool (*alive)(struct ol_channel *channel);

	/*
	 * Optional, and slow: reads the peer's memory at once, without a pin. -FI_EACCES means that
	 * it will never work with this peer, and -FI_EFAULT that it cannot reach all these bytes.
	 */
	int (*cma_read)(struct ol_channel *channel, void *local, uint64_t remote, size_t length);

	/*
	 * With `cma_read`, these four let the peer write the front of a buffer while this side
	 * reads the back. The first opens `pieces` of it to the peer, and returns a ticket, or 0.
	 */
	uint32_t (*split_open)(struct ol_channel *channel, void *local, uint32_t pieces);
	enum ol_piece_state (*split_claim)(struct ol_channel *channel, uint32_t ticket,
					   uint32_t piece);
	/* True once nothing can be written, as after `stop`. False: a piece is under way; ask
	 * again. */
	bool (*split_close)(struct ol_channel *channel, uint32_t ticket);
	/* Slow. Writes the next piece for a peer's ticket. False if it is not wanted, or failed. */
	bool (*cma_write)(struct ol_channel *channel, uint32_t ticket, uint32_t piece,
			  uint64_t offset, const void *local, size_t length);

	/* Optional, all or none. 0, or -FI_EAGAIN if there is no room now. */
	int (*rdma)(struct ol_channel *channel, struct ol_rdma_req *rdma);
	/* Slow. Lifts OL_CONN_NO_RDMA. */
	int (*permit)(struct ol_channel *channel);
	/* A pin that exists already, or NULL. It may cost one quick system call. */
	struct ol_reg *(*find_reg)(struct ol_link *link, const void *memory, size_t length,
				   unsigned access);
	/* Slow, and safe beside any other call. NULL if the memory cannot be pinned. */
	struct ol_reg *(*make_reg)(struct ol_link *link, const void *memory, size_t length,
				   unsigned access);
	/*
	 * Ends what the pin let peers do. Its grants have ended already. For an exclusive pin it is
	 * slow, and safe beside any other call.
	 */
	void (*drop_reg)(struct ol_link *link, struct ol_reg *reg);

	/*
	 * For a pin that needs it: lets the peer use this memory from the next frame on, until the
	 * grant is revoked or the channel destroyed. -FI_EAGAIN if there is no room now.
	 */
	int (*mw)(struct ol_channel *channel, const struct ol_reg *reg, struct iovec memory,
		  unsigned access, struct ol_mw **mw);
	/* As `rdma`, using only `notice->done`. If that gives no error, the access has ended. */
	int (*invalidate_mw)(struct ol_channel *channel, struct ol_mw *mw,
			     struct ol_rdma_req *notice);
};

struct ol_link {
	const struct ol_link_ops *ops;
	struct ol_link_host *host;
	enum ol_link_kind kind;
	size_t rdma_max;
	size_t staged_max;
};

#endif
