/* Opening and closing the protocols' halves of domains and endpoints. */
#ifndef OL_PROTO_OPEN_H
#define OL_PROTO_OPEN_H

#include "proto/core/ep.h"

/* These two are called without the baton. The domain starts out zeroed. */
int ol_proto_domain_open(struct ol_proto_domain *domain, const struct ol_settings *settings,
			 bool one_caller);
void ol_proto_domain_close(struct ol_proto_domain *domain);

/* All the rest need the baton. */

/* Deferred work that has started no longer reports to this counter, which is closing. */
void ol_proto_domain_forget_counter(struct ol_proto_domain *domain,
				    const struct ol_counter *counter);

/* Opens the endpoint's links, which gives it its name. It answers nobody until it is started. */
int ol_ep_open(struct ol_proto_ep *ep, struct ol_proto_domain *domain,
	       const struct ol_ep_options *options);

/* Before it is started: makes it reach its own host as it reaches others. */
void ol_ep_close_local_link(struct ol_proto_ep *ep);

/* Connected endpoints have no `av_table`. For `listens`, see struct ol_link_host. */
int ol_ep_start(struct ol_proto_ep *ep, struct ol_av_table *av_table,
		const struct ol_pipeline_config *config, bool listens);

/*
 * Waits until all accepted sends are delivered, or until a peer timeout passes with no progress.
 * The endpoint is closed in any case; an error means that a peer has missed something.
 */
int ol_ep_close(struct ol_proto_ep *ep);

/* Call it when an address has been removed from the address vector. */
void ol_ep_forget(struct ol_proto_ep *ep, fi_addr_t address);

/*
 * For a context that is closing, and no longer reports anywhere. Its injects are still sent. On
 * return, no other operation of `sender` or `rx` uses the application's memory.
 */
void ol_ep_abort_context(struct ol_proto_ep *ep, struct ol_tx *sender, struct ol_rx *rx);

#endif
