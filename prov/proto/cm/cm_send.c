/* Sends, repeats and times this side's steps of a handshake. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/cm/cm_msg.h"
#include "proto/cm/delivery.h"
#include "proto/cm/keepalive.h"
#include "proto/core/flow.h"
#include "proto/core/sendq.h"

/* New handshakes in flight. Over shm each holds a descriptor, so the process has a limit too. */
#define DIALS_MAX 16
#define PROCESS_DIALS_MAX 64
#define TURN_TIME (500 * OL_MS) /* of silence, after which a peer stops holding up the others */
#define UD_ONLY_TRIES 4		/* after which first contact is also tried over UDP */
#define RETRY_MIN (4 * OL_MS)
#define RETRY_LOCAL (64 * OL_MS) /* the kernel has queued it, so it is most likely just waiting */
#define RETRY_MAX (250 * OL_MS)
#define RETRY_CONGESTED (500 * OL_US)
/* An interface that was reset has its routes back by then. */
#define NO_ROUTE_TIME (3 * OL_SECOND)

#define VISITS 4 /* buckets: all have been seen before the peers have grown by half */

/* In the process. Waits grow with their number, or in a storm the repeats crowd out the answers. */
static atomic_uint handshakes;

static uint64_t stretched(uint64_t time, uint64_t for_each)
{
	return ol_max(time, for_each * atomic_load_explicit(&handshakes, memory_order_relaxed));
}

static bool may_dial(const struct ol_port *port)
{
	return port->dial_count < ol_min(DIALS_MAX, ol_port_share(PROCESS_DIALS_MAX));
}

static void start_dialling(struct ol_peer *peer)
{
	peer->handshake->holds_turn = true;
	peer->handshake->heard_at = ol_now();
	peer->port->dial_count++;
	ol_handshake_step(peer, OL_PEER_DIALLING);
}

static void give_up_turn(struct ol_handshake *handshake)
{
	struct ol_port *port = handshake->peer->port;

	if (!handshake->holds_turn)
		return;
	handshake->holds_turn = false;
	port->dial_count--;
	while (may_dial(port) && !ol_list_empty(&port->waiting_dials)) {
		struct ol_peer *next =
			ol_list_first(&port->waiting_dials, struct ol_peer, watch_node);

		ol_list_remove(&next->watch_node);
		if (next->state == OL_PEER_WAITING)
			start_dialling(next);
	}
}

static void end_handshake(struct ol_peer *peer)
{
	struct ol_handshake *handshake = peer->handshake;

	if (!handshake)
		return;
	ol_timer_cancel(&handshake->timer);
	ol_chore_cancel(&handshake->switch_link);
	give_up_turn(handshake);
	ol_fd_close(&handshake->fds.reply);
	atomic_fetch_sub(&handshakes, handshake->counted);
	free(handshake);
	peer->handshake = NULL;
}

/* It would answer on the shm link if it lived: its name says so, and gives this very host. */
static bool must_be_local(const struct ol_port *port, const struct ol_name *name)
{
	const struct ol_name *own = &port->host.name;

	return (name->flags & OL_NAME_SHM) && !memcmp(name->ip, own->ip, sizeof(own->ip)) &&
	       !memcmp(name->gid, own->gid, sizeof(own->gid));
}

bool ol_handshake_missed_shm(const struct ol_peer *peer)
{
	const struct ol_handshake *handshake = peer->handshake;

	return peer->port->links[OL_LINK_SHM] && !handshake->local && !handshake->remote &&
	       must_be_local(peer->port, &peer->name);
}

static bool may_try_ud(const struct ol_peer *peer)
{
	return peer->port->links[OL_LINK_UD] && (peer->name.flags & OL_NAME_VERBS) &&
	       !(peer->name.flags & OL_NAME_SERVER);
}

/* Sends over the best link that might lead to the peer. */
static int seek(struct ol_peer *peer, struct ol_greeting *greeting, unsigned tries, bool remote)
{
	struct ol_port *port = peer->port;
	struct ol_link *const *links = port->links;
	int result;

	if (links[OL_LINK_SHM] && !remote) {
		result = ol_greeting_send(port, links[OL_LINK_SHM], &peer->name, greeting, NULL);
		if (peer->handshake)
			peer->handshake->local = result != -FI_ECONNREFUSED;
		if (result != -FI_ECONNREFUSED)
			return result;
		if (must_be_local(port, &peer->name)) {
			peer->gone = true;
			ol_peer_fail(peer, FI_ECONNREFUSED,
				     "it has closed, or its process has ended");
			return result;
		}
	}
	const bool has_ip = links[OL_LINK_UDP] && peer->name.port;

	if (may_try_ud(peer) && (tries < UD_ONLY_TRIES || tries % 2 || !has_ip)) {
		result = ol_greeting_send(port, links[OL_LINK_UD], &peer->name, greeting, NULL);
		if (!result || result == -FI_EAGAIN)
			return result;
	}
	if (!has_ip) {
		ol_peer_fail(peer, FI_EHOSTUNREACH,
			     "no link works at both ends, and %s has no IP address",
			     peer->name.port ? "this host" : "it");
		return -FI_EHOSTUNREACH;
	}
	result = ol_greeting_send(port, links[OL_LINK_UDP], &peer->name, greeting, NULL);
	if (result == -FI_ECONNREFUSED)
		ol_peer_fail(peer, FI_ECONNREFUSED, "its host says that its UDP port is closed");
	return result;
}

