#include "api/msg_ep.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "api/address.h"
#include "api/passive.h"
#include "api/unsupported.h"
#include "proto/open.h"

struct ol_msg_ep {
	struct ol_connected connected;
	/* For a client only `client` is used, and names the listener. */
	struct ol_connect_request request;
	struct fid *handle;	/* of that request, until it is answered */
	uint16_t listener_port; /* not 0 if the endpoint is an accepted one */
};

static struct ol_endpoint *endpoint_of(struct fid_ep *fid)
{
	return ol_ep(fid)->endpoint;
}

static void post_event(struct ol_connected *connected, int error, struct ol_connect_data data)
{
	struct ol_endpoint *endpoint = ol_container_of(connected->rx, struct ol_endpoint, rx);
	struct fid *fid = &endpoint->handle.fid.fid;

	if (error)
		ol_eq_post_error(endpoint->eq, fid, error, data.bytes, data.length);
	else
		ol_eq_post_cm(endpoint->eq,
			      connected->state == OL_CONNECTED ? FI_CONNECTED : FI_SHUTDOWN, fid,
			      NULL, data);
}

static int connect_to(struct fid_ep *fid, const void *address, const void *bytes, size_t length)
{
	struct ol_endpoint *endpoint = endpoint_of(fid);
	struct ol_msg_ep *msg_ep = endpoint->msg_ep;
	struct ol_name listener;

	if (!address || !ol_address_read(FI_SOCKADDR, address, &listener) || !listener.port)
		return ol_fail(FI_EINVAL, "fi_connect needs an IP socket address with a port");
	int error = ol_check_connect_data(bytes, length);

	if (error || (error = ol_endpoint_enable(endpoint)))
		return error;
	ol_control_enter(endpoint->domain);
	if (msg_ep->listener_port || msg_ep->connected.state != OL_UNCONNECTED) {
		error = ol_fail(FI_EOPBADSTATE, "an endpoint connects or accepts only once");
	} else {
		msg_ep->request.client = listener;
		error = ol_connected_request(&msg_ep->connected, &listener,
					     (struct ol_connect_data){bytes, length});
	}
	ol_control_leave(endpoint->domain);
	return error;
}

static int accept_request(struct fid_ep *fid, const void *bytes, size_t length)
{
	struct ol_endpoint *endpoint = endpoint_of(fid);
	struct ol_msg_ep *msg_ep = endpoint->msg_ep;

	if (!msg_ep->handle)
		return ol_fail(FI_EOPBADSTATE, "fi_accept needs an endpoint that was opened for a "
					       "request, and accepts only once");
	int error = ol_check_connect_data(bytes, length);

	if (error || (error = ol_endpoint_enable(endpoint)))
		return error;
	ol_control_enter(endpoint->domain);
	error = ol_connected_accept(&msg_ep->connected, &msg_ep->request,
				    (struct ol_connect_data){bytes, length});
	ol_control_leave(endpoint->domain);
	if (error)
		return error;
	ol_passive_settle(msg_ep->handle, &msg_ep->request, true);
	msg_ep->handle = NULL;
	return 0;
}

static int shut_down(struct fid_ep *fid, uint64_t flags)
{
	struct ol_endpoint *endpoint = endpoint_of(fid);
	struct ol_connected *connected = &endpoint->msg_ep->connected;
	int error = ol_check_flags(flags, 0, "fi_shutdown");

	if (error)
		return error;
	ol_control_enter(endpoint->domain);
	error = connected->state == OL_UNCONNECTED
			? ol_fail(FI_ENOTCONN, "the endpoint has not connected")
			: ol_connected_shut_down(connected, !endpoint->closes_abruptly);
	ol_control_leave(endpoint->domain);
	return error;
}

static int give_name(const struct ol_name *name, void *address, size_t *length)
{
	if (!length)
		return ol_fail(FI_EINVAL, "an address needs a length");
	return ol_address_give(FI_SOCKADDR, name, address, length) ? 0 : -FI_ETOOSMALL;
}

/* An accepted endpoint is known by its listener's address, as a socket is. */
static int get_name(fid_t fid, void *address, size_t *length)
{
	const struct ol_endpoint *endpoint = ol_endpoint(fid);
	struct ol_name name;

	if (!endpoint->msg_ep->listener_port)
		return give_name(&endpoint->proto->host.name, address, length);
	ol_name_from_sockaddr(&name, &endpoint->options.address);
	name.port = endpoint->msg_ep->listener_port;
	return give_name(&name, address, length);
}

static int set_name(fid_t fid, void *address, size_t length)
{
	struct ol_endpoint *endpoint = ol_endpoint(fid);
	struct ol_name name;

	if (endpoint->enabled || endpoint->msg_ep->listener_port)
		return ol_fail(FI_EOPBADSTATE, "fi_setname is for a client, before fi_enable");
	const int error =
		ol_address_take_own(&endpoint->domain->proto.settings, address, length, &name);

	return error ? error : ol_endpoint_move(endpoint, &name);
}

