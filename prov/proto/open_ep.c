#include "proto/open.h"

#include <stdlib.h>
#include <unistd.h>

#include "link/links.h"
#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/failover.h"
#include "proto/cm/keepalive.h"
#include "proto/cm/session.h"
#include "proto/cm/teardown.h"
#include "proto/dispatch.h"
#include "proto/msg/message.h"
#include "proto/msg/recv_watch.h"
#include "proto/msg/unexpected.h"
#include "proto/reopen.h"
#include "proto/restart.h"
#include "stats/stats.h"

#define BYE_TIME (50 * OL_MS) /* short, since without BYE the peer finds out by itself */
#define LINGER_SPIN OL_MS
/* This many endpoints are always polled, since the first frame for a parked link is slower. */
#define UNPARKED_EPS 2

static const struct ol_ep_upcalls upcalls = {
	.deliver = ol_peer_deliver,
	.deliver_on_lane = ol_lane_deliver,
	.tear_down = ol_conn_run_teardown,
	.restart = ol_peer_restart_ops,
	.lost = ol_recv_watch_peer_lost,
};

static void rail_changed(struct ol_link_host *host, struct ol_link *link, const char *cause)
{
	struct ol_proto_ep *ep = ol_container_of(host, struct ol_proto_ep, host);

	ol_failover_rail_changed(ep, link, cause);
	ol_reopen_arm(ep->domain);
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
	return 0;
}

int ol_ep_start(struct ol_proto_ep *ep, struct ol_av_table *av_table,
		const struct ol_pipeline_config *config, bool listens)
{
	ep->av_table = av_table;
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

/*
 * Whether closing must wait for this peer. It does not wait for answers, or for a rendezvous that
 * is not an inject.
 */
static bool owes(struct ol_peer *peer)
{
	if (peer->conn.state == OL_CONN_IDLE)
		return false;
	/* A failing peer's teardown is waited for, since it finds out what was lost. */
	if (!ol_list_empty(&peer->sendq.requests) || peer->conn.state == OL_CONN_FAILING ||
	    peer->conn.state == OL_CONN_BROKEN || peer->delivery.state == OL_DELIVERY_UNCONFIRMED)
		return true;
	if (!peer->session.established)
		return false;
	ol_list_for_each(node, &peer->ops) {
		const struct ol_op *op = ol_container_of(node, struct ol_op, held);

		/* A write that the adapter has not finished may be an inject. */
		if (op->busy || ol_message_is_owed(op))
			return true;
	}
	if (!ol_sendq_empty(peer) || ol_session_owes(peer))
		return true;
	return peer->conn.channel && !peer->conn.channel->drained(peer->conn.channel);
}

/* Returns a peer that is still owed something at the deadline, or NULL. */
static struct ol_peer *linger(struct ol_proto_ep *ep, uint64_t patience)
{
	struct ol_progress *progress = &ep->domain->progress;
	uint64_t worked_at = ol_now();
	uint64_t looked_at = worked_at;
	uint64_t waited = 0;

	for (;;) {
		struct ol_peer *owed = NULL;

		ol_for_each_peer(peer, ep) {
			if (owes(peer)) {
				owed = peer;
				ol_keepalive_watch(&peer->conn);
			}
		}
		const uint64_t now = ol_now();
		/* If this process was stopped, the delay was its own. */
		waited += ol_min(now - looked_at, ol_keepalive_interval(ep));
		looked_at = now;
		if (!owed || waited > patience)
			return owed;
		ol_progress_woke(progress);
		ol_baton_give(&progress->baton);
		if (ol_progress_poll(progress))
			worked_at = now;
		else if (now > worked_at + LINGER_SPIN)
			usleep(200);
		ol_baton_take(&progress->baton);
	}
}

static size_t count_posted(const struct ol_proto_ep *ep)
{
	size_t count = 0;

	ol_for_each_peer(peer, ep)
		ol_list_for_each(node, &peer->ops)
			count += ol_container_of(node, struct ol_op, held)->posted;
	return count;
}

static void give_up_on(struct ol_peer *peer)
{
	struct ol_err_data *cause =
		ol_failure_text(peer, "it has not taken them within FI_ONLOAD_PEER_TIMEOUT",
				"check the network, and keep receivers running until senders "
				"have closed");

	ol_ep_note_undelivered(peer->ep, FI_ETIMEDOUT, cause);
	free(cause);
}

static void say_goodbye(struct ol_proto_ep *ep)
{
	struct ol_peer *owed;
	size_t before;

	/* Check that local peers are alive: a ring accepts frames even if its reader has died. */
	ol_for_each_peer(peer, ep)
		if (peer->conn.state == OL_CONN_READY && peer->conn.link->attr.local)
			ol_keepalive_probe(&peer->conn);
	/* The timeout starts again for as long as a slow receiver keeps taking messages. */
	do {
		before = count_posted(ep);
		owed = linger(ep, ep->domain->settings.peer_timeout);
	} while (owed && count_posted(ep) < before);
	if (owed)
		give_up_on(owed);
	ol_for_each_peer(peer, ep)
		if (peer->conn.state == OL_CONN_READY)
			ol_send_control(peer, OL_BYE, 0, ol_delivery_received(peer));
	linger(ep, BYE_TIME);
}

int ol_ep_close(struct ol_proto_ep *ep)
{
	ep->closing = true;
	for (size_t i = 0; i < OL_ALL_CONTEXTS; i++)
		if (ep->contexts[i])
			ol_unexpected_purge(ep->contexts[i]);
	if (!ep->closes_abruptly)
		say_goodbye(ep);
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