static int send_step(struct ol_peer *peer)
{
	struct ol_handshake *handshake = peer->handshake;
	struct ol_greeting greeting = ol_greeting_for(peer, OL_GREET_HELLO, handshake->nonce);

	if (peer->state == OL_PEER_DIALLING)
		return seek(peer, &greeting, handshake->tries, handshake->remote);
	if (peer->state == OL_PEER_PROBING) {
		if (!handshake->tries || !(peer->channel->gives & OL_RELIABLE))
			ol_send_control(peer, OL_PING, 0, 0);
		/* Repeating CONFIRM tells a peer that is away from a link that is broken. */
		if (!handshake->tries)
			return 0;
	}
	greeting.type = peer->state == OL_PEER_JOINED ? OL_GREET_ACCEPT : OL_GREET_CONFIRM;
	greeting.cookie = handshake->cookie;
	greeting.link = peer->link->kind;
	greeting.allowance = ol_throttle_allowance(peer);
	greeting.offer = handshake->offer;
	const int result = ol_greeting_send(peer->port, handshake->carrier, &peer->name, &greeting,
					    &handshake->fds);
	if (result == -FI_ECONNREFUSED)
		ol_peer_fail(peer, FI_ECONNRESET, "it went away while connecting");
	return result;
}

static void send_and_wait(struct ol_peer *peer)
{
	struct ol_handshake *handshake = peer->handshake;
	const int result = handshake->busy ? -FI_EAGAIN : send_step(peer);
	const uint64_t usual = handshake->local ? RETRY_LOCAL : RETRY_MIN;
	const uint64_t first = result == -FI_EAGAIN ? RETRY_CONGESTED : usual;
	const uint64_t doubled = (result == -FI_EAGAIN ? first : stretched(first, RETRY_MIN))
				 << ol_min(handshake->tries++, 10);
	const uint64_t longest = ol_min(stretched(RETRY_MAX, RETRY_MAX / DIALS_MAX),
					peer->port->core->settings.peer_timeout / 8);
	const uint64_t delay = ol_min(doubled, longest);

	if (result != -FI_ENETUNREACH && result != -FI_EADDRNOTAVAIL)
		handshake->unrouted_since = 0;
	else if (!handshake->unrouted_since)
		handshake->unrouted_since = ol_now();
	ol_timer_arm(&peer->port->core->task.timers, &handshake->timer,
		     ol_now() + delay / 2 + ol_random() % delay);
}

static void give_up(struct ol_peer *peer, int error, const char *cause, uint64_t time)
{
	char own[OL_NAME_TEXT_MAX];

	ol_peer_fail(peer, error, "%s for %.1f s, trying %s from %s", cause,
		     (double)time / OL_SECOND, may_try_ud(peer) ? "ud and udp" : "udp",
		     ol_name_text(&peer->port->host.name, own));
}

static void repeat(struct ol_timer *timer)
{
	struct ol_handshake *handshake = ol_container_of(timer, struct ol_handshake, timer);
	struct ol_peer *peer = handshake->peer;
	const uint64_t timeout = peer->port->core->settings.peer_timeout;
	const uint64_t now = ol_now();
	/* The kernel vouches for a local peer, and one with no engine may be computing. */
	const bool may_be_away = (handshake->local || (peer->name.flags & OL_NAME_CALLER)) &&
				 (!ol_list_empty(&peer->requests) || handshake->awaited ||
				  peer->delivery.state == OL_DELIVERY_UNCONFIRMED);

	if (peer->state == OL_PEER_FAILING)
		return;
	if (now > handshake->heard_at + stretched(TURN_TIME, TURN_TIME / DIALS_MAX))
		give_up_turn(handshake);
	ol_liveness_excuse(peer->port, timer, now, &handshake->heard_at);
	if (now > handshake->heard_at + timeout && !may_be_away) {
		give_up(peer, FI_ETIMEDOUT, "no answer to the handshake", timeout);
		return;
	}
	/* First, since the route may have come while this process was away. */
	send_and_wait(peer);
	if (handshake->unrouted_since && now > handshake->unrouted_since + NO_ROUTE_TIME)
		give_up(peer, FI_EHOSTUNREACH, "no route to it", NO_ROUTE_TIME);
}

void ol_handshake_step(struct ol_peer *peer, enum ol_peer_state state)
{
	if (peer->state == OL_PEER_FAILING)
		return;
	ol_list_remove(&peer->watch_node);
	if (!peer->handshake->counted)
		atomic_fetch_add(&handshakes, 1);
	peer->handshake->counted = true;
	peer->state = state;
	peer->handshake->tries = 0;
	send_and_wait(peer);
}

