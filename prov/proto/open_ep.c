#include "proto/open.h"

#include <stdlib.h>

#include "link/links.h"
#include "proto/cm/cm.h"
#include "proto/cm/failover.h"
#include "proto/cm/keepalive.h"
#include "proto/cm/teardown.h"
#include "proto/connected/connected.h"
#include "proto/dispatch.h"
#include "proto/msg/linger.h"
#include "proto/msg/recv_watch.h"
#include "proto/msg/unexpected.h"
#include "proto/reopen.h"
#include "proto/restart.h"
#include "stats/stats.h"

/* This many endpoints are always polled, since the first frame for a parked link is slower. */
#define UNPARKED_EPS 2

static const struct ol_ep_upcalls upcalls = {
	.deliver = ol_peer_deliver,
	.deliver_on_lane = ol_lane_deliver,
	.tear_down = ol_conn_run_teardown,
	.restart = ol_peer_restart_ops,
	.lost = ol_recv_watch_peer_lost,
	.disconnected = ol_connected_peer_lost,
};

static void rail_changed(struct ol_link_host *host, struct ol_link *link, const char *cause)
{
	struct ol_proto_ep *ep = ol_container_of(host, struct ol_proto_ep, host);

	ol_failover_rail_changed(ep, link, cause);
	ol_reopen_arm(ep->domain);
}

void ol_ep_close_local_link(struct ol_proto_ep *ep)
{
	ol_progress_await_work_item(&ep->domain->progress);
	ol_links_close_local(&ep->host, &ep->links);
	ep->cm.local_link = NULL;
	ep->options.without_local_link = true;
}

int ol_ep_open(struct ol_proto_ep *ep, struct ol_proto_domain *domain,
	       const struct ol_ep_options *options)
{
	const struct ol_secret secret = ol_secret_make();
	const uint64_t incarnation = ol_secret_incarnation(&secret);

	*ep = (struct ol_proto_ep){
		.domain = domain,
		.options = *options,
		.upcalls = &upcalls,
		.secret = options->socket_names ? (struct ol_secret){0} : secret,
		.stats = ol_stats_open_endpoint(incarnation),
	};
	if (!ep->stats)
		return ol_fail_system(ENOMEM, "open an endpoint");
	ep->host = (struct ol_link_host){
		.progress = &domain->progress,
		.settings = &domain->settings,
		.stats = ep->stats,
		.rail_changed = rail_changed,
		.datagram = options->datagram,
		.connected = options->connected,
		.name = {.version = OL_NAME_VERSION,
			 .flags = (domain->settings.engine ? 0 : OL_NAME_CALLER) |
				  (options->socket_names ? OL_NAME_SERVER : 0),
			 .incarnation = incarnation},
	};
	ol_table_init(&ep->peers);
	ol_list_init(&ep->transmitters);
	ol_sendq_init(ep);
	ol_keepalive_init(ep);
	ol_recv_watch_init(ep);
	ol_cm_init(ep);
	ol_failover_init(ep);
	ol_connected_init(ep);
	ol_progress_await_work_item(&domain->progress);

	const struct ol_link_resources resources = {&options->address, domain->devices};
	const int error = ol_links_open(&ep->host, &resources, &ep->links);

	if (error) {
		ol_links_close(&ep->links);
		ol_stats_close_endpoint(ep->stats);
		return error;
	}
	ol_cm_choose_links(ep);
	ol_list_append(&domain->eps, &ep->node);
	domain->progress.parks = ++domain->ep_count > UNPARKED_EPS;
	ol_ep_count(1);
	ol_reopen_arm(domain);
	if (options->without_local_link)
		ol_ep_close_local_link(ep);
	return 0;
}

int ol_ep_start(struct ol_proto_ep *ep, struct ol_av_table *av_table,
		const struct ol_pipeline_config *config, bool listens)
{
	static struct ol_av_table empty;

	ep->av_table = av_table ? av_table : &empty;
	ep->config = *config;
	ep->host.listens = listens;
	return ol_pipeline_open(&ep->domain->progress, config, ep->stats, &ep->pipeline);
}

void ol_ep_forget(struct ol_proto_ep *ep, fi_addr_t address)
{
	struct ol_peer *peer = ol_peer_cached(ep, address);

	if (!peer)
		return;
	ep->by_address[address] = NULL;
	peer->address = FI_ADDR_NOTAVAIL;
	if (peer->delivery.state == OL_DELIVERY_LOST)
		peer->delivery = (struct ol_delivery){0};
	ol_peer_release(peer);
}

int ol_ep_close(struct ol_proto_ep *ep)
{
	ep->closing = true;
	for (size_t i = 0; i < OL_ALL_CONTEXTS; i++)
		if (ep->contexts[i])
			ol_unexpected_purge(ep->contexts[i]);
	if (!ep->closes_abruptly)
		ol_say_goodbye(ep, OL_ALL_PEERS);
	ol_progress_await_work_item(&ep->domain->progress);

	ep->host.closing = true;
	/*
	 * Fail all connections before tearing any down, because stopping one channel may deliver
	 * frames on others.
	 */
	ol_for_each_peer(peer, ep)
		ol_conn_fail(&peer->conn,
			     peer->conn.state == OL_CONN_READY ? FI_ENOTCONN : FI_ECONNABORTED,
			     "this endpoint is closing");
	for (struct ol_entry *entry = ol_table_from(&ep->peers, 0); entry;) {
		struct ol_peer *peer = ol_entry_of(entry, struct ol_peer);

		entry = ol_table_next(&ep->peers, entry);
		ol_conn_tear_down(&peer->conn);
		ol_peer_free(peer);
	}
	ol_table_destroy(&ep->peers);
	ol_links_close(&ep->links);
	ol_cm_stop(ep);
	ol_timer_cancel(&ep->keepalive.tick);
	ol_timer_cancel(&ep->recv_watch);
	ol_timer_cancel(&ep->connected.tick);
	ol_timer_cancel(&ep->failover.probe);
	ol_timer_cancel(&ep->sendq.retry);
	ol_progress_remove_poller(&ep->sendq.poller);
	if (ep->pipeline)
		ol_pipeline_close(ep->pipeline);
	ol_list_remove(&ep->node);
	ep->domain->progress.parks = --ep->domain->ep_count > UNPARKED_EPS;
	if (ol_list_empty(&ep->domain->eps))
		ol_reopen_stop(ep->domain);
	ol_ep_count(-1);
	ol_stats_close_endpoint(ep->stats);
	free(ep->by_address);
	return ep->close_error;
}
