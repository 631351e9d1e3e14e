/* What a port knows of another endpoint. It exists only once one has sent to the other. */
#ifndef OL_PROTO_CORE_PEER_H
#define OL_PROTO_CORE_PEER_H

#include "proto/core/ep.h"
#include "proto/rndv/cma_select.h"

enum ol_conn_state {
	OL_CONN_IDLE,
	OL_CONN_QUEUED,	      /* for its turn to dial */
	OL_CONN_HELLO_SENT,   /* sent HELLO */
	OL_CONN_CONFIRM_SENT, /* made its half of a channel, and sent CONFIRM */
	OL_CONN_ACCEPT_SENT,  /* has both halves, and sent ACCEPT */
	OL_CONN_PROBING,      /* both have joined; sent a first frame */
	OL_CONN_READY,
	OL_CONN_FAILING, /* its teardown is queued or running */
};

/* Transfers from a same-node peer that may read its memory themselves. */
struct ol_cma_queue {
	struct ol_list ops;
	bool data_came; /* since they were last looked at */
	struct ol_cma_select select;
	uint64_t quiet_since;
	uint64_t first_since;
};

enum ol_delivery_state {
	OL_DELIVERY_COMPLETE,	 /* no message is known or suspected to be lost */
	OL_DELIVERY_UNCONFIRMED, /* a new handshake is to bring the peer's count */
	OL_DELIVERY_LOST,
};

/* What is left of the last connection that was established; see delivery.h. */
struct ol_delivery {
	uint32_t incarnation; /* the lower half of the peer's */
	uint32_t connection;  /* the same number at both ends; 0: there was none */
	uint32_t sent;	      /* messages */
	uint32_t received;
	uint8_t state;
	bool acknowledged; /* until the teardown, `sent` is the peer's count for this connection */
};

/* See trust.h. */
enum {
	OL_TRUSTED = 1 << 0,
	OL_TRUSTED_ON_SHORT_PATH = 1 << 1, /* which a datagram endpoint never takes */
	OL_TRUSTED_BY_ADAPTER = 1 << 2,
};

struct ol_peer {
	struct ol_channel *channel; /* the top of the pipe */
	/* A message shorter than this may bypass the outbox; 0 while anything stands in its way. */
	size_t short_limit;
	struct ol_stats_peer *stats;
	struct ol_proto_ep *ep;
	struct ol_entry entry; /* its key is its id: the incarnation, or the socket form's */
	uint8_t state;
	bool heard; /* since the last sweep */
	bool native_keys;
	bool unreadable;     /* the link's read_now is denied */
	bool gone;	     /* for good: its incarnation has ended */
	uint8_t flow_level;  /* that it has put on us */
	uint8_t told_level;  /* that we have put on it */
	uint8_t credit_log;  /* of the bytes that it lets us have on their way; 0: any */
	uint8_t told_log;    /* likewise, of those that we let it have */
	uint8_t granted_log; /* more than that until it has heard so */
	uint16_t eager_max;
	uint32_t token;
	uint32_t remote_token; /* outlasts the connection, to date cookies */
	uint32_t flow_serial;
	uint32_t told_serial;
	uint32_t spent;		   /* of the allowance */
	uint32_t spent_when_asked; /* 0 unless more has been asked for */
	struct ol_link *link;
	struct ol_channel *bottom;

	struct ol_list ops; /* all of them, oldest first */
	/* The outbox. Only requests are ordered, fenced or throttled. */
	struct ol_list requests;
	struct ol_list replies;
	struct ol_list streams;
	struct ol_cma_queue *cma; /* NULL until it has had one */
	struct ol_list pending_node;
	uint32_t queued_requests;
	uint32_t open_requests; /* begun and not yet finished */
	uint32_t barriers;	/* open requests that later ones wait for */
	bool said_goodbye;
	bool stalled;
	bool pinged; /* this and the next count from when it was last heard */
	uint8_t silent_ticks;
	bool discards; /* one of its frames was dropped, so no later one is delivered */
	uint8_t trust;
	uint16_t oldest_packet; /* that was unacknowledged at the last sweep */
	struct ol_delivery delivery;

	struct ol_list watch_node; /* in the port's watched peers, or its waiting dials */
	uint64_t heard_at;
	struct ol_handshake *handshake;
	struct ol_work_item teardown;
	int error;
	struct ol_err_data *cause;
	uint64_t failed_after; /* the serial number of the last operation before that */
	fi_addr_t address;
	struct ol_name name;
};

#define ol_for_each_peer(peer, ep) ol_table_for_each(struct ol_peer, peer, &(ep)->peers)

/* The id under which this port knows the owner of a name. */
uint64_t ol_peer_id(const struct ol_proto_ep *ep, const struct ol_name *name);

struct ol_peer *ol_peer_find(const struct ol_proto_ep *ep, uint64_t id);

/* Finds or makes one; `calls` if it is the one that makes contact. NULL without memory. */
struct ol_peer *ol_peer_get(struct ol_proto_ep *ep, const struct ol_name *name, bool calls);

int ol_peer_resolve(struct ol_proto_ep *ep, fi_addr_t address, struct ol_peer **peer);

OL_INLINE struct ol_peer *ol_peer_cached(const struct ol_proto_ep *ep, fi_addr_t address)
{
	return ol_likely(address < ep->address_count) ? ep->by_address[address] : NULL;
}

static inline bool ol_peer_has_cma_ops(const struct ol_peer *peer)
{
	return peer->cma && !ol_list_empty(&peer->cma->ops);
}

/* Takes an idle peer off its port. */
void ol_peer_free(struct ol_peer *peer);

/* Does so if it is idle and no address refers to it. */
void ol_peer_release(struct ol_peer *peer);

/* After a teardown: redials if operations or unconfirmed messages wait, or else releases it. */
void ol_peer_resume(struct ol_peer *peer);

/*
 * Ends the connection soon, and with it every operation, giving `error` and the cause. Safe to call
 * anywhere and repeatedly; the first cause stands.
 */
OL_COLD OL_PRINTF(3, 4) void ol_peer_fail(struct ol_peer *peer, int error, const char *format, ...);

/* Likewise, where the usual remedy for `error` would mislead. */
OL_COLD void ol_peer_fail_with(struct ol_peer *peer, int error, const char *cause,
			       const char *remedy);

/* For a peer that is failing: whether it is dead or cut off, so that redialling is of no use. */
bool ol_peer_is_unreachable(const struct ol_peer *peer);

/* For a frame that breaks the protocol. */
OL_COLD void ol_peer_reject(struct ol_peer *peer, const char *what);

/* These two run in a chore, or when the port closes. */
void ol_peer_tear_down(struct ol_peer *peer);
void ol_peer_drop_channel(struct ol_peer *peer);

/* The channel's `deliver`. */
void ol_peer_deliver(void *owner, const void *frame, size_t length);

#endif
