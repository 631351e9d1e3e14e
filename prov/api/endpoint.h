/* An endpoint, and the handles through which the application uses it. */
#ifndef OL_API_ENDPOINT_H
#define OL_API_ENDPOINT_H

#include <rdma/fi_endpoint.h>

#include "api/av.h"
#include "proto/receive.h"

/* Where an endpoint's transmits are reported. Each may be NULL. */
struct ol_tx {
	struct ol_cq *cq;
	struct ol_counter *sends;
	struct ol_counter *reads;
	struct ol_counter *writes;
	bool selective;
};

/* The endpoint's own handle, or an alias: they differ only in their flags. */
struct ol_ep {
	struct fid_ep fid;
	struct ol_endpoint *endpoint;
	uint64_t tx_flags;
	uint64_t rx_flags;
};

struct ol_endpoint {
	struct ol_ep handle;
	struct ol_domain *domain;
	struct ol_port *port;
	struct ol_av *av;
	/* Messages shorter than these may take the short path; 0 until it is enabled. */
	size_t send_limit;
	size_t inject_limit;
	struct ol_tx tx;
	struct ol_rx rx;
	uint64_t caps;
	uint64_t order;
	size_t length_max;
	size_t sizes[8]; /* the size options */
	bool enabled;
	atomic_uint aliases;
	atomic_uint *eq_users;
	struct ol_recipe recipe;
	char pipeline[OL_PIPELINE_TEXT_MAX];
	struct ol_receive_queue own_queue;
	struct ol_port own_port;
};

static inline struct ol_ep *ol_ep(struct fid_ep *fid)
{
	return ol_container_of(fid, struct ol_ep, fid);
}

static inline struct ol_endpoint *ol_endpoint(struct fid *fid)
{
	return ol_container_of(fid, struct ol_ep, fid.fid)->endpoint;
}

/* Checks a pipeline against what the endpoint promises, and makes it the endpoint's. */
int ol_endpoint_choose_pipeline(struct ol_endpoint *endpoint, const char *text,
				struct ol_reason *reason);

/* options.c */
void ol_endpoint_init_sizes(struct ol_endpoint *endpoint);

/* bind.c */
int ol_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);
void ol_endpoint_unbind(struct ol_endpoint *endpoint);
/* Whether a thread may sleep, or a trigger wait, until a message comes. */
bool ol_endpoint_listens(const struct ol_endpoint *endpoint);

extern struct fi_ops_ep ol_ep_ops;
extern struct fi_ops_cm ol_cm_ops;
extern struct fi_ops_msg ol_msg_ops;
extern struct fi_ops_tagged ol_tagged_ops;
extern struct fi_ops_rma ol_rma_ops;
extern struct fi_ops_atomic ol_atomic_ops;

#endif
