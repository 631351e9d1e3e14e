/*
 * A peer: another endpoint, with this side's operations, send queue and flow control towards it. It
 * exists once either has sent to the other, and outlives its connections.
 */
#ifndef OL_PROTO_CORE_PEER_H
#define OL_PROTO_CORE_PEER_H

#include "proto/core/conn.h"
#include "proto/core/session.h"

/*
 * Messages of up to 64 B are always eager: an RTS would take as much room in the unexpected queue.
 */
#define OL_ALWAYS_EAGER_MAX 64

/* What waits to be sent; see sendq.h. Only requests are ordered, fenced or flow controlled. */
struct ol_sendq {
	struct ol_list requests;
	struct ol_list replies;
	struct ol_list streams;
	struct ol_list node; /* in the endpoint's pending peers */
	uint32_t queued_requests;
	uint32_t open_requests; /* begun and not yet finished */
	uint32_t last_write;	/* the id of the latest write */
	uint16_t barriers;	/* open requests that later ones wait for */
	bool stalled;		/* the channel has no room */
};

/* Rendezvous receives that may read the peer's memory by CMA. rndv/cma_recv.c has the rest. */
struct ol_cma_queue {
	struct ol_list ops;
	int (*poll)(struct ol_peer *peer); /* the send queue calls it on each pass */
};

/* The limits that the peer has set on this side's messages; see flow.h. */
struct ol_tx_flow {
	uint32_t serial;	   /* of its latest OL_FLOW */
	uint32_t spent;		   /* bytes of the eager credit */
	uint32_t spent_when_asked; /* 0 unless a renewal has been asked for */
	uint8_t level;
	uint8_t credit_log; /* the eager credit is 2^this bytes; 0: unlimited */
};

/* The limits that this side has set on the peer's. */
struct ol_rx_flow {
	uint32_t told_serial;
	uint8_t told_level;
	uint8_t told_log;    /* of the eager credit that it was last given */
	uint8_t granted_log; /* of the one that it may still be using */
};

enum ol_delivery_state {
	OL_DELIVERY_COMPLETE,	 /* no message is known or suspected to be lost */
	OL_DELIVERY_UNCONFIRMED, /* a new handshake is to bring the peer's count */
	OL_DELIVERY_LOST,
};

/* What is left of the last session that was established; see delivery.h. */
struct ol_delivery {
	uint32_t incarnation; /* the lower half of the peer's */
	uint32_t connection;  /* the same number at both ends; 0: there was none */
	uint32_t sent;	      /* messages */
	uint32_t received;
	uint8_t state;
	bool acknowledged; /* until the teardown, `sent` is the peer's count for this connection */
};

/*
 * Since its last CM message, IP ports that should be the peer's have been closed; see cm/death.h.
 */
struct ol_refusals {
	uint32_t first_ms;
	uint32_t last_ms;
	uint8_t kinds; /* a bit for each link */
};

/* How one of this side's lanes is doing; rndv/stripe.c and cm/lanes.c keep it. */
struct ol_lane_load {
	uint64_t bytes; /* of the pieces in flight */
	uint64_t pace;	/* nanoseconds for a MiB; 0: unknown */
	uint64_t since; /* when the oldest of those pieces began to move */
	uint64_t opened_at;
	uint8_t tries; /* to open it, since it last stayed open for long */
};

#define OL_LANES (2 * OL_RAILS_MAX)

/*
 * A lane is a further connection to a peer, on which its owner fetches pieces of long transfers. It
 * is a struct ol_peer too, so that it has operations and a send queue of its own.
 */
struct ol_lanes {
	struct ol_peer *all[OL_LANES]; /* this side's by rail, and then the peer's */
	struct ol_lane_load load[OL_RAILS_MAX];
	struct ol_list ops; /* that have pieces left to give out */
};

struct ol_peer {
	/* A message shorter than this may bypass the send queue; 0 while anything is in its way. */
	size_t short_limit;
	struct ol_proto_ep *ep;
	struct ol_rx *rx; /* receive context 0, or that of its connected endpoint; may be NULL */
	struct ol_entry entry; /* the key is the peer's id; see ol_peer_id */
	struct ol_conn conn;   /* embedded, so that the short path needs no further load */

	struct ol_list ops; /* all of them, oldest first */
	struct ol_sendq sendq;
	struct ol_cma_queue *cma; /* from malloc; NULL until it is needed */
	struct ol_tx_flow tx_flow;
	struct ol_rx_flow rx_flow;

