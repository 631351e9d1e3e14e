/*
 * The timer of an ol_proto_ep that serves connected endpoints. It probes idle peers, so that one
 * that has died is reported although nothing is sent to it, and it times a client's request.
 */
#include "proto/cm/keepalive.h"
#include "proto/connected/step.h"

#define PROBES_A_TICK 64 /* on average */

static void tend_request(struct ol_connected *client, uint64_t now)
{
	const struct ol_asking *asking = client->asking;
	char name[OL_NAME_TEXT_MAX];

	if (!asking->taken && !asking->waits_turn)
		return;
	if (now > asking->since + client->rx->ep->domain->settings.peer_timeout) {
		ol_alert("listener %s has not accepted a request within FI_ONLOAD_PEER_TIMEOUT; %s",
			 ol_name_text(&asking->listener, name),
			 asking->taken
				 ? "let its host reach this one, and look at its output"
				 : "its backlog is full, so have it accept, or raise FI_BACKLOG");
		ol_connected_end(client, FI_ETIMEDOUT, OL_NO_DATA);
	} else if (!asking->taken) {
		ol_connected_ask(client);
	}
}

static void tick(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, connected.tick);
	struct ol_connected *client = ep->connected.client;
	const uint32_t rounds = 1 + ep->peers.count / PROBES_A_TICK;
	const uint32_t round = ep->connected.round++ % rounds;
	const uint64_t now = ol_now();

	if (client && client->state == OL_REQUESTING)
		tend_request(client, now);
	ol_for_each_peer(peer, ep)
		if (peer->entry.key % rounds == round && ol_keepalive_is_unwatched(&peer->conn))
			ol_keepalive_probe(&peer->conn);
	if (ep->peers.count || (client && client->state == OL_REQUESTING))
		ol_timer_arm(&ep->domain->progress.timers, timer, now + OL_CONNECTED_TICK);
}

void ol_connected_init(struct ol_proto_ep *ep)
{
	ol_timer_init(&ep->connected.tick, tick);
}
