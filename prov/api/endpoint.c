/* An endpoint's life: open, enable, alias, close. */
#include "api/endpoint.h"

#include <stdlib.h>

#include "api/address.h"
#include "api/collective.h"
#include "api/info.h"
#include "api/msg_ep.h"
#include "api/trigger.h"
#include "api/unsupported.h"
#include "proto/core/op.h"
#include "proto/open.h"

int ol_endpoint_check_pipeline(const struct ol_endpoint *endpoint, const char *text,
			       struct ol_pipeline_config *config, struct ol_reason *reason)
{
	const bool only_plain_rma =
		!(endpoint->caps & (FI_MSG | FI_TAGGED | FI_ATOMIC | FI_RMA_EVENT));
	/* Replay needs order, so even an endpoint that promises none gets it by default. */
	const unsigned usual = endpoint->options.datagram ? OL_DATAGRAM : OL_IN_ORDER;
	const unsigned least = endpoint->options.datagram || endpoint->order ||
					       endpoint->options.connected ||
					       (endpoint->caps & FI_COLLECTIVE)
				       ? usual
			       : only_plain_rma ? OL_AT_LEAST_ONCE
						: OL_EXACTLY_ONCE;

	return ol_pipeline_config_make(config, text, usual, least, reason);
}

static bool has_nowhere_to_report(const struct ol_endpoint *endpoint)
{
	return ol_endpoint_class(endpoint) != FI_CLASS_SEP && !endpoint->tx.cq &&
	       !endpoint->rx.cq && !endpoint->tx.sends && !endpoint->tx.reads &&
	       !endpoint->tx.writes && !endpoint->rx.counter &&
	       (endpoint->caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE));
}

static int start_unconnected(struct ol_endpoint *endpoint, const struct ol_pipeline_config *config)
{
	struct ol_proto_ep *proto = endpoint->proto;
	const bool has_collectives =
		(endpoint->caps & FI_COLLECTIVE) && ol_endpoint_class(endpoint) == FI_CLASS_EP;
	int error = has_collectives && !endpoint->collectives ? ol_collectives_open(endpoint) : 0;

	if (error || (error = ol_ep_start(proto, &endpoint->av->av_table, config,
					  ol_endpoint_listens(endpoint))))
		return error;
	proto->contexts[0] = &endpoint->rx;
	for (size_t i = 0; i < endpoint->rx_context_count; i++)
		proto->contexts[i] = &endpoint->rx_contexts[i]->rx;
	return 0;
}

static int start_proto_ep(struct ol_endpoint *endpoint)
{
	struct ol_pipeline_config config;
	struct ol_reason reason;
	int error = ol_endpoint_check_pipeline(endpoint, ol_endpoint_pipeline(endpoint), &config,
					       &reason);

	if (!error)
		error = endpoint->msg_ep ? ol_msg_ep_start(endpoint, &config)
					 : start_unconnected(endpoint, &config);
	endpoint->enabled = !error;
	return error;
}

/* With the baton. The first of its contexts to be enabled enables a scalable endpoint too. */
static int start(struct ol_endpoint *endpoint)
{
	struct ol_endpoint *owner = endpoint->scalable ? endpoint->scalable : endpoint;
	struct ol_endpoint *shared = endpoint->shared_rx;

	if (!owner->av && !endpoint->msg_ep)
		return ol_fail(FI_ENOAV, "fi_enable: no address vector is bound");
	if (!shared || !shared->borrows_cq)
		ol_endpoint_inherit(endpoint, shared ? shared : owner);
	if (endpoint->av != owner->av)
		return ol_fail(FI_EINVAL, "a context must use its endpoint's address vector");
	if (has_nowhere_to_report(endpoint))
		return ol_fail(FI_ENOCQ, "fi_enable: no completion queue or counter is bound");
	const int error = owner->enabled ? 0 : start_proto_ep(owner);
	if (error)
		return error;
	if (shared)
		ol_endpoint_lend(endpoint);
	endpoint->enabled = true;
	if (ol_endpoint_takes(endpoint, FI_TRANSMIT)) {
		ol_list_append(&endpoint->proto->transmitters, &endpoint->tx.node);
		endpoint->send_limit = endpoint->length_max + 1;
		endpoint->inject_limit = ol_min(endpoint->length_max, OL_INJECT_MAX) + 1;
		endpoint->access_limit = OL_SHORT_ACCESS_MAX + 1;
	}
	if (ol_endpoint_takes(endpoint, FI_RECV))
		endpoint->receive_limit = OL_BULK_LENGTH;
	return 0;
}

