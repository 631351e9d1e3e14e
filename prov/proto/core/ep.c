#include "proto/core/ep.h"

#include <stdlib.h>
#include <unistd.h>

#include "link/shm/shm.h"
#include "link/udp/udp.h"
#include "link/verbs/verbs.h"
#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/keepalive.h"
#include "proto/msg/message.h"
#include "proto/msg/recv_watch.h"
#include "proto/msg/unexpected.h"
#include "stats/stats.h"

#define BYE_TIME (50 * OL_MS) /* a farewell only saves the peer from finding out by itself */
#define LINGER_SPIN OL_MS

static atomic_uint open_ports;

unsigned ol_port_share(unsigned total)
{
	return ol_max(total / ol_max(atomic_load(&open_ports), 1), 1);
}

static void close_links(struct ol_port *port)
{
	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++)
		if (port->links[kind])
			port->links[kind]->ops->close(port->links[kind]);
}

/* Returns the error of a link that did not open, or 0 if the endpoint can do without it. */
static int excuse(const struct ol_port *port, enum ol_link_kind kind, int error)
{
	if (!error || ol_ran_out(-error) || ol_settings_require(&port->core->settings, kind) ||
	    (kind == OL_LINK_UDP && port->options.socket_names))
		return error;
	if (ol_settings_allow(&port->core->settings, kind))
		ol_alert("going on without the %s link: %s; see onload-info", ol_link_names[kind],
			 fi_strerror(-error));
	return 0;
}

static int open_verbs(struct ol_port *port)
{
	struct ol_link **links = port->links;
	struct ol_reason reason;
	const int error = ol_verbs_open(&port->host, port->core->device, &links[OL_LINK_UD],
					&links[OL_LINK_RC], &reason);

	if (!error)
		return 0;
	links[OL_LINK_UD] = links[OL_LINK_RC] = NULL;
	ol_alert("an endpoint cannot use the RDMA device: %s", reason.text);
	return port->core->settings.links_given ? error : 0;
}

/* With the default list, whatever works will do; a link that was asked for must open. */
static int open_links(struct ol_port *port)
{
	struct ol_link **links = port->links;
	int error = 0;

	if (port->options.address.any.sa_family != AF_UNSPEC)
		error = excuse(
			port, OL_LINK_UDP,
			ol_udp_open(&port->host, &port->options.address, &links[OL_LINK_UDP]));
	if (!error && ol_settings_allow(&port->core->settings, OL_LINK_SHM))
		error = excuse(port, OL_LINK_SHM, ol_shm_open(&port->host, &links[OL_LINK_SHM]));
	if (!error && port->core->device)
		error = open_verbs(port);
	if (!error && !links[OL_LINK_UDP] && !links[OL_LINK_SHM] && !links[OL_LINK_UD])
		return ol_fail(FI_ENETDOWN, "no link can be opened");
	return error;
}

int ol_port_open(struct ol_port *port, struct ol_core *core, const struct ol_port_options *options)
{
	const struct ol_secret secret = ol_secret_make();
	const uint64_t incarnation = ol_secret_incarnation(&secret);

	*port = (struct ol_port){
		.core = core,
		.options = *options,
		.secret = options->socket_names ? (struct ol_secret){0} : secret,
		.stats = ol_stats_open_endpoint(incarnation),
	};
	if (!port->stats)
		return ol_fail_system(ENOMEM, "open an endpoint");
	port->host = (struct ol_link_host){
		.task = &core->task,
		.settings = &core->settings,
		.stats = port->stats,
		.name = {.version = OL_NAME_VERSION,
			 .flags = (core->settings.engine ? 0 : OL_NAME_CALLER) |
				  (options->socket_names ? OL_NAME_SERVER : 0),
			 .incarnation = incarnation},
	};
	ol_table_init(&port->peers);
	ol_list_init(&port->transmitters);
	ol_outbox_init(port);
	ol_liveness_init(port);
	ol_vigil_init(port);
	ol_answer_init(port);
	ol_task_await_chore(&core->task);

	const int error = open_links(port);
	if (error) {
		close_links(port);
		ol_stats_close_endpoint(port->stats);
		return error;
	}
	ol_list_append(&core->ports, &port->node);
	atomic_fetch_add(&open_ports, 1);
	return 0;
}

int ol_port_start(struct ol_port *port, struct ol_directory *directory,
		  const struct ol_recipe *recipe, bool listens)
{
	port->directory = directory;
	port->recipe = *recipe;
	port->host.listens = listens;
	return ol_pipeline_open(&port->core->task, recipe, port->stats, &port->pipeline);
}

void ol_port_forget(struct ol_port *port, fi_addr_t address)
{
	struct ol_peer *peer = ol_peer_cached(port, address);

	if (!peer)
		return;
	port->by_address[address] = NULL;
	peer->address = FI_ADDR_NOTAVAIL;
	if (peer->delivery.state == OL_DELIVERY_LOST)
		peer->delivery = (struct ol_delivery){0};
	ol_peer_release(peer);
}

