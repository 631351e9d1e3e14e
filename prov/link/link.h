/*
 * A link is one way for an endpoint to reach peers, on one rail. It makes a channel for each, and
 * may also carry CM messages and offer RDMA or CMA. It adds its own pollers and descriptors to the
 * domain. Unless a function says otherwise, its caller holds the baton.
 */
#ifndef OL_LINK_LINK_H
#define OL_LINK_LINK_H

#include "base/system.h"
#include "engine/progress.h"
#include "link/channel.h"
#include "link/cma.h"
#include "link/rail.h"
#include "link/rdma.h"
#include "stats/layout.h"

#define OL_CM_MSG_MAX 512 /* bytes of a handshake message */
#define OL_CONN_FDS 2
#define OL_FRAGMENTS_MAX (64 * OL_KIB) /* no link has a greater `fragments_max` */

struct ol_link;

enum {
	OL_CONN_NO_RDMA = 1 << 0, /* the sender's adapter refuses RDMA, until `permit` */
	OL_CONN_REPLACEABLE =
		1 << 1, /* another channel can carry on, so this one may give up early */
};

/* Connection parameters: what one end of a channel tells the other in the handshake. */
struct ol_conn_param {
	uint32_t token;	   /* random and not 0; chosen above the link */
	uint8_t bytes[36]; /* the link's own */
	uint32_t flags;	   /* chosen above the link too */
};

/* Descriptors that travel with them; only shm has any. Unused ones are -1. */
struct ol_conn_fds {
	int fd[OL_CONN_FDS];
	/*
	 * A socket that leads to the peer, and came with one of its messages. `fd` is sent only
	 * through it, because another user can take a dead process's socket name.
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
	bool listens;	/* a blocked caller or a trigger may wait for a frame that is not urgent */
	bool closing;	/* nothing more will be sent */
	bool datagram;	/* an FI_EP_DGRAM endpoint, whose frames are never segmented */
	bool connected; /* it serves FI_EP_MSG */
	struct ol_name name; /* links fill in their parts as they open, udp first */
	struct ol_rails rails;
	/*
	 * Optional: the rail of this link, which carries CM messages, has gone down, come up or got
	 * another address. `cause` is NULL if its channels may still work.
	 */
	void (*rail_changed)(struct ol_link_host *host, struct ol_link *link, const char *cause);
	/* A handshake message came, unchecked. `fds` may be NULL; if not, the callee owns them. */
	void (*cm_msg_arrived)(struct ol_link_host *host, struct ol_link *link, const void *message,
			       size_t length, const struct ol_conn_fds *fds);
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

	/* Optional: false if a CM message to this name is sure not to arrive over this rail. */
	bool (*leads_to)(const struct ol_link *link, const struct ol_name *to);

	/* Whether a new channel to this peer could be made now. */
	bool (*reaches)(const struct ol_link *link, const struct ol_name *peer);
	/* Optional: the peer answers over another link, but a channel of this one stayed silent. */
	void (*unreachable)(struct ol_link *link, const struct ol_name *peer);

	/*
	 * A channel's life: create, join, start, then stop and destroy. `stop` and `destroy` may
	 * follow any step, and each runs in a work item or a closing call.
	 */
	/* Slow. Fills in the link's part of `param`. The channel keeps the descriptors. */
	int (*create)(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		      struct ol_conn_fds *fds, struct ol_channel **channel);
	/*
	 * Slow. Checks the peer's parameters and connects to it; sets the frame sizes. Borrows
	 * `fds`.
	 */
	int (*join)(struct ol_channel *channel, const struct ol_conn_param *param,
		    const struct ol_conn_fds *fds);
	/* From here on frames are delivered. Nothing is sent until the peer has started too. */
	int (*start)(struct ol_channel *channel);
	/*
	 * Optional: a frame has come from the peer, so the handshake's descriptors may be closed.
	 */
	void (*confirmed)(struct ol_channel *channel);
	/* Delivers what has already arrived, then makes no further call upwards. */
	void (*stop)(struct ol_channel *channel);
	/* Slow, except when an endpoint closes. Afterwards no RDMA or CMA touches memory. */
	void (*destroy)(struct ol_channel *channel);

	/* Optional: whether the peer's process lives, for a link that can tell without its help. */
	bool (*alive)(struct ol_channel *channel);
	/*
	 * Optional, and needs no channel: whether the peer's kernel answers for its process. The
	 * first call only asks, and it must be called again within seconds.
	 */
	bool (*host_answers)(struct ol_link *link, const struct ol_name *peer);
	/*
	 * Optional: one round of a search for the longest frame that the path takes. True once it
	 * has found that to be less than `frame_best`, and a new channel would keep to it.
	 */
	bool (*probe_mtu)(struct ol_channel *channel, bool anew);
};

/* What the protocols need to know about a link. They never ask which link it is. */
struct ol_link_attr {
	/*
	 * Both ends are on this host. A committed frame no longer depends on its sender, and
	 * `alive` tells whether the peer's process lives.
	 */
	bool local;
	/* It finds a peer by the name's IP address, which another process can take over. */
	bool by_ip;
	bool detects_death; /* a kernel or adapter answers for the peer, so silence means nothing */
	bool needs_poll_for_room; /* a full channel has room again only after the link is polled */
	bool destroys_with_baton; /* its `destroy` is not slow, and touches what channels share */
	uint8_t cm_kind;	  /* the link that carries its handshakes */
	uint8_t window_log;	  /* at most 2^this bytes are in flight to a peer */
	uint32_t fragments_max;	  /* the longest eager message of several frames; 0: none */
	uint32_t data_batch;	  /* bytes of a rendezvous to send in one pass */
};

struct ol_link {
	const struct ol_link_ops *ops;
	const struct ol_rdma_ops *rdma; /* NULL if it has none */
	const struct ol_cma_ops *cma;	/* likewise */
	struct ol_link_host *host;
	struct ol_link *cm_link; /* the one that carries CM messages on the same rail */
	enum ol_link_kind kind;
	uint8_t rail;
	bool serves_regions; /* its device is the one with which regions are registered */
	struct ol_link_attr attr;
	size_t rdma_max;	  /* bytes in one request */
	size_t staged_max;	  /* bytes in a request with no registration */
	bool remote_invalidation; /* a peer's frame may invalidate this side's memory windows */
};

/* Not for a local link. */
static inline enum ol_rail_family ol_link_family(const struct ol_link *link)
{
	return link->attr.by_ip ? OL_RAIL_IP : OL_RAIL_FABRIC;
}

/* Where a rail's name and counters are published. */
static inline struct ol_stats_rail *ol_host_rail_stats(const struct ol_link_host *host,
						       enum ol_rail_family family, unsigned rail)
{
	return &host->stats->rails[family * OL_RAILS_MAX + rail];
}

_Static_assert(OL_STATS_RAILS == OL_RAIL_FAMILIES * OL_RAILS_MAX, "each rail has its counters");

#endif