int ol_endpoint_enable(struct ol_endpoint *endpoint)
{
	struct ol_eq *inherited = endpoint->domain->eq;
	struct ol_startup startup;

	ol_startup_begin(&startup);
	if (endpoint->msg_ep && !endpoint->eq) {
		const int error =
			inherited ? ol_endpoint_bind_eq(endpoint, inherited)
				  : ol_fail(FI_ENOEQ, "a connected endpoint needs an event queue");

		if (error)
			return ol_startup_end(&startup, "fi_enable", error);
	}
	ol_control_enter(endpoint->domain);
	const int error = endpoint->enabled ? 0 : start(endpoint);
	ol_control_leave(endpoint->domain);
	return ol_startup_end(&startup, "fi_enable", error);
}

/* `flags` name one direction, and hold its new flags. */
static int set_flags(struct ol_ep *ep, uint64_t flags)
{
	const bool transmit = flags & FI_TRANSMIT;

	if (transmit == !!(flags & FI_RECV))
		return ol_fail(FI_EINVAL, "operation flags are for one of FI_TRANSMIT and FI_RECV");
	flags &= ~(FI_TRANSMIT | FI_RECV);
	const int error = ol_check_flags(
		flags, transmit ? OL_TX_OP_FLAGS : OL_RX_OP_FLAGS | OL_LEVEL_FLAGS, "an endpoint");
	if (!error)
		*(transmit ? &ep->tx_flags : &ep->rx_flags) = flags;
	return error;
}

static int get_flags(const struct ol_ep *ep, uint64_t *flags)
{
	if (!(*flags & FI_TRANSMIT) == !(*flags & FI_RECV))
		return ol_fail(FI_EINVAL, "operation flags are for one of FI_TRANSMIT and FI_RECV");
	*flags = *flags & FI_TRANSMIT ? ep->tx_flags : ep->rx_flags;
	return 0;
}

static int make_alias(const struct ol_ep *ep, const struct fi_alias *request)
{
	struct ol_ep copy = *ep;
	const int error = request->fid
				  ? set_flags(&copy, request->flags)
				  : ol_fail(FI_EINVAL, "an alias needs a place for its result");

	if (error)
		return error;
	struct ol_ep *alias = malloc(sizeof(*alias));
	if (!alias)
		return ol_fail_system(ENOMEM, "make an alias");
	*alias = copy;
	atomic_fetch_add(&ep->endpoint->users, 1);
	*request->fid = &alias->fid.fid;
	return 0;
}

static int control_ep(struct fid *fid, int command, void *argument)
{
	struct ol_ep *ep = ol_container_of(fid, struct ol_ep, fid.fid);

	if (command == FI_ENABLE)
		return ol_endpoint_enable(ep->endpoint);
	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG && command != FI_ALIAS)
		return -FI_ENOSYS;
	if (!argument)
		return ol_fail(FI_EINVAL, "fi_control needs an argument");
	if (command == FI_ALIAS)
		return make_alias(ep, argument);
	return command == FI_GETOPSFLAG ? get_flags(ep, argument)
					: set_flags(ep, *(const uint64_t *)argument);
}

int ol_proto_ep_new(struct ol_domain *domain, const struct ol_ep_options *options,
		    struct ol_proto_ep **opened)
{
	struct ol_proto_ep *proto = malloc(sizeof(*proto));

