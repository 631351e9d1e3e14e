#include "proto/cm/keepalive.h"

#include <stdio.h>

#include "proto/cm/cm_msg.h"
#include "proto/core/sendq.h"

#define TICK_INTERVAL (250 * OL_MS)
#define ASK_EVERY 16 /* sweeps, at the rarest */

uint64_t ol_keepalive_interval(const struct ol_proto_ep *ep)
{
	return ol_min(TICK_INTERVAL, ep->domain->settings.peer_timeout / 8);
}

void ol_keepalive_discount_absence(const struct ol_proto_ep *ep, const struct ol_timer *timer,
				   uint64_t now, uint64_t *heard_at)
{
	const uint64_t missed_at = timer->deadline + 2 * ol_keepalive_interval(ep);

	if (now <= missed_at)
		return;
	/* A caller may be this late each time, so some counts, unless an answer may lie unread. */
	*heard_at = ep->domain->progress.caught_up ? ol_min(now, *heard_at + now - missed_at) : now;
}

static void arm(struct ol_proto_ep *ep, uint64_t now)
{
	ol_timer_arm(&ep->domain->progress.timers, &ep->keepalive_tick,
		     now + ol_keepalive_interval(ep));
}

static void note_heard(struct ol_peer *peer, uint64_t now)
{
	peer->heard_at = now;
	peer->pinged = false;
	peer->silent_ticks = 0;
}

void ol_keepalive_start(struct ol_peer *peer)
{
	struct ol_proto_ep *ep = peer->ep;

	if (peer->state != OL_CONN_READY)
		return;
	peer->heard = false;
	note_heard(peer, ol_now());
	ol_list_append(&ep->watched_peers, &peer->watch_node);
	if (!ol_timer_armed(&ep->keepalive_tick))
		arm(ep, peer->heard_at);
}

/* A peer that holds us back owes us the word to go on. */
static bool is_awaited(const struct ol_peer *peer)
{
	return !ol_list_empty(&peer->ops) || peer->flow_level == OL_FLOW_HOLD;
}

/* A process that has taken the address over drops our frames unseen, but it refuses this. */
static void ask_who_is_there(const struct ol_peer *peer)
{
	struct ol_cm_msg hello = ol_cm_msg_make(peer->ep, OL_CM_HELLO, &peer->name, peer->token);

	ol_cm_msg_send(peer->ep, peer->link, &peer->name, &hello, NULL);
}

/* The stages' acknowledgements do not count as being heard. One ping that they resend will do. */
static bool needs_ping(struct ol_peer *peer, bool silence_counts)
{
	if (peer->link->kind == OL_LINK_SHM || !ol_list_empty(&peer->replies))
		return false;
	if (peer->channel->drained(peer->channel))
		return is_awaited(peer);
	return (!peer->pinged || !(peer->channel->gives & OL_RELIABLE)) &&
	       (silence_counts || is_awaited(peer));
}

/* Ever more rarely, since a peer that is only overwhelmed is slowed further by each. */
static bool is_time_to_ask(struct ol_peer *peer)
{
	const unsigned ticks = ++peer->silent_ticks;

	if (ticks == 2 * ASK_EVERY)
		peer->silent_ticks = ASK_EVERY;
	return ticks > 1 && !(ticks & (ticks - 1));
}

static bool read_backlog(const struct ol_peer *peer, struct ol_pipe_backlog *backlog)
{
	return peer->state == OL_CONN_READY && !(peer->bottom->gives & OL_RELIABLE) &&
	       peer->channel != peer->bottom && ol_pipe_backlog(peer->channel, backlog) &&
	       backlog->oldest_bytes;
}

/*
 * Whether the same packet has been the oldest unacknowledged one for a whole sweep. Frames from the
 * peer then do not show that ours reach it: a path may drop only long packets, or only one way.
 */
static bool is_stuck(struct ol_peer *peer)
{
	const uint16_t before = peer->oldest_packet;
	struct ol_pipe_backlog backlog;

	if (!read_backlog(peer, &backlog))
		return false;
	peer->oldest_packet = (uint16_t)backlog.oldest;
	return peer->oldest_packet == before;
}

static void time_out(struct ol_peer *peer, double seconds)
{
	struct ol_pipe_backlog backlog;
	char cause[128];

	if (!read_backlog(peer, &backlog) || !backlog.peer_answers) {
		ol_peer_fail(peer, FI_ETIMEDOUT, "no answer for %.1f s over %s", seconds,
			     ol_link_names[peer->link->kind]);
		return;
	}
	snprintf(cause, sizeof(cause),
		 "it answers, but for %.1f s a packet of %u bytes has not reached it over %s",
		 seconds, backlog.oldest_bytes, ol_link_names[peer->link->kind]);
	ol_peer_fail_with(peer, FI_ETIMEDOUT, cause,
			  "lower the interface's MTU to the path's, or let ICMP through");
}

static void check(struct ol_peer *peer, uint64_t now)
{
	const uint64_t timeout = peer->ep->domain->settings.peer_timeout;
	const struct ol_link_ops *link = peer->link->ops;
	/* An adapter acknowledges for a process that is busy, and the kernel answers for shm. */
	const bool silence_counts =
		!(peer->bottom->gives & OL_RELIABLE) && !(peer->name.flags & OL_NAME_CALLER);

	if (link->alive && !link->alive(peer->bottom)) {
		peer->gone = peer->link->kind == OL_LINK_SHM;
		ol_peer_fail(peer, FI_ECONNRESET, "its process has ended");
	} else if (silence_counts && now > peer->heard_at + timeout) {
		time_out(peer, (double)timeout / OL_SECOND);
	} else if (needs_ping(peer, silence_counts)) {
		peer->pinged = true;
		ol_send_control(peer, OL_PING, 0, 0);
	}
	if (peer->link->kind == OL_LINK_UDP && is_time_to_ask(peer))
		ask_who_is_there(peer);
}

static void keepalive_tick(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, keepalive_tick);
	const uint64_t now = ol_now();

	ol_list_for_each_safe(node, &ep->watched_peers) {
		struct ol_peer *peer = ol_container_of(node, struct ol_peer, watch_node);

		if (!is_stuck(peer) && peer->heard) {
			note_heard(peer, now);
		} else {
			ol_keepalive_discount_absence(ep, timer, now, &peer->heard_at);
			check(peer, now);
		}
		/* Over an unreliable link the next send would only start the watch again. */
		if (peer->state == OL_CONN_READY && !is_awaited(peer) &&
		    (!peer->heard || (peer->bottom->gives & OL_RELIABLE)) &&
		    peer->channel->drained(peer->channel)) {
			ol_list_remove(node);
			ol_sendq_update_short_limit(peer);
		}
		peer->heard = false;
	}
	if (!ol_list_empty(&ep->watched_peers))
		arm(ep, now);
}

void ol_keepalive_init(struct ol_proto_ep *ep)
{
	ol_list_init(&ep->watched_peers);
	ol_timer_init(&ep->keepalive_tick, keepalive_tick);
}

void ol_keepalive_probe(struct ol_peer *peer)
{
	if (peer->link->kind == OL_LINK_SHM) {
		peer->heard_at = ol_now();
		check(peer, peer->heard_at);
		return;
	}
	ol_keepalive_start(peer);
	ol_send_control(peer, OL_PING, 0, 0);
}
