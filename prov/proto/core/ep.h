/* An endpoint, as the protocols see it: one name, its links and its peers. Used with the baton. */
#ifndef OL_PROTO_CORE_EP_H
#define OL_PROTO_CORE_EP_H

#include "base/table.h"
#include "proto/core/domain.h"
#include "proto/core/request.h"
#include "proto/obj/av_table.h"

#define OL_CONTEXTS_MAX 16
#define OL_SEND_OVERHEAD 128 /* what a message costs its receiver besides its payload */

struct ol_port_options {
	union ol_sockaddr address; /* AF_UNSPEC: the host has no IP address */
	bool socket_names; /* peers are known by socket address, whatever their incarnation */
	bool datagram;
	bool strict_order;    /* reads and writes keep their order with everything else */
	bool keeps_vigil;     /* it is reliable, and its receives can name a source */
	bool counts_accesses; /* so peers must not leave their reads and writes to the adapter */
	bool reports_source;
	bool reports_unknown_source;
};

struct ol_port {
	struct ol_core *core;
	struct ol_directory *directory;
	struct ol_peer **by_address; /* filled in on first use */
	size_t address_count;
	struct ol_stats_endpoint *stats;
	/* Bytes that may be sent before the next poll: a sender must hear that it is throttled. */
	int64_t send_credit;
	struct ol_rx *contexts[OL_CONTEXTS_MAX];
	struct ol_port_options options;
	bool closing;
	bool closes_abruptly;
	int close_error;	     /* negative once closing has left something undelivered */
	struct ol_list transmitters; /* of struct ol_tx */

	struct ol_list node;
	struct ol_link_host host;
	struct ol_secret secret;
	struct ol_link *links[OL_LINK_KINDS];
	struct ol_recipe recipe;
	struct ol_pipeline *pipeline;
	struct ol_table peers;

	/* outbox.c */
	struct ol_poller worker;
	struct ol_list busy_peers;
	struct ol_timer retry;
	uint64_t retry_delay;

	/* liveness.c */
	struct ol_list watched_peers;
	struct ol_timer sweep;

	/* vigil.c */
	struct ol_timer vigil;

	/* dial.c and answer.c */
	struct ol_list greetings;
	struct ol_chore greeter;
	unsigned greeting_count;
	struct ol_list waiting_dials;
	unsigned dial_count;
	uint32_t next_visit; /* a bucket of `peers` */
	uint32_t probes_owed;
	uint8_t cookie_secret[16];

	/* unexpected.c and throttle.c */
	size_t unexpected_count;
	size_t unexpected_bytes;
	enum ol_throttle throttle;
	uint8_t share_log; /* of each peer's allowance, in bytes */
	uint64_t granted;  /* the sum of those that peers may be acting on */
};

/* Whether peers may leave their reads and writes to the adapter. */
static inline bool ol_port_has_native_keys(const struct ol_port *port)
{
	return port->core->provider_keys && !port->options.counts_accesses;
}

/* Gives the port its name. It answers nobody until it is started. */
int ol_port_open(struct ol_port *port, struct ol_core *core, const struct ol_port_options *options);

/* `listens`: see struct ol_link_host. */
int ol_port_start(struct ol_port *port, struct ol_directory *directory,
		  const struct ol_recipe *recipe, bool listens);

/*
 * Delivers what was accepted, until a peer timeout passes in vain, and drops the rest. The port is
 * closed in any case; an error means that a live or dead peer has missed something.
 */
int ol_port_close(struct ol_port *port);

/* While it closes: tells the user of such a loss, and makes `error` its result. */
void ol_port_note_undelivered(struct ol_port *port, int error, const struct ol_detail *cause);

/* A port's part, at least 1, of something that is limited for the whole process. */
unsigned ol_port_share(unsigned total);

/* Call it when an address has left the directory. */
void ol_port_forget(struct ol_port *port, fi_addr_t address);

/* Starts any transmit. */
int ol_port_post(struct ol_port *port, const struct ol_request *request);

/* True if a transmit with this context had not begun, and has now failed with FI_ECANCELED. */
bool ol_port_cancel(struct ol_port *port, void *context);

/*
 * For a context that is closing, and reports nowhere any more. Its injects still go; on return no
 * other operation of `sender` or `rx` uses the application's memory.
 */
void ol_port_disown(struct ol_port *port, struct ol_tx *sender, struct ol_rx *rx);

/* Call it after a post that has left `send_credit` negative. */
void ol_port_catch_up(struct ol_port *port);

/* Writes the port's queue depths and oldest operations to its counters. */
void ol_port_publish(struct ol_port *port);

/* When the last blocked caller wakes: from now on, what was published grows old again. */
void ol_core_age_published(struct ol_core *core);

#endif