	if (!proto)
		return ol_fail_system(ENOMEM, "open an endpoint");
	ol_control_enter(domain);
	const int error = ol_ep_open(proto, &domain->proto, options);
	ol_control_leave(domain);
	if (error)
		free(proto);
	else
		*opened = proto;
	return error;
}

int ol_proto_ep_free(struct ol_domain *domain, struct ol_proto_ep *proto)
{
	ol_control_enter(domain);
	const int error = ol_ep_close(proto);
	ol_control_leave(domain);
	free(proto);
	return error;
}

int ol_endpoint_move(struct ol_endpoint *endpoint, const struct ol_name *name)
{
	struct ol_proto_ep *old = endpoint->proto;
	struct ol_ep_options options = endpoint->options;

	if (name->incarnation == ol_name_socket_form(&old->host.name).incarnation)
		return 0;
	ol_name_to_sockaddr(name, &options.address);
	const int error = ol_proto_ep_new(endpoint->domain, &options, &endpoint->proto);
	if (error)
		return error;
	endpoint->rx.ep = endpoint->proto;
	endpoint->options = options;
	ol_proto_ep_free(endpoint->domain, old);
	return 0;
}

void ol_endpoint_free(struct ol_endpoint *endpoint)
{
	struct ol_domain *domain = endpoint->domain;

	ol_control_enter(domain);
	if (endpoint->collectives)
		ol_collectives_close(endpoint);
	ol_receive_queue_destroy(&endpoint->own_queue);
	ol_control_leave(domain);
	ol_endpoint_unbind_eq(endpoint);
	ol_endpoint_unbind(endpoint);
	atomic_fetch_sub(&domain->users, 1);
	free(endpoint->msg_ep);
	free(endpoint->pipeline);
	free(endpoint->rx_contexts);
	free(endpoint);
}

/* The endpoint is freed even if this fails. */
static int destroy(struct ol_endpoint *endpoint)
{
	ol_control_enter(endpoint->domain);
	ol_triggers_forget_endpoint(endpoint);
	if (endpoint->collectives)
		ol_coll_stop(&endpoint->collectives->coll);
	ol_control_leave(endpoint->domain);
	int error = endpoint->msg_ep ? ol_msg_ep_stop(endpoint) : 0;

	if (endpoint->proto) {
		endpoint->proto->closes_abruptly = endpoint->closes_abruptly;
		const int result = ol_proto_ep_free(endpoint->domain, endpoint->proto);

		error = error ? error : result;
	}
	for (size_t i = 0; i < endpoint->rx_context_count; i++)
		ol_endpoint_free(endpoint->rx_contexts[i]);
	ol_endpoint_free(endpoint);
	return error;
}

static int close_ep(struct fid *fid)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);

	if (fid != &endpoint->handle.fid.fid) {
		atomic_fetch_sub(&endpoint->users, 1);
		free(ol_container_of(fid, struct ol_ep, fid.fid));
		return 0;
	}
	const int error = ol_check_unused(&endpoint->users, "an endpoint");
	if (error)
		return error;
	if (!endpoint->scalable)
		return destroy(endpoint);
	ol_context_close(endpoint);
	return 0;
}

static struct fi_ops fid_ops = OL_FID_OPS(close_ep, ol_endpoint_bind, control_ep);

static uint64_t order_of(const struct fi_info *info)
{
	return (info->tx_attr ? info->tx_attr->msg_order : 0) |
	       (info->rx_attr ? info->rx_attr->msg_order : 0);
}

int ol_endpoint_find_options(const struct ol_domain *domain, const struct fi_info *info,
			     struct ol_ep_options *options)
{
	const enum fi_ep_type type = info->ep_attr ? info->ep_attr->type : FI_EP_UNSPEC;
	const uint64_t order = order_of(info);
	struct ol_reason reason;
	struct ol_route route;

