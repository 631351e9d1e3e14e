#include "proto/core/peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/core/flow.h"
#include "proto/core/sendq.h"
#include "proto/msg/recv_watch.h"
#include "stats/stats.h"

/* With so many older peers probed for each new one, at most about half are dead and unnoticed. */
#define PROBES_FOR_EACH 2
#define PROBED_FROM 32 /* peers */

_Static_assert(sizeof(struct ol_peer) <= 392, "an active peer has 1 KiB, with its stages and link");

uint64_t ol_peer_id(const struct ol_proto_ep *ep, const struct ol_name *name)
{
	return ep->options.socket_names ? ol_name_socket_form(name).incarnation : name->incarnation;
}

struct ol_peer *ol_peer_find(const struct ol_proto_ep *ep, uint64_t id)
{
	return ol_entry_of(ol_table_find(&ep->peers, id), struct ol_peer);
}

static void run_teardown(struct ol_work_item *work_item)
{
	struct ol_peer *peer = ol_container_of(work_item, struct ol_peer, teardown);

	ol_peer_tear_down(peer);
	ol_peer_resume(peer);
}

struct ol_peer *ol_peer_get(struct ol_proto_ep *ep, const struct ol_name *name, bool calls)
{
	const uint64_t id = ol_peer_id(ep, name);
	struct ol_peer *peer = ol_peer_find(ep, id);

	if (peer)
		return peer;
	peer = malloc(sizeof(*peer));
	if (!peer) {
		ol_fail_system(ENOMEM, "keep track of a peer");
		return NULL;
	}
	*peer = (struct ol_peer){
		.ep = ep, .entry.key = id, .address = FI_ADDR_NOTAVAIL, .name = *name};
	ol_list_init(&peer->ops);
	ol_list_init(&peer->requests);
	ol_list_init(&peer->replies);
	ol_list_init(&peer->streams);
	ol_list_init(&peer->pending_node);
	ol_list_init(&peer->watch_node);
	ol_work_item_init(&peer->teardown, run_teardown);
	ol_table_add(&ep->peers, &peer->entry);
	/* Those that we call in a burst count as one, or every all-to-all would be slowed. */
	if (ep->peers.count > PROBED_FROM)
		ep->probes_owed = ol_min(calls ? ep->probes_owed + PROBES_FOR_EACH
					       : ol_max(ep->probes_owed, PROBES_FOR_EACH),
					 ep->peers.count);
	return peer;
}

int ol_peer_resolve(struct ol_proto_ep *ep, fi_addr_t address, struct ol_peer **peer)
{
	const struct ol_name *name = ol_av_table_name(ep->av_table, address);

	if (!name)
		return ol_fail(FI_EINVAL, "address %lld is not in the address vector",
			       (long long)address);
	if (address >= ep->address_count) {
		/* From calloc, so that the pages of unused addresses are never touched. */
		struct ol_peer **table = calloc(ep->av_table->capacity, sizeof(void *));

		if (!table)
			return ol_fail_system(ENOMEM, "keep track of a peer");
		ol_for_each_peer(known, ep)
			if (known->address != FI_ADDR_NOTAVAIL)
				table[known->address] = known;
		free(ep->by_address);
		ep->by_address = table;
		ep->address_count = ep->av_table->capacity;
	}
	*peer = ep->by_address[address] = ol_peer_get(ep, name, false);
	if (!*peer)
		return -FI_ENOMEM;
	(*peer)->address = address;
	return 0;
}

void ol_peer_free(struct ol_peer *peer)
{
	ol_table_remove(&peer->ep->peers, &peer->entry);
	free(peer->cma);
	free(peer);
}

void ol_peer_release(struct ol_peer *peer)
{
	/* After FI_ENOMEM only our count can show the sender that its message was dropped here. */
	if (peer->state == OL_CONN_IDLE && peer->address == FI_ADDR_NOTAVAIL &&
	    peer->error != FI_ENOMEM)
		ol_peer_free(peer);
}

void ol_peer_resume(struct ol_peer *peer)
{
	if (peer->state == OL_CONN_IDLE &&
	    (!ol_list_empty(&peer->requests) || peer->delivery.state == OL_DELIVERY_UNCONFIRMED))
		ol_connect(peer);
	ol_peer_release(peer);
}