	struct ol_session session;
	struct ol_recovery *recovery; /* these four are from malloc, and NULL until needed */
	struct ol_rails *rails;
	struct ol_lanes *lanes;
	struct ol_rkeys *rkeys;
	struct ol_peer *parent; /* of a lane */
	struct ol_delivery delivery;
	struct ol_refusals refusals;
	uint64_t failed_after; /* the serial number of the last operation before a failure */
	fi_addr_t address;     /* FI_ADDR_NOTAVAIL until an address has been resolved to it */
	struct ol_name name;
	uint32_t fragmented; /* the id of the operation that its OL_MESSAGE_NEXT frames go to */
	bool closing;	     /* this side is ending the session on purpose */
	bool gone;	     /* its process or endpoint has ended */
	bool said_goodbye;
	uint8_t lane; /* a lane's index in its parent's lanes */
};

#define ol_for_each_peer(peer, ep) ol_table_for_each(struct ol_peer, peer, &(ep)->peers)

static inline struct ol_proto_ep *ol_conn_ep(const struct ol_conn *conn)
{
	return conn->peer->ep;
}

static inline bool ol_peer_is_closing(const struct ol_peer *peer)
{
	return peer->closing || peer->ep->closing;
}

/* Whether a broken connection would be replaced, with no operation lost. */
static inline bool ol_peer_resumes(const struct ol_peer *peer)
{
	return peer->session.established && peer->session.replays &&
	       peer->conn.state != OL_CONN_FAILING;
}

/* Whether it is this very endpoint, over a local link. */
static inline bool ol_peer_is_self(const struct ol_peer *peer)
{
	return peer->name.incarnation == peer->ep->host.name.incarnation &&
	       peer->conn.state == OL_CONN_READY && peer->conn.link->attr.local;
}

/* The peer itself, or a lane's parent. */
static inline const struct ol_peer *ol_peer_root(const struct ol_peer *peer)
{
	return peer->parent ? peer->parent : peer;
}

#define ol_for_each_lane(lane, peer)                                                               \
	for (struct ol_peer **lane##_at = (peer)->lanes ? (peer)->lanes->all : NULL, *(lane);      \
	     lane##_at && lane##_at < (peer)->lanes->all + OL_LANES; lane##_at++)                  \
		if (((lane) = *lane##_at))

/* As of its latest CM message. */
const struct ol_rails *ol_peer_rails(const struct ol_peer *peer);

/* Takes its name and its rails from a CM message. Without memory, only the first rails are used. */
void ol_peer_learn(struct ol_peer *peer, const struct ol_cm_msg *msg);

/* Finds or makes the lane with this index. NULL without memory. */
struct ol_peer *ol_peer_lane(struct ol_peer *peer, unsigned index);

/* The pairs that one of this side's lanes may take: its own rail, and a remote one that is free. */
ol_pairs ol_lane_pairs(const struct ol_peer *lane);

/* Finds or makes its `recovery`. NULL without memory. */
struct ol_recovery *ol_peer_recovery(struct ol_peer *peer);

/* Forgets the session, with its frames, its recovery and its lanes, which must be idle. */
void ol_peer_end_session(struct ol_peer *peer);

/* The name's incarnation or, where peers are known by socket address, a hash of that address. */
uint64_t ol_peer_id(const struct ol_proto_ep *ep, const struct ol_name *name);

struct ol_peer *ol_peer_find(const struct ol_proto_ep *ep, uint64_t id);

/* Finds or makes a peer. `incoming`: it is connecting to this side. NULL without memory. */
struct ol_peer *ol_peer_get(struct ol_proto_ep *ep, const struct ol_name *name, bool incoming);

int ol_peer_resolve(struct ol_proto_ep *ep, fi_addr_t address, struct ol_peer **peer);

OL_INLINE struct ol_peer *ol_peer_cached(const struct ol_proto_ep *ep, fi_addr_t address)
{
	return ol_likely(address < ep->address_count) ? ep->by_address[address] : NULL;
}

static inline bool ol_peer_has_cma_ops(const struct ol_peer *peer)
{
	return peer->cma && !ol_list_empty(&peer->cma->ops);
}

/* Its connection must be idle. */
void ol_peer_free(struct ol_peer *peer);

/* Frees the peer if its connection is idle and no address refers to it. */
void ol_peer_release(struct ol_peer *peer);

#endif
