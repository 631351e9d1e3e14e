#include "proto/msg/linger.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/cm/delivery.h"
#include "proto/cm/keepalive.h"
#include "proto/cm/session.h"
#include "proto/msg/message.h"

#define BYE_TIME (50 * OL_MS) /* short, since without BYE the peer finds out by itself */
#define LINGER_SPIN OL_MS

/* The first for NULL. One peer is looked up anew each time, since its teardown may free it. */
static struct ol_peer *next_closing(const struct ol_proto_ep *ep, uint64_t id, struct ol_peer *peer)
{
	if (id == OL_ALL_PEERS)
		return ol_entry_of(peer ? ol_table_next(&ep->peers, &peer->entry)
					: ol_table_from(&ep->peers, 0),
				   struct ol_peer);
	peer = peer ? NULL : ol_peer_find(ep, id);
	return peer && peer->closing ? peer : NULL;
}

#define for_each_closing(peer, ep, id)                                                             \
	for (struct ol_peer * (peer) = NULL; ((peer) = next_closing(ep, id, peer));)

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
static struct ol_peer *linger(struct ol_proto_ep *ep, uint64_t id, uint64_t patience)
{
	struct ol_progress *progress = &ep->domain->progress;
	uint64_t worked_at = ol_now();
	uint64_t looked_at = worked_at;
	uint64_t waited = 0;

	for (;;) {
		struct ol_peer *owed = NULL;

		for_each_closing(peer, ep, id) {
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

static size_t count_posted(const struct ol_proto_ep *ep, uint64_t id)
{
	size_t count = 0;

	for_each_closing(peer, ep, id)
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

void ol_say_goodbye(struct ol_proto_ep *ep, uint64_t id)
{
	struct ol_peer *owed;
	size_t before;

	/* Check that local peers are alive: a ring accepts frames even if its reader has died. */
	for_each_closing(peer, ep, id)
		if (peer->conn.state == OL_CONN_READY && peer->conn.link->attr.local)
			ol_keepalive_probe(&peer->conn);
	/* The timeout starts again for as long as a slow receiver keeps taking messages. */
	do {
		before = count_posted(ep, id);
		owed = linger(ep, id, ep->domain->settings.peer_timeout);
	} while (owed && count_posted(ep, id) < before);
	if (owed)
		give_up_on(owed);
	for_each_closing(peer, ep, id)
		if (peer->conn.state == OL_CONN_READY)
			ol_send_control(peer, OL_BYE, 0, ol_delivery_received(peer));
	linger(ep, id, BYE_TIME);
}