static void switch_link(struct ol_chore *chore)
{
	struct ol_handshake *handshake = ol_container_of(chore, struct ol_handshake, switch_link);
	struct ol_peer *peer = handshake->peer;

	if (peer->state == OL_PEER_FAILING)
		return;
	ol_handshake_drop_half(peer);
	ol_handshake_step(peer, OL_PEER_DIALLING);
}

void ol_handshake_drop_half(struct ol_peer *peer)
{
	struct ol_handshake *handshake = peer->handshake;

	/* In this state the channel's last frames are ignored. */
	if (peer->state != OL_PEER_FAILING)
		peer->state = OL_PEER_DIALLING;
	handshake->busy = true;
	ol_peer_drop_channel(peer);
	handshake->busy = false;
	handshake->nonce = ol_random();
	handshake->accepts = 0;
	peer->token = 0;
	ol_chore_cancel(&handshake->switch_link);
}

void ol_handshake_switch(struct ol_peer *peer, const char *cause)
{
	struct ol_handshake *handshake = peer->handshake;
	char name[OL_NAME_TEXT_MAX];

	if (!(handshake->failed_links & 1 << peer->link->kind)) {
		ol_warn("the %s link does not work for peer %s: %s",
			ol_link_names[peer->link->kind], ol_name_text(&peer->name, name), cause);
		peer->port->stats->fallbacks[OL_FALLBACK_LINK]++;
	}
	handshake->failed_links |= 1 << peer->link->kind;
	snprintf(handshake->last_cause, sizeof(handshake->last_cause), "%s (%s)", cause,
		 ol_link_names[peer->link->kind]);
	ol_task_defer(&peer->port->core->task, &handshake->switch_link);
}

struct ol_handshake *ol_handshake_begin(struct ol_peer *peer)
{
	struct ol_handshake *handshake = peer->handshake;

	if (handshake)
		return handshake;
	handshake = malloc(sizeof(*handshake));
	if (!handshake) {
		ol_peer_fail(peer, -ol_fail_system(ENOMEM, "connect to a peer"), "no memory");
		return NULL;
	}
	*handshake = (struct ol_handshake){
		.peer = peer, .nonce = ol_random(), .heard_at = ol_now(), .fds = OL_NO_FDS};
	ol_timer_init(&handshake->timer, repeat);
	ol_chore_init(&handshake->switch_link, switch_link);
	return peer->handshake = handshake;
}

void ol_connect(struct ol_peer *peer)
{
	struct ol_port *port = peer->port;

	if (peer->gone) {
		ol_peer_fail(peer, FI_ENOTCONN, "it has closed, or its process has ended");
	} else if (ol_delivery_bars(peer, &peer->name)) {
		ol_delivery_refuse(peer);
	} else if (!ol_handshake_begin(peer)) {
		return;
	} else if (may_dial(port)) {
		start_dialling(peer);
	} else {
		peer->state = OL_PEER_WAITING;
		ol_list_append(&port->waiting_dials, &peer->watch_node);
	}
}

/*
 * Finds peers that left without a word, and takes back what the others no longer have a right to.
 * A few with each new connection: all at once would hold a packet for every peer.
 */
static void visit_others(const struct ol_peer *newcomer)
{
	struct ol_port *port = newcomer->port;

	for (unsigned i = 0; i < VISITS; i++) {
		for (struct ol_entry *entry = ol_table_bucket(&port->peers, port->next_visit++);
		     entry; entry = entry->next) {
			struct ol_peer *peer = ol_entry_of(entry, struct ol_peer);

			ol_throttle_review(peer);
			if (port->probes_owed && peer != newcomer &&
			    ol_liveness_is_unwatched(peer)) {
				port->probes_owed--;
				ol_liveness_probe(peer);
			}
		}
	}
}

void ol_connect_complete(struct ol_peer *peer)
{
	struct ol_port *port = peer->port;
	const struct ol_core *core = port->core;
	char name[OL_NAME_TEXT_MAX];

	ol_info("connected to %s over %s", ol_name_text(&peer->name, name),
		ol_link_names[peer->link->kind]);
	if (peer->link->kind == OL_LINK_UDP && core->has_adapter && !core->settings.links_given)
		ol_alert("using UDP, which is slow, although this host has an RDMA adapter; "
			 "onload-info tells why, and FI_ONLOAD_LINKS silences this");
	peer->state = OL_PEER_READY;
	end_handshake(peer);
	if (peer->link->ops->confirmed)
		peer->link->ops->confirmed(peer->bottom);
	ol_throttle_welcome(peer);
	visit_others(peer);
	ol_outbox_update_gate(peer);
	if (!ol_outbox_empty(peer))
		ol_outbox_wake(peer);
}

void ol_connect_abandon(struct ol_peer *peer)
{
	if (peer->channel && peer->error != FI_ENOTCONN) {
		struct ol_greeting reset = ol_greeting_for(peer, OL_GREET_RESET, 0);

		reset.last_received = ol_delivery_received(peer);
		if (ol_delivery_bars(peer, &peer->name))
			reset.refusal = OL_REFUSE_LOST;
		seek(peer, &reset, 0, false);
	}
	end_handshake(peer);
}
