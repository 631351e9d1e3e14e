/*
 * Scalable endpoints and shared contexts. A scalable endpoint has one ol_proto_ep, so one name and
 * one connection to each peer; its contexts are endpoints that borrow it.
 */
#include <stdlib.h>

#include "api/endpoint.h"
#include "api/info.h"
#include "api/trigger.h"
#include "api/unsupported.h"
#include "proto/open.h"

/* Operations and buffers belong to the domain, so there is nothing more to share. */
struct shared_tx {
	struct fid_stx fid;
	struct ol_domain *domain;
	atomic_uint users;
};

static int close_shared_tx(struct fid *fid)
{
	struct shared_tx *shared = ol_container_of(fid, struct shared_tx, fid.fid);
	const int error = ol_check_unused(&shared->users, "a shared transmit context");

	if (!error) {
		atomic_fetch_sub(&shared->domain->users, 1);
		free(shared);
	}
	return error;
}

atomic_uint *ol_shared_tx_users(struct fid *fid, const struct ol_domain *domain)
{
	struct shared_tx *shared = ol_container_of(fid, struct shared_tx, fid.fid);

	return shared->domain == domain ? &shared->users : NULL;
}

static int check_attributes(struct fi_tx_attr *tx, struct fi_rx_attr *rx, const void *opened)
{
	struct ol_reason reason;

	if (!opened)
		return ol_fail(FI_EINVAL, "a context needs a place for its result");
	if (ol_info_check_hints(&(struct fi_info){.tx_attr = tx, .rx_attr = rx}, &reason))
		return ol_fail(FI_EINVAL, "%s", reason.text);
	return 0;
}

int ol_shared_tx_open(struct fid_domain *fid, struct fi_tx_attr *attr, struct fid_stx **opened,
		      void *context)
{
	static struct fi_ops fid_ops = OL_FID_OPS(close_shared_tx, OL_UNSUPPORTED, OL_UNSUPPORTED);
	const int error = check_attributes(attr, NULL, opened);

	if (error)
		return error;
	struct shared_tx *shared = calloc(1, sizeof(*shared));
	if (!shared)
		return ol_fail_system(ENOMEM, "open a shared transmit context");
	shared->fid.fid = (struct fid){FI_CLASS_STX_CTX, context, &fid_ops};
	shared->domain = ol_domain(fid);
	atomic_fetch_add(&shared->domain->users, 1);
	*opened = &shared->fid;
	return 0;
}

int ol_shared_rx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
		      void *context)
{
	const int error = check_attributes(NULL, attr, opened);

	if (error)
		return error;
	struct ol_endpoint *shared = ol_endpoint_new(ol_domain(fid), FI_CLASS_SRX_CTX);
	if (!shared)
		return -FI_ENOMEM;
	shared->handle.fid.fid.context = context;
	shared->handle.rx_flags = attr ? attr->op_flags & OL_RX_OP_FLAGS : 0;
	shared->caps = attr && attr->caps ? attr->caps : shared->domain->caps;
	shared->enabled = true;
	*opened = &shared->handle.fid;
	return 0;
}

static int new_context(struct ol_endpoint *scalable, size_t class, struct ol_endpoint **made)
{
	*made = ol_endpoint_new(scalable->domain, class);
	if (!*made)
		return -FI_ENOMEM;
	(*made)->scalable = scalable;
	(*made)->proto = (*made)->rx.ep = scalable->proto;
	(*made)->caps = scalable->caps;
	(*made)->options = scalable->options;
	(*made)->length_max = scalable->length_max;
	ol_endpoint_init_sizes(*made);
	return 0;
}

