/* An endpoint, and the handles through which the application uses it. */
#ifndef OL_API_ENDPOINT_H
#define OL_API_ENDPOINT_H

#include <rdma/fi_endpoint.h>

#include "api/av.h"
#include "api/eq.h"
#include "proto/msg/receive.h"

/* The endpoint's own handle, or an alias: they differ only in their flags. */
struct ol_ep {
	struct fid_ep fid;
	struct ol_endpoint *endpoint;
	uint64_t tx_flags;
	uint64_t rx_flags;
};

/*
 * Also a scalable endpoint, one of its contexts, or a shared receive context, by its
 * fid's class.
 */
struct ol_endpoint {
	struct ol_ep handle;
	struct ol_domain *domain;
	/* NULL for a shared receive context, and for an accepted endpoint until it is enabled. */
	struct ol_proto_ep *proto;
	struct ol_av *av;
	/* Messages shorter than these may take the short path; 0 until it is enabled. */
	size_t send_limit;
	size_t inject_limit;
	size_t receive_limit;
	size_t access_limit; /* likewise for one-sided operations */
	struct ol_tx tx;
	struct ol_rx rx;
	uint64_t caps;
	uint64_t order;
	size_t length_max;
	size_t sizes[8]; /* the size options */
	struct ol_ep_options options;
	bool closes_abruptly;
	bool enabled;
	bool handed_out;   /* a context that the application has open */
	bool borrows_cq;   /* a shared receive context, from one of its endpoints */
	atomic_uint users; /* aliases, open contexts, groups, or the endpoints that share it */
	struct ol_eq *eq;
	struct ol_collectives
		*collectives; /* NULL without FI_COLLECTIVE, and until it is enabled */
	atomic_uint *shared_tx_users;
	struct ol_endpoint *shared_rx;
	struct ol_endpoint *scalable; /* whose context this is */
	/* Of a scalable endpoint. */
	size_t tx_context_count;
	size_t rx_context_count;
	struct ol_endpoint **rx_contexts; /* from malloc */
	char *pipeline;			  /* from malloc; NULL: the settings' */
	struct ol_msg_ep *msg_ep;	  /* NULL unless it is an FI_EP_MSG */
	struct ol_receive_queue own_queue;
};

static inline struct ol_ep *ol_ep(struct fid_ep *fid)
{
	return ol_container_of(fid, struct ol_ep, fid);
}

static inline struct ol_endpoint *ol_endpoint(struct fid *fid)
{
	return ol_container_of(fid, struct ol_ep, fid.fid)->endpoint;
}

static inline size_t ol_endpoint_class(const struct ol_endpoint *endpoint)
{
	return endpoint->handle.fid.fid.fclass;
}

/* `direction` is FI_RECV or FI_TRANSMIT. */
static inline bool ol_endpoint_takes(const struct ol_endpoint *endpoint, uint64_t direction)
{
	const size_t class = ol_endpoint_class(endpoint);

	if (class == FI_CLASS_EP || class == FI_CLASS_SEP)
		return class == FI_CLASS_EP;
	return (class == FI_CLASS_TX_CTX) == (direction == FI_TRANSMIT);
}

/*
 * Without the baton: makes an endpoint with no protocol half and no bindings (NULL without memory),
 * and frees one.
 */
struct ol_endpoint *ol_endpoint_new(struct ol_domain *domain, size_t class);
void ol_endpoint_free(struct ol_endpoint *endpoint);

/* Without the baton: an ol_proto_ep from malloc, and the reverse. */
int ol_proto_ep_new(struct ol_domain *domain, const struct ol_ep_options *options,
		    struct ol_proto_ep **opened);
int ol_proto_ep_free(struct ol_domain *domain, struct ol_proto_ep *proto);

/* What `info` asks of an endpoint. */
int ol_endpoint_find_options(const struct ol_domain *domain, const struct fi_info *info,
			     struct ol_ep_options *options);

/* Gives an endpoint that is not yet enabled another address. */
int ol_endpoint_move(struct ol_endpoint *endpoint, const struct ol_name *name);

/* Does nothing if it is enabled. */
int ol_endpoint_enable(struct ol_endpoint *endpoint);

/* Checks a pipeline against what the endpoint promises. */
int ol_endpoint_check_pipeline(const struct ol_endpoint *endpoint, const char *text,
			       struct ol_pipeline_config *config, struct ol_reason *reason);

static inline const char *ol_endpoint_pipeline(const struct ol_endpoint *endpoint)
{
	return endpoint->pipeline ? endpoint->pipeline : endpoint->domain->proto.settings.pipeline;
}

/*
 * With the baton: the peer at an address, if the short path may use it. A connected endpoint has no
 * addresses, so it finds its one peer at any.
 */
OL_INLINE struct ol_peer *ol_endpoint_peer(const struct ol_endpoint *endpoint, fi_addr_t address)
{
	const struct ol_proto_ep *proto = endpoint->proto;

	return ol_likely(address < proto->address_count) ? proto->by_address[address]
							 : endpoint->tx.peer;
}

/* options.c */
void ol_endpoint_init_sizes(struct ol_endpoint *endpoint);
/* Gives an option's value, as fi_getopt does. */
int ol_option_give(void *value, size_t *length, const void *bytes, size_t size);

/* context.c */
int ol_tx_context_open(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
		       struct fid_ep **opened, void *context);
int ol_rx_context_open(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
		       struct fid_ep **opened, void *context);
void ol_context_close(struct ol_endpoint *endpoint);
/* NULL if it belongs to another domain. */
atomic_uint *ol_shared_tx_users(struct fid *fid, const struct ol_domain *domain);

/* bind.c */
int ol_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);
/* With the baton: gives `heir` the receive bindings of `endpoint`, where it has none of its own. */
void ol_endpoint_inherit(struct ol_endpoint *heir, const struct ol_endpoint *endpoint);
/* With the baton: gives its shared receive context what directed receives and cancels need. */
void ol_endpoint_lend(struct ol_endpoint *endpoint);
void ol_endpoint_unbind(struct ol_endpoint *endpoint);
/* Both without the baton. */
int ol_endpoint_bind_eq(struct ol_endpoint *endpoint, struct ol_eq *eq);
void ol_endpoint_unbind_eq(struct ol_endpoint *endpoint);
/* Whether a thread may sleep, or a trigger wait, until a message comes. */
bool ol_endpoint_listens(const struct ol_endpoint *endpoint);

extern struct fi_ops_ep ol_ep_ops;
extern struct fi_ops_cm ol_cm_ops;
extern struct fi_ops_msg ol_msg_ops;
extern struct fi_ops_tagged ol_tagged_ops;
extern struct fi_ops_rma ol_rma_ops;
extern struct fi_ops_atomic ol_atomic_ops;

#endif