static int get_peer(struct fid_ep *fid, void *address, size_t *length)
{
	const struct ol_name *name = &endpoint_of(fid)->msg_ep->request.client;

	return name->port ? give_name(name, address, length)
			  : ol_fail(FI_ENOTCONN, "the endpoint has not connected");
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = set_name,
	.getname = get_name,
	.getpeer = get_peer,
	.connect = connect_to,
	.listen = OL_UNSUPPORTED,
	.accept = accept_request,
	.reject = OL_UNSUPPORTED,
	.shutdown = shut_down,
	.join = OL_UNSUPPORTED,
};

int ol_msg_ep_open(struct ol_endpoint *endpoint, const struct fi_info *info)
{
	struct ol_msg_ep *msg_ep = endpoint->msg_ep = calloc(1, sizeof(*msg_ep));
	struct ol_passive_bequest bequest = {0};

	if (!msg_ep)
		return ol_fail_system(ENOMEM, "open an endpoint");
	msg_ep->connected = (struct ol_connected){
		.rx = &endpoint->rx, .tx = &endpoint->tx, .changed = post_event};
	endpoint->handle.fid.cm = &cm_ops;
	const int error = info->handle ? ol_passive_take(info->handle, &bequest) : 0;

	if (error)
		return error;
	if (bequest.has_request) {
		msg_ep->handle = info->handle;
		msg_ep->request = bequest.request;
		msg_ep->listener_port = bequest.name.port;
		bequest.name.port = 0;
	}
	if (info->handle)
		ol_name_to_sockaddr(&bequest.name, &endpoint->options.address);
	return bequest.has_request
		       ? 0
		       : ol_proto_ep_new(endpoint->domain, &endpoint->options, &endpoint->proto);
}

static bool can_share(const struct ol_proto_ep *proto, const struct ol_endpoint *endpoint,
		      const struct ol_pipeline_config *config)
{
	const struct ol_ep_options *has = &proto->options;
	const struct ol_ep_options *wants = &endpoint->options;
	struct ol_name names[2];

	if (!proto->connected.accepted)
		return false;
	ol_name_from_sockaddr(&names[0], &has->address);
	ol_name_from_sockaddr(&names[1], &wants->address);
	return names[0].incarnation == names[1].incarnation &&
	       has->without_local_link == wants->without_local_link &&
	       has->strict_order == wants->strict_order && has->write_order == wants->write_order &&
	       has->counts_accesses == wants->counts_accesses &&
	       proto->host.listens == ol_endpoint_listens(endpoint) &&
	       !memcmp(&proto->config, config, sizeof(*config));
}

/* Finds or opens the ol_proto_ep that the domain's accepted endpoints of this kind share. */
static int share_proto_ep(struct ol_endpoint *endpoint, const struct ol_pipeline_config *config)
{
	struct ol_proto_domain *domain = &endpoint->domain->proto;

	ol_list_for_each(node, &domain->eps) {
		struct ol_proto_ep *proto = ol_container_of(node, struct ol_proto_ep, node);

		if (can_share(proto, endpoint, config)) {
			endpoint->proto = proto;
			return 0;
		}
	}
	struct ol_proto_ep *proto = malloc(sizeof(*proto));
	int error = proto ? ol_ep_open(proto, domain, &endpoint->options)
			  : ol_fail_system(ENOMEM, "open an endpoint");

	if (!error && (error = ol_ep_start(proto, NULL, config, ol_endpoint_listens(endpoint))))
		ol_ep_close(proto);
	if (error)
		free(proto);
	else
		endpoint->proto = proto;
	return error;
}

int ol_msg_ep_start(struct ol_endpoint *endpoint, const struct ol_pipeline_config *config)
{
	const bool accepted = endpoint->msg_ep->listener_port;
	const int error = accepted ? share_proto_ep(endpoint, config)
				   : ol_ep_start(endpoint->proto, NULL, config,
						 ol_endpoint_listens(endpoint));

	if (error)
		return error;
	endpoint->proto->connected.accepted += accepted;
	endpoint->rx.ep = endpoint->proto;
	endpoint->msg_ep->connected.shares_queue = endpoint->shared_rx;
	return 0;
}

int ol_msg_ep_stop(struct ol_endpoint *endpoint)
{
	struct ol_msg_ep *msg_ep = endpoint->msg_ep;

	if (msg_ep->handle)
		ol_passive_settle(msg_ep->handle, &msg_ep->request, false);
	if (!endpoint->enabled)
		return 0;
	ol_control_enter(endpoint->domain);
	const int error = ol_connected_close(&msg_ep->connected, !endpoint->closes_abruptly);

	if (msg_ep->listener_port && --endpoint->proto->connected.accepted)
		endpoint->proto = NULL;
	ol_control_leave(endpoint->domain);
	return error;
}