	if (ol_info_check_hints(info, &reason) ||
	    ol_route_find(&domain->proto.settings, NULL, NULL, 0, info, &route, &reason))
		return ol_fail(FI_EINVAL, "%s", reason.text);
	*options = (struct ol_ep_options){
		.socket_names = ol_format_is_socket(domain->address_format) || type == FI_EP_MSG,
		.datagram = type == FI_EP_DGRAM,
		.connected = type == FI_EP_MSG,
		.strict_order = order & OL_STRICT_ORDER,
		.write_order = order & (OL_STRICT_ORDER | FI_ORDER_RMA_WAW),
		/* With FI_MR_RMA_EVENT it counts only once a counter is bound for that. */
		.counts_accesses =
			(info->caps & FI_RMA_EVENT) && !(domain->mr_mode & FI_MR_RMA_EVENT),
		.reports_source = info->caps & FI_SOURCE,
		.reports_unknown_source = (info->caps & FI_SOURCE) && (info->caps & FI_SOURCE_ERR),
	};
	options->keeps_recv_watch =
		(info->caps & (FI_DIRECTED_RECV | FI_COLLECTIVE)) && !options->datagram;
	if (!route.lacks_ip)
		ol_name_to_sockaddr(&route.source, &options->address);
	return 0;
}

struct ol_endpoint *ol_endpoint_new(struct ol_domain *domain, size_t class)
{
	struct ol_endpoint *endpoint = malloc(sizeof(*endpoint));

	if (!endpoint) {
		ol_fail_system(ENOMEM, "open an endpoint");
		return NULL;
	}
	*endpoint = (struct ol_endpoint){
		.handle = {.fid = {{class, NULL, &fid_ops},
				   &ol_ep_ops,
				   &ol_cm_ops,
				   &ol_msg_ops,
				   &ol_rma_ops,
				   &ol_tagged_ops,
				   &ol_atomic_ops,
				   &ol_collective_ops},
			   .endpoint = endpoint},
		.domain = domain,
		.rx.queue = &endpoint->own_queue,
	};
	ol_list_init(&endpoint->tx.node);
	ol_receive_queue_init(&endpoint->own_queue, &domain->proto);
	atomic_fetch_add(&domain->users, 1);
	return endpoint;
}

static int open_endpoint(struct fid_domain *fid, const struct fi_info *info, struct fid_ep **opened,
			 void *context)
{
	struct ol_domain *domain = ol_domain(fid);
	struct ol_pipeline_config config;
	struct ol_ep_options options;
	struct ol_reason reason;

	if (!info || !opened)
		return ol_fail(FI_EINVAL,
			       "fi_endpoint needs an fi_info and a place for its result");
	const struct fi_tx_attr tx = info->tx_attr ? *info->tx_attr : (struct fi_tx_attr){0};
	const struct fi_rx_attr rx = info->rx_attr ? *info->rx_attr : (struct fi_rx_attr){0};
	int error = ol_endpoint_find_options(domain, info, &options);

	if (error)
		return error;
	struct ol_endpoint *endpoint = ol_endpoint_new(domain, FI_CLASS_EP);
	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->handle.fid.fid.context = context;
	endpoint->handle.tx_flags = tx.op_flags;
	endpoint->handle.rx_flags = rx.op_flags & OL_RX_OP_FLAGS;
	endpoint->caps = info->caps;
	endpoint->order = order_of(info);
	endpoint->options = options;
	endpoint->length_max = options.datagram ? OL_DATAGRAM_MAX : OL_LENGTH_MAX;
	ol_endpoint_init_sizes(endpoint);
	error = ol_endpoint_check_pipeline(endpoint, ol_endpoint_pipeline(endpoint), &config,
					   &reason);
	if (error)
		ol_alert("%s", reason.text);
	else if (options.connected)
		error = ol_msg_ep_open(endpoint, info);
	else
		error = ol_proto_ep_new(domain, &options, &endpoint->proto);
	if (error) {
		destroy(endpoint);
		return error;
	}
	endpoint->rx.ep = endpoint->proto;
	*opened = &endpoint->handle.fid;
	return 0;
}

int ol_endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		     void *context)
{
	struct ol_startup startup;

	ol_startup_begin(&startup);
	return ol_startup_end(&startup, "fi_endpoint", open_endpoint(fid, info, opened, context));
}
