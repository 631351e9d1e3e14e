/* An endpoint, as the protocols see it: one name, its links and its peers. Used with the baton. */
#ifndef OL_PROTO_CORE_EP_H
#define OL_PROTO_CORE_EP_H

#include "base/table.h"
#include "proto/core/domain.h"
#include "proto/core/request.h"
#include "proto/obj/av_table.h"

#define OL_CONTEXTS_MAX 16
#define OL_SEND_OVERHEAD 128 /* what a message costs its receiver besides its payload */

struct ol_ep_options {
	union ol_sockaddr address; /* AF_UNSPEC: the host has no IP address */
	bool socket_names; /* peers are known by socket address, whatever their incarnation */
	bool datagram;
	bool strict_order;     /* reads and writes keep their order with everything else */
	bool keeps_recv_watch; /* it is reliable, and its receives can name a source */
	bool counts_accesses;  /* so peers must not leave their reads and writes to the adapter */
	bool reports_source;
	bool reports_unknown_source;
};

struct ol_proto_ep {
	struct ol_proto_domain *domain;
	struct ol_av_table *av_table;
	struct ol_peer **by_address; /* filled in on first use */
	size_t address_count;
	struct ol_stats_endpoint *stats;
	/* Bytes that may be sent before the next poll: a sender must hear that it is throttled. */
	int64_t poll_budget;
	struct ol_rx *contexts[OL_CONTEXTS_MAX];
	struct ol_ep_options options;
	bool closing;
	bool closes_abruptly;
	int close_error;	     /* negative once closing has left something undelivered */
	struct ol_list transmitters; /* of struct ol_tx */

	struct ol_list node;
	struct ol_link_host host;
	struct ol_secret secret;
	struct ol_link *links[OL_LINK_KINDS];
	struct ol_pipeline_config config;
	struct ol_pipeline *pipeline;
	struct ol_table peers;

	/* outbox.c */
	struct ol_poller worker;
	struct ol_list pending_peers;
	struct ol_timer retry;
	uint64_t retry_delay;

	/* liveness.c */
	struct ol_list watched_peers;
	struct ol_timer keepalive_tick;

	/* vigil.c */
	struct ol_timer recv_watch;

	/* dial.c and answer.c */
	struct ol_list cm_queue;
	struct ol_work_item cm_work;
	unsigned cm_queue_length;
	struct ol_list queued_connects;
	unsigned connect_count;
	uint32_t next_visit; /* a bucket of `peers` */
	uint32_t probes_owed;
	uint8_t cookie_secret[16];

	/* unexpected.c and throttle.c */
	size_t unexpected_count;
	size_t unexpected_bytes;
	enum ol_flow_level flow_level;
	uint8_t share_log; /* of each peer's allowance, in bytes */
	uint64_t granted;  /* the sum of those that peers may be acting on */
};

/* Whether peers may leave their reads and writes to the adapter. */
static inline bool ol_ep_has_native_keys(const struct ol_proto_ep *ep)
{
	return ep->domain->provider_keys && !ep->options.counts_accesses;
}

/* Gives the port its name. It answers nobody until it is started. */
int ol_ep_open(struct ol_proto_ep *ep, struct ol_proto_domain *domain,
	       const struct ol_ep_options *options);

/* `listens`: see struct ol_link_host. */
int ol_ep_start(struct ol_proto_ep *ep, struct ol_av_table *av_table,
		const struct ol_pipeline_config *config, bool listens);

/*
 * Delivers what was accepted, until a peer timeout passes in vain, and drops the rest. The port is
 * closed in any case; an error means that a live or dead peer has missed something.
 */
int ol_ep_close(struct ol_proto_ep *ep);

/* While it closes: tells the user of such a loss, and makes `error` its result. */
void ol_ep_note_undelivered(struct ol_proto_ep *ep, int error, const struct ol_err_data *cause);

/* A port's part, at least 1, of something that is limited for the whole process. */
unsigned ol_ep_share(unsigned total);

/* Call it when an address has left the directory. */
void ol_ep_forget(struct ol_proto_ep *ep, fi_addr_t address);

/* Starts any transmit. */
int ol_ep_post(struct ol_proto_ep *ep, const struct ol_request *request);

/* True if a transmit with this context had not begun, and has now failed with FI_ECANCELED. */
bool ol_ep_cancel(struct ol_proto_ep *ep, void *context);

/*
 * For a context that is closing, and reports nowhere any more. Its injects still go; on return no
 * other operation of `sender` or `rx` uses the application's memory.
 */
void ol_ep_abort_context(struct ol_proto_ep *ep, struct ol_tx *sender, struct ol_rx *rx);

/* Call it after a post that has left `poll_budget` negative. */
void ol_ep_renew_poll_budget(struct ol_proto_ep *ep);

/* Writes the port's queue depths and oldest operations to its counters. */
void ol_ep_snapshot(struct ol_proto_ep *ep);

/* When the last blocked caller wakes: from now on, what was published grows old again. */
void ol_domain_age_snapshots(struct ol_proto_domain *domain);

#endif