static size_t context_count(size_t asked)
{
	return asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

/* They exist from the start, because a peer may send to one before it is opened. */
static int open_rx_contexts(struct ol_endpoint *scalable, size_t count)
{
	scalable->rx_contexts = calloc(count, sizeof(void *));
	if (!scalable->rx_contexts)
		return ol_fail_system(ENOMEM, "open an endpoint");
	for (; scalable->rx_context_count < count; scalable->rx_context_count++)
		if (new_context(scalable, FI_CLASS_RX_CTX,
				&scalable->rx_contexts[scalable->rx_context_count]))
			return -FI_ENOMEM;
	return 0;
}

int ol_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		     void *context)
{
	if (!info)
		return ol_fail(FI_EINVAL, "fi_scalable_ep needs an fi_info");
	if (info->ep_attr && info->ep_attr->type == FI_EP_MSG)
		return ol_fail(FI_EINVAL, "a connected endpoint cannot be scalable");
	int error = ol_endpoint_open(domain, info, opened, context);

	if (error)
		return error;
	struct ol_endpoint *scalable = ol_ep(*opened)->endpoint;
	const struct fi_ep_attr attr = info->ep_attr ? *info->ep_attr : (struct fi_ep_attr){0};

	(*opened)->fid.fclass = FI_CLASS_SEP;
	scalable->tx_context_count = context_count(attr.tx_ctx_cnt);
	/* A context may bind a counter of remote accesses after peers have connected. */
	scalable->proto->options.scalable = true;
	scalable->proto->options.counts_accesses = info->caps & FI_RMA_EVENT;
	error = open_rx_contexts(scalable, context_count(attr.rx_ctx_cnt));
	if (error)
		fi_close(&(*opened)->fid);
	return error;
}

static int hand_out(struct ol_endpoint *endpoint, struct fid_ep **opened, void *context)
{
	endpoint->handle.fid.fid.context = context;
	endpoint->handed_out = true;
	atomic_fetch_add(&endpoint->scalable->users, 1);
	*opened = &endpoint->handle.fid;
	return 0;
}

int ol_tx_context_open(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
		       struct fid_ep **opened, void *context)
{
	struct ol_endpoint *scalable = ol_ep(fid)->endpoint;
	struct ol_endpoint *endpoint;

	if ((size_t)index >= scalable->tx_context_count)
		return ol_fail(FI_EINVAL, "the endpoint has no transmit context %d", index);
	int error = check_attributes(attr, NULL, opened);
	if (error || (error = new_context(scalable, FI_CLASS_TX_CTX, &endpoint)))
		return error;
	endpoint->handle.tx_flags = attr ? attr->op_flags : ol_ep(fid)->tx_flags;
	if (attr)
		ol_info_fill_tx(attr, scalable->caps, scalable->order, scalable->length_max);
	return hand_out(endpoint, opened, context);
}

int ol_rx_context_open(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
		       struct fid_ep **opened, void *context)
{
	const struct ol_endpoint *scalable = ol_ep(fid)->endpoint;
	struct ol_endpoint *endpoint =
		(size_t)index < scalable->rx_context_count ? scalable->rx_contexts[index] : NULL;

	if (!endpoint)
		return ol_fail(FI_EINVAL, "the endpoint has no receive context %d", index);
	if (endpoint->handed_out)
		return ol_fail(FI_EBUSY, "receive context %d is open already", index);
	const int error = check_attributes(NULL, attr, opened);
	if (error)
		return error;
	endpoint->handle.rx_flags = attr ? attr->op_flags & OL_RX_OP_FLAGS : ol_ep(fid)->rx_flags;
	if (attr)
		ol_info_fill_rx(attr, endpoint->scalable->caps, endpoint->scalable->order);
	return hand_out(endpoint, opened, context);
}

void ol_context_close(struct ol_endpoint *endpoint)
{
	struct ol_endpoint *scalable = endpoint->scalable;

	ol_endpoint_unbind_eq(endpoint);
	ol_control_enter(endpoint->domain);
	ol_triggers_forget_endpoint(endpoint);
	ol_endpoint_unbind(endpoint);
	ol_ep_abort_context(endpoint->proto, &endpoint->tx, &endpoint->rx);
	endpoint->enabled = endpoint->handed_out = false;
	endpoint->receive_limit = 0;
	ol_control_leave(endpoint->domain);
	if (ol_endpoint_class(endpoint) == FI_CLASS_TX_CTX)
		ol_endpoint_free(endpoint);
	atomic_fetch_sub(&scalable->users, 1);
}