void ol_peer_fail_with(struct ol_peer *peer, int error, const char *cause, const char *remedy)
{
	peer->discards |= error == FI_ENOMEM || error == FI_ENORX;
	if (peer->state == OL_CONN_FAILING)
		return;
	peer->cause = ol_failure_text(peer, cause, remedy);
	/* FI_ENOTCONN is an orderly close. */
	if (error != FI_ENOTCONN && !peer->ep->closing) {
		ol_warn("%s", peer->cause ? peer->cause->bytes : cause);
		peer->ep->stats->peer_failures++;
	}
	peer->error = error;
	peer->failed_after = peer->ep->domain->op_serial;
	peer->state = OL_CONN_FAILING;
	peer->short_limit = 0;
	ol_progress_defer(&peer->ep->domain->progress, &peer->teardown);
}

void ol_peer_fail(struct ol_peer *peer, int error, const char *format, ...)
{
	char cause[OL_LINE_MAX / 2];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	ol_peer_fail_with(peer, error, cause, ol_remedy_for(error));
}

void ol_peer_reject(struct ol_peer *peer, const char *what)
{
	peer->discards = true;
	ol_peer_fail(peer, FI_EIO, "it sent %s", what);
}

bool ol_peer_is_unreachable(const struct ol_peer *peer)
{
	const int error = peer->error;

	/* Only over shm does `alive` speak of the process, and not of the channel. */
	return peer->gone || error == FI_ETIMEDOUT || error == FI_ECONNREFUSED ||
	       error == FI_EHOSTUNREACH || error == FI_EKEYREJECTED ||
	       (peer->channel && peer->link->kind == OL_LINK_SHM &&
		!peer->link->ops->alive(peer->bottom));
}

static void stop_link(struct ol_peer *peer)
{
	if (peer->bottom)
		peer->link->ops->stop(peer->bottom);
}

static void close_pipe(struct ol_peer *peer)
{
	if (peer->channel && peer->channel != peer->bottom)
		ol_pipe_close(peer->channel);
	peer->channel = NULL;
}

static void destroy_channel(struct ol_peer *peer)
{
	struct ol_progress *progress = &peer->ep->domain->progress;
	struct ol_channel *bottom = peer->bottom;
	const bool in_item = progress->in_work_item;
	bool was_engine = false;

	if (!bottom)
		return;
	peer->bottom = NULL;
	ol_flow_close(peer);
	if (in_item)
		ol_progress_unlock(progress, &was_engine);
	peer->link->ops->destroy(bottom);
	if (in_item)
		ol_progress_relock(progress, was_engine);
}

static void close_stats(struct ol_peer *peer)
{
	if (peer->stats)
		ol_stats_close_peer(peer->ep->stats, peer->stats);
	peer->stats = NULL;
}

void ol_peer_drop_channel(struct ol_peer *peer)
{
	stop_link(peer);
	ol_delivery_abandon(peer);
	close_pipe(peer);
	destroy_channel(peer);
	close_stats(peer);
	peer->discards = false;
}

static void collect_doomed(struct ol_peer *peer, struct ol_list *doomed)
{
	ol_list_init(doomed);
	ol_list_for_each_safe(node, &peer->ops) {
		const struct ol_op *op = ol_container_of(node, struct ol_op, held);

		/* What was posted since the failure is left for the next connection. */
		if (op->in_requests && op->serial > peer->failed_after && !peer->ep->closing)
			continue;
		ol_list_unlink(node);
		ol_list_append(doomed, node);
	}
}

void ol_peer_tear_down(struct ol_peer *peer)
{
	struct ol_list doomed;

	stop_link(peer);
	collect_doomed(peer, &doomed);
	const bool lost_messages = ol_delivery_assess(peer, &doomed);
	const bool failed = ol_peer_is_unreachable(peer) || ol_delivery_bars(peer, &peer->name);

	ol_connect_abandon(peer);
	close_pipe(peer);
	ol_sendq_stop(peer);
	ol_list_remove(&peer->watch_node);
	destroy_channel(peer);
	while (!ol_list_empty(&doomed)) {
		struct ol_op *op = ol_list_first(&doomed, struct ol_op, held);

		/* Its copy, if it had one, went with the channel. */
		op->busy = false;
		ol_op_finish(op, peer->error);
	}
	ol_recv_watch_peer_lost(peer, failed);
	if (lost_messages)
		ol_delivery_report(peer);
	close_stats(peer);
	free(peer->cause);
	peer->cause = NULL;
	peer->token = peer->flow_serial = peer->told_serial = 0;
	peer->flow_level = peer->told_level = OL_FLOW_FREE;
	peer->spent = peer->spent_when_asked = peer->credit_log = 0;
	peer->unreadable = peer->discards = false;
	if (peer->ep->options.socket_names) {
		/* Another process may take the address over. */
		peer->name = ol_name_socket_form(&peer->name);
		peer->gone = peer->said_goodbye = false;
	}
	ol_work_item_cancel(&peer->teardown);
	peer->state = OL_CONN_IDLE;
}
