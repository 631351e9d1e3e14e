/* An endpoint, as the protocols see it: one name, its links and its peers. Used with the baton. */
#ifndef OL_PROTO_CORE_EP_H
#define OL_PROTO_CORE_EP_H

#include "base/table.h"
#include "link/links.h"
#include "proto/core/domain.h"
#include "proto/core/request.h"
#include "proto/obj/av_table.h"

#define OL_CONTEXTS_MAX 16 /* that an application can name */
#define OL_COLLECTIVE_CONTEXT OL_CONTEXTS_MAX
#define OL_ALL_CONTEXTS (OL_CONTEXTS_MAX + 1)
#define OL_SEND_OVERHEAD 128 /* what a message costs its receiver besides its payload */

struct ol_ep_options {
	union ol_sockaddr address; /* AF_UNSPEC: the host has no IP address */
	bool socket_names; /* peers are known by socket address, whatever their incarnation */
	bool datagram;
	bool connected; /* it serves FI_EP_MSG: each peer has a receive context of its own, or none
			 */
	bool scalable;
	bool without_local_link;
	bool strict_order;     /* reads and writes keep their order with everything else */
	bool write_order;      /* writes keep theirs among themselves; strict_order implies it */
	bool keeps_recv_watch; /* it is reliable, and its receives can name a source */
	bool counts_accesses;  /* so peers must not leave their reads and writes to the adapter */
	bool reports_source;
	bool reports_unknown_source;
};

struct ol_peer;
struct ol_connected;
struct ol_listener;

/* How the lower layers call the higher ones, which they do not include. */
struct ol_ep_upcalls {
	/* A channel's `deliver`; the owner is the peer. */
	void (*deliver)(void *owner, const void *frame, size_t length);
	void (*deliver_on_lane)(void *owner, const void *frame, size_t length);
	/* Runs the `teardown` of a connection that is failing or broken. */
	void (*tear_down)(struct ol_work_item *teardown);
	/* A broken connection's channel is destroyed, and the operations must do without it. */
	void (*restart)(struct ol_peer *peer);
	/* A session has ended, after its last frame. `failed`: no other is to be expected. */
	void (*lost)(struct ol_peer *peer, bool failed);
	/* For `options.connected`: the last step of such an end, once all else is reported. */
	void (*disconnected)(struct ol_peer *peer);
};

struct ol_proto_ep {
	struct ol_proto_domain *domain;
	struct ol_av_table *av_table;
	struct ol_peer **by_address; /* filled in on first use */
	size_t address_count;
	struct ol_stats_endpoint *stats;
	/*
	 * Bytes that may be sent before the next poll. A caller that only sends must still hear of
	 * flow control.
	 */
	int64_t poll_budget;
	struct ol_rx *contexts[OL_ALL_CONTEXTS];
	struct ol_ep_options options;
	bool closing;
	bool closes_abruptly;
	int close_error;	     /* negative once closing has left something undelivered */
	struct ol_list transmitters; /* of struct ol_tx */

	struct ol_list node;
	struct ol_link_host host;
	struct ol_secret secret;
	struct ol_links links;
	struct ol_pipeline_config config;
	struct ol_pipeline *pipeline;
	struct ol_table peers;
	const struct ol_ep_upcalls *upcalls;

	struct {
		struct ol_poller poller;
		struct ol_list pending_peers; /* whose send queue or CMA queue is not empty */
		struct ol_timer retry;
		uint64_t retry_delay;
	} sendq;

	struct {
		struct ol_list watched; /* of struct ol_conn */
		struct ol_timer tick;
		unsigned pings; /* in this tick */
	} keepalive;

	struct ol_timer recv_watch;

	struct {
		struct ol_link *local_link; /* may be NULL */
		/* The links that carry handshakes over a network; OL_LINK_KINDS for none. */
		enum ol_link_kind kinds[OL_RAIL_FAMILIES];
		enum ol_link_kind
			fallback_kind; /* a second one over IP, asked if the first is silent */
		struct ol_table ports; /* see cm/ports.h */
		struct ol_list queue;  /* of received messages, for `work` */
		unsigned queue_length;
		struct ol_work_item work;
		struct ol_list queued_connects; /* of struct ol_conn */
		unsigned connect_count;		/* in flight */
		uint64_t handshake_time;	/* the longest of late; 0 before the first */
		uint32_t next_visit;		/* a bucket of `peers` */
		uint32_t probes_owed;
		uint8_t cookie_secret[16];
	} cm;

	struct {
		struct ol_list displaced; /* of struct ol_recovery */
		struct ol_timer probe;
	} failover;

	/* See connected/connected.h. It has a client, or a listener, or accepted endpoints. */
	struct {
		struct ol_connected *client;
		struct ol_listener *listener;
		size_t accepted;
		struct ol_timer tick;
		uint32_t round;
	} connected;

	size_t unexpected_count;
	size_t unexpected_bytes;

	struct {
		enum ol_flow_level level;
		uint8_t share_log; /* each peer's fair eager credit is 2^this bytes */
		uint64_t granted;  /* the sum of the credits that peers may be using */
	} flow;
};

/* Whether peers may leave their reads and writes to the adapter. */
static inline bool ol_ep_has_native_keys(const struct ol_proto_ep *ep)
{
	return ep->domain->provider_keys && !ep->options.counts_accesses;
}

/* Counts an endpoint of this process in, with 1, or out, with -1. */
void ol_ep_count(int change);

/* One endpoint's part, at least 1, of something that is limited for the whole process. */
unsigned ol_ep_share(unsigned total);

#endif