/* Except for injects, offers that were not fetched and answers that have not come are abandoned. */
static bool owes(struct ol_peer *peer)
{
	if (peer->state == OL_PEER_IDLE)
		return false;
	/* A failing peer's teardown is waited for, since it finds out what was lost. */
	if (!ol_list_empty(&peer->requests) || peer->state == OL_PEER_FAILING ||
	    peer->delivery.state == OL_DELIVERY_UNCONFIRMED)
		return true;
	if (peer->state != OL_PEER_READY)
		return false;
	ol_list_for_each(node, &peer->ops) {
		const struct ol_op *op = ol_container_of(node, struct ol_op, held);

		/* A write that the adapter has not finished may be an inject. */
		if (op->busy || ol_message_is_owed(op))
			return true;
	}
	return !ol_outbox_empty(peer) || !peer->channel->drained(peer->channel);
}

/* Returns a peer that is still owed something at the deadline, or NULL. */
static struct ol_peer *linger(struct ol_port *port, uint64_t patience)
{
	struct ol_task *task = &port->core->task;
	uint64_t worked_at = ol_now();
	uint64_t looked_at = worked_at;
	uint64_t waited = 0;

	for (;;) {
		struct ol_peer *owed = NULL;

		ol_for_each_peer(peer, port) {
			if (owes(peer)) {
				owed = peer;
				ol_liveness_watch(peer);
			}
		}
		const uint64_t now = ol_now();
		/* If this process was stopped, the delay was its own. */
		waited += ol_min(now - looked_at, ol_liveness_interval(port));
		looked_at = now;
		if (!owed || waited > patience)
			return owed;
		ol_task_woke(task);
		ol_baton_give(&task->baton);
		if (ol_task_poll(task))
			worked_at = now;
		else if (now > worked_at + LINGER_SPIN)
			usleep(200);
		ol_baton_take(&task->baton);
	}
}

static size_t count_posted(const struct ol_port *port)
{
	size_t count = 0;

	ol_for_each_peer(peer, port)
		ol_list_for_each(node, &peer->ops)
			count += ol_container_of(node, struct ol_op, held)->posted;
	return count;
}

void ol_port_note_undelivered(struct ol_port *port, int error, const struct ol_detail *cause)
{
	ol_alert("an endpoint is closing with messages undelivered: %s",
		 cause ? cause->bytes : fi_strerror(error));
	port->close_error = -error;
}

static void give_up_on(struct ol_peer *peer)
{
	struct ol_detail *cause =
		ol_failure_text(peer, "it has not taken them within FI_ONLOAD_PEER_TIMEOUT",
				"check the network, and keep receivers running until senders "
				"have closed");

	ol_port_note_undelivered(peer->port, FI_ETIMEDOUT, cause);
	free(cause);
}

static void say_goodbye(struct ol_port *port)
{
	struct ol_peer *owed;
	size_t before;

	/* A ring takes frames even if its reader has died, and nothing else would notice that. */
	ol_for_each_peer(peer, port)
		if (peer->state == OL_PEER_READY && peer->link->kind == OL_LINK_SHM)
			ol_liveness_probe(peer);
	/* A receiver that is slow, but is taking them, gets more time. */
	do {
		before = count_posted(port);
		owed = linger(port, port->core->settings.peer_timeout);
	} while (owed && count_posted(port) < before);
	if (owed)
		give_up_on(owed);
	ol_for_each_peer(peer, port)
		if (peer->state == OL_PEER_READY)
			ol_send_control(peer, OL_BYE, 0, ol_delivery_received(peer));
	linger(port, BYE_TIME);
}

int ol_port_close(struct ol_port *port)
{
	port->closing = true;
	for (size_t i = 0; i < OL_CONTEXTS_MAX; i++)
		if (port->contexts[i])
			ol_unexpected_purge(port->contexts[i]);
	if (!port->closes_abruptly)
		say_goodbye(port);
	ol_task_await_chore(&port->core->task);

	port->host.closing = true;
	/* All first, because stopping one channel may deliver frames on others. */
	ol_for_each_peer(peer, port)
		ol_peer_fail(peer, peer->state == OL_PEER_READY ? FI_ENOTCONN : FI_ECONNABORTED,
			     "this endpoint is closing");
	for (struct ol_entry *entry = ol_table_from(&port->peers, 0); entry;) {
		struct ol_peer *peer = ol_entry_of(entry, struct ol_peer);

		entry = ol_table_next(&port->peers, entry);
		ol_peer_tear_down(peer);
		ol_peer_free(peer);
	}
	ol_table_destroy(&port->peers);
	close_links(port);
	ol_answer_stop(port);
	ol_timer_cancel(&port->sweep);
	ol_timer_cancel(&port->vigil);
	ol_timer_cancel(&port->retry);
	ol_task_remove_poller(&port->worker);
	if (port->pipeline)
		ol_pipeline_close(port->pipeline);
	ol_list_remove(&port->node);
	atomic_fetch_sub(&open_ports, 1);
	ol_stats_close_endpoint(port->stats);
	free(port->by_address);
	return port->close_error;
}
