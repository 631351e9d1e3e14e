/* Sends, repeats and times this side's steps of a handshake. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/channel.h"
#include "proto/cm/cm.h"
#include "proto/cm/cm_msg.h"
#include "proto/cm/death.h"
#include "proto/cm/delivery.h"
#include "proto/cm/failover.h"
#include "proto/cm/keepalive.h"
#include "proto/cm/notice.h"
#include "proto/cm/paths.h"
#include "proto/core/flow.h"
#include "proto/core/sendq.h"

/* New handshakes in flight. Over shm each holds a descriptor, so the process has a limit too. */
#define CONNECTS_MAX 16
#define PROCESS_CONNECTS_MAX 64
#define TURN_TIME (500 * OL_MS) /* of silence, after which a peer stops holding up the others */
#define RETRY_MIN (4 * OL_MS)
#define RETRY_LOCAL (64 * OL_MS) /* a local socket loses nothing, so repeats can be slow */
#define RETRY_MAX (250 * OL_MS)
#define RETRY_CROWDED (900 * OL_MS)
#define RETRY_CONGESTED (500 * OL_US)
/*
 * When the user hears of a missing route: an interface that was reset has its routes back by then.
 */
#define NO_ROUTE_TIME (3 * OL_SECOND)
/* Of silence in a later step, after which other paths are asked. It doubles each time. */
#define RESTART_RESUMING (750 * OL_MS)
#define RESTART_FIRST_CONTACT (2 * OL_SECOND)
#define RESTART_DOUBLINGS 5
#define LANE_TIME OL_SECOND

/*
 * Buckets that visit_others looks at. With 4, it has seen all before the peers have grown by half.
 */
#define VISITS 4

/*
 * Handshakes in flight in this process. Retry times grow with it, so that repeats do not crowd out
 * the answers when many peers connect at once.
 */
static atomic_uint handshakes;

static uint64_t stretched(uint64_t time, uint64_t for_each)
{
	return ol_max(time, for_each * atomic_load_explicit(&handshakes, memory_order_relaxed));
}

static bool may_connect(const struct ol_proto_ep *ep)
{
	return ep->cm.connect_count < ol_min(CONNECTS_MAX, ol_ep_share(PROCESS_CONNECTS_MAX));
}

static void start_connecting(struct ol_conn *conn)
{
	conn->handshake->holds_turn = true;
	conn->handshake->began_at = conn->handshake->heard_at = ol_now();
	ol_conn_ep(conn)->cm.connect_count++;
	ol_handshake_step(conn, OL_CONN_HELLO_SENT);
}

static void give_up_turn(struct ol_handshake *handshake)
{
	struct ol_proto_ep *ep = ol_conn_ep(handshake->conn);

	if (!handshake->holds_turn)
		return;
	handshake->holds_turn = false;
	ep->cm.connect_count--;
	while (may_connect(ep) && !ol_list_empty(&ep->cm.queued_connects)) {
		struct ol_conn *next = ol_list_first(&ep->cm.queued_connects, struct ol_conn, node);

		ol_list_remove(&next->node);
		if (next->state == OL_CONN_QUEUED)
			start_connecting(next);
	}
}

static void end_handshake(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;

	if (!handshake)
		return;
	ol_timer_cancel(&handshake->timer);
	ol_work_item_cancel(&handshake->switch_link);
	give_up_turn(handshake);
	ol_fd_close(&handshake->fds.reply);
	atomic_fetch_sub(&handshakes, handshake->counted);
	free(handshake);
	conn->handshake = NULL;
}

bool ol_handshake_missed_shm(const struct ol_conn *conn)
{
	const struct ol_handshake *handshake = conn->handshake;

	return ol_conn_ep(conn)->cm.local_link && !handshake->local && !handshake->remote &&
	       ol_cm_must_be_local(conn);
}

static bool may_try_fabric(const struct ol_conn *conn)
{
	return (ol_conn_ep(conn)->host.name.flags & conn->peer->name.flags & OL_NAME_VERBS) &&
	       (!(conn->peer->name.flags & OL_NAME_SERVER) || conn->peer->session.established);
}

static void let_saved_frames_go(const struct ol_conn *conn)
{
	if (conn->peer->session.replays)
		ol_pipe_resume(conn->channel);
}

static int send_step(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;

	if (conn->state == OL_CONN_HELLO_SENT) {
		struct ol_cm_msg hello = ol_cm_msg_for(conn->peer, OL_CM_HELLO, handshake->nonce);

		return ol_cm_seek(conn, &hello, handshake->tries);
	}
	if (conn->state == OL_CONN_PROBING) {
		/* If there are saved frames, the pipe refuses the probe, and they serve as one. */
		let_saved_frames_go(conn);
		if (!handshake->tries || !handshake->probe_sent ||
		    !(conn->channel->gives & OL_RELIABLE))
			handshake->probe_sent = ol_send_probe(conn->peer);
		/*
		 * CONFIRM is repeated beside the probe. If only CONFIRM is answered, the link is
		 * broken; if neither, the peer is away.
		 */
		if (!handshake->tries)
			return 0;
	}
	struct ol_cm_msg msg = ol_cm_msg_with_param(
		conn->peer, conn->state == OL_CONN_ACCEPT_SENT ? OL_CM_ACCEPT : OL_CM_CONFIRM,
		handshake->nonce);

	msg.flags |= handshake->switched ? OL_CM_SWITCHED : 0;
	msg.cookie = handshake->cookie;
	msg.param = handshake->param;
	const int result = ol_path_send(conn->peer, handshake->cm_path, &msg, &handshake->fds);
	if (result == -FI_ECONNREFUSED)
		ol_conn_fail(conn, FI_ECONNRESET, "it went away while connecting");
	return result;
}

/*
 * When many peers connect for the first time, a late answer more likely shows a crowd than a loss,
 * unless other handshakes have been quick.
 */
static bool may_be_in_crowd(const struct ol_conn *conn, uint64_t now)
{
	const uint64_t others = atomic_load_explicit(&handshakes, memory_order_relaxed) - 1;
	const struct ol_proto_ep *ep = ol_conn_ep(conn);
	const uint64_t usual = ep->cm.handshake_time ? ep->cm.handshake_time : RETRY_CROWDED;
	const uint64_t longest = ol_min(RETRY_CROWDED, ep->domain->settings.peer_timeout / 8);

	return !conn->peer->session.established && !conn->peer->parent && !conn->handshake->local &&
	       now < conn->handshake->sent_at +
			       ol_min(ol_min(others * others * RETRY_MIN, usual), longest);
}

static uint64_t retry_delay(const struct ol_conn *conn, bool congested)
{
	const struct ol_handshake *handshake = conn->handshake;
	const uint64_t first =
		congested ? RETRY_CONGESTED
			  : stretched(handshake->local ? RETRY_LOCAL : RETRY_MIN, RETRY_MIN);
	const uint64_t doubled = ol_min(first << ol_min(handshake->tries, 10),
					stretched(RETRY_MAX, RETRY_MAX / CONNECTS_MAX));

	return ol_min(doubled, ol_conn_ep(conn)->domain->settings.peer_timeout / 8);
}

static void send_and_wait(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;
	const int result = handshake->busy ? -FI_EAGAIN : send_step(conn);
	const uint64_t delay = retry_delay(conn, result == -FI_EAGAIN);

	handshake->tries++;
	handshake->sent_at = result == -FI_EAGAIN ? 0 : ol_now();
	if (result != -FI_ENETUNREACH && result != -FI_EADDRNOTAVAIL)
		handshake->unrouted_since = 0;
	else if (!handshake->unrouted_since)
		handshake->unrouted_since = ol_now();
	ol_timer_arm(&ol_conn_ep(conn)->domain->progress.timers, &handshake->timer,
		     ol_now() + delay / 2 + ol_random() % delay);
}

static void describe_wait(const struct ol_conn *conn, const char *what, uint64_t time, char *cause,
			  size_t size)
{
	const struct ol_peer *peer = conn->peer;
	const char *why =
		peer->session.established ? peer->recovery->cause : conn->handshake->last_cause;
	char own[OL_NAME_TEXT_MAX];

	snprintf(cause, size, "%s for %.1f s%s%s%s, trying %s from %s", what,
		 (double)time / OL_SECOND, *why ? " (" : "", why, *why ? ")" : "",
		 may_try_fabric(conn) ? "ud and IP" : "IP",
		 ol_name_text(&peer->ep->host.name, own));
}

/*
 * Two kinds of peer may be silent past the timeout while work waits for a first connection: a local
 * one, whose death the kernel would report, and one without an engine, which may be computing.
 */
static bool may_be_away(const struct ol_conn *conn)
{
	const struct ol_peer *peer = conn->peer;

	return (conn->handshake->local || (peer->name.flags & OL_NAME_CALLER)) &&
	       !peer->session.established &&
	       (!ol_list_empty(&peer->sendq.requests) || conn->handshake->awaited ||
		peer->delivery.state == OL_DELIVERY_UNCONFIRMED);
}

/* Tells the user of a long wait, and ends it at the timeout. */
static void bear_wait(struct ol_conn *conn, uint64_t waited, uint64_t now)
{
	const struct ol_handshake *handshake = conn->handshake;
	const struct ol_peer *peer = conn->peer;
	const uint64_t timeout = peer->parent ? stretched(LANE_TIME, LANE_TIME / CONNECTS_MAX)
					      : peer->ep->domain->settings.peer_timeout;
	const bool unrouted = handshake->unrouted_since && !peer->session.established &&
			      !peer->parent && now > handshake->unrouted_since + NO_ROUTE_TIME;
	const uint64_t notice_time = unrouted ? NO_ROUTE_TIME : OL_NOTICE_TIME;
	const int error = unrouted || handshake->outlasting ? FI_EHOSTUNREACH : FI_ETIMEDOUT;
	const char *what = unrouted ? "no route to it"
			   : peer->session.established || handshake->outlasting
				   ? "no path to it has worked"
				   : "no answer to the handshake";
	char cause[OL_LINE_MAX / 2];

	if (waited <= ol_min(timeout, notice_time) || (may_be_away(conn) && !unrouted))
		return;
	describe_wait(conn, what, waited > timeout ? timeout : notice_time, cause, sizeof(cause));
	if (waited > timeout)
		ol_conn_fail_with(conn, error, cause, ol_remedy_for(error));
	else
		ol_notice_outage(peer, cause, ol_remedy_for(error));
}

/* Whether the path that the peer answered on has fallen silent, and another might do. */
static bool should_restart(const struct ol_conn *conn, uint64_t now)
{
	const struct ol_handshake *handshake = conn->handshake;
	const bool resuming = conn->peer->session.established;
	const uint64_t time = resuming ? RESTART_RESUMING : RESTART_FIRST_CONTACT;

	return conn->state != OL_CONN_HELLO_SENT && !handshake->local && !conn->peer->parent &&
	       (may_try_fabric(conn) || conn->peer->rails ||
		(resuming && ol_conn_ep(conn)->cm.fallback_kind != OL_LINK_KINDS) ||
		ol_conn_ep(conn)->host.rails.further[OL_RAIL_IP]) &&
	       now > handshake->heard_at + (stretched(time, time / CONNECTS_MAX)
					    << ol_min(handshake->restarts, RESTART_DOUBLINGS));
}

/*
 * A peer that is stopped is waited for, and so that time does not count. Before a first answer it
 * cannot be told from a firewall here, so the user hears of it. At a socket address it cannot be
 * told from another service either, and is not waited for.
 */
static void excuse_stopped_peer(const struct ol_conn *conn, uint64_t *since, uint64_t now)
{
	const struct ol_handshake *handshake = conn->handshake;
	const struct ol_peer *peer = conn->peer;
	const uint64_t patience =
		ol_min(peer->ep->domain->settings.peer_timeout, OL_NOTICE_TIME) / 2;

	if (now <= ol_max(*since, handshake->heard_at) + patience || peer->parent ||
	    handshake->local ||
	    (!peer->session.established && (peer->name.flags & OL_NAME_SOCKET)) ||
	    !ol_host_answers(peer))
		return;
	*since = now - patience;
	if (!peer->session.established && now > handshake->began_at + 2 * patience)
		ol_notice_wait(peer, "its host answers, but the process does not",
			       "resume it if it is stopped, or let UDP or TCP into this host");
}

static void repeat(struct ol_timer *timer)
{
	struct ol_handshake *handshake = ol_container_of(timer, struct ol_handshake, timer);
	struct ol_conn *conn = handshake->conn;
	struct ol_proto_ep *ep = ol_conn_ep(conn);
	const uint64_t now = ol_now();
	/* Answers keep the wait going only until it has turned out that they lead to no path. */
	uint64_t *since = conn->peer->session.established ? &conn->peer->recovery->broken_at
			  : conn->peer->parent || handshake->outlasting ? &handshake->began_at
									: &handshake->heard_at;

	if (conn->state == OL_CONN_FAILING)
		return;
	if (now > handshake->heard_at + stretched(TURN_TIME, TURN_TIME / CONNECTS_MAX))
		give_up_turn(handshake);
	ol_keepalive_discount_absence(ep, timer, now, &handshake->heard_at);
	if (since != &handshake->heard_at)
		ol_keepalive_discount_absence(ep, timer, now, since);
	if (should_restart(conn, now) && ol_list_empty(&handshake->switch_link.node)) {
		handshake->restarts++;
		ol_progress_defer(&ep->domain->progress, &handshake->switch_link);
	}
	/* By now each path has been asked, and those that had failed may work again. */
	if (conn->state == OL_CONN_HELLO_SENT &&
	    (conn->peer->session.established || handshake->outlasting) &&
	    handshake->tries > OL_SEEK_EVERYWHERE)
		memset(handshake->failed, 0, sizeof(handshake->failed));
	if (may_be_in_crowd(conn, now)) {
		ol_timer_arm(&ep->domain->progress.timers, timer, now + retry_delay(conn, false));
		return;
	}
	/* Send before giving up, since a route may have appeared while this process was away. */
	send_and_wait(conn);
	if (conn->state == OL_CONN_FAILING)
		return;
	excuse_stopped_peer(conn, since, now);
	bear_wait(conn, now - ol_min(*since, now), now);
}

void ol_handshake_repeat_from(struct ol_conn *conn, unsigned tries)
{
	conn->handshake->tries = tries;
	send_and_wait(conn);
}

void ol_handshake_step(struct ol_conn *conn, enum ol_conn_state state)
{
	if (conn->state == OL_CONN_FAILING)
		return;
	ol_list_remove(&conn->node);
	if (!conn->handshake->counted)
		atomic_fetch_add(&handshakes, 1);
	conn->handshake->counted = true;
	ol_conn_set_state(conn, state);
	ol_handshake_repeat_from(conn, 0);
}

static void switch_link(struct ol_work_item *work_item)
{
	struct ol_handshake *handshake =
		ol_container_of(work_item, struct ol_handshake, switch_link);
	struct ol_conn *conn = handshake->conn;

	if (conn->state == OL_CONN_FAILING)
		return;
	ol_handshake_drop_half(conn);
	ol_handshake_step(conn, OL_CONN_HELLO_SENT);
}

void ol_handshake_drop_half(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;

	/* In this state the channel's last frames are ignored. */
	if (conn->state != OL_CONN_FAILING)
		ol_conn_set_state(conn, OL_CONN_HELLO_SENT);
	handshake->busy = true;
	ol_conn_drop_channel(conn);
	handshake->busy = false;
	handshake->nonce = ol_random();
	handshake->accepts = 0;
	conn->token = 0;
	ol_work_item_cancel(&handshake->switch_link);
}

void ol_handshake_switch(struct ol_conn *conn, const char *cause)
{
	struct ol_handshake *handshake = conn->handshake;
	char name[OL_NAME_TEXT_MAX];

	if (!(handshake->failed[conn->path.kind] & ol_pair_of(conn->path)) &&
	    !handshake->outlasting && !conn->peer->parent) {
		ol_warn("the %s link does not work for peer %s: %s",
			ol_link_names[conn->link->kind], ol_name_text(&conn->peer->name, name),
			cause);
		ol_conn_ep(conn)->stats->fallbacks[OL_FALLBACK_LINK]++;
	}
	handshake->failed[conn->path.kind] |= ol_pair_of(conn->path);
	handshake->switched = true;
	snprintf(handshake->last_cause, sizeof(handshake->last_cause), "%s (%s)", cause,
		 ol_link_names[conn->link->kind]);
	ol_progress_defer(&ol_conn_ep(conn)->domain->progress, &handshake->switch_link);
}

struct ol_handshake *ol_handshake_begin(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;

	if (handshake)
		return handshake;
	handshake = malloc(sizeof(*handshake));
	if (!handshake) {
		ol_conn_fail(conn, -ol_fail_system(ENOMEM, "connect to a peer"), "no memory");
		return NULL;
	}
	const struct ol_peer *peer = conn->peer;

	*handshake = (struct ol_handshake){.conn = conn,
					   .nonce = ol_random(),
					   .began_at = ol_now(),
					   .heard_at = ol_now(),
					   .remote = peer->session.established || peer->parent,
					   .fds = OL_NO_FDS};
	if (peer->session.established && ol_failover_distrusts(peer))
		handshake->failed[conn->path.kind] = ol_pair_of(conn->path);
	ol_timer_init(&handshake->timer, repeat);
	ol_work_item_init(&handshake->switch_link, switch_link);
	return conn->handshake = handshake;
}

void ol_cm_connect(struct ol_conn *conn)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);

	if (conn->peer->gone) {
		ol_conn_fail(conn, FI_ENOTCONN, "it has closed, or its process has ended");
	} else if (ol_delivery_bars(conn->peer, &conn->peer->name)) {
		ol_delivery_refuse(conn->peer);
	} else if (!ol_handshake_begin(conn)) {
		return;
	} else if (may_connect(ep)) {
		start_connecting(conn);
	} else {
		ol_conn_set_state(conn, OL_CONN_QUEUED);
		ol_list_append(&ep->cm.queued_connects, &conn->node);
	}
}

/*
 * Looks at a few other peers with each new connection: reviews their eager credits, and probes idle
 * ones to find those that died. Probing all at once would hold a packet for every peer.
 */
static void visit_others(const struct ol_conn *newcomer)
{
	struct ol_proto_ep *ep = ol_conn_ep(newcomer);

	for (unsigned i = 0; i < VISITS; i++) {
		for (struct ol_entry *entry = ol_table_bucket(&ep->peers, ep->cm.next_visit++);
		     entry; entry = entry->next) {
			struct ol_conn *conn = &ol_entry_of(entry, struct ol_peer)->conn;

			ol_flow_review(conn->peer);
			if (ep->cm.probes_owed && conn != newcomer &&
			    ol_keepalive_is_unwatched(conn)) {
				ep->cm.probes_owed--;
				ol_keepalive_probe(conn);
			}
		}
	}
}

static void begin_session(struct ol_conn *conn, bool had_to_switch)
{
	struct ol_peer *peer = conn->peer;
	const struct ol_proto_domain *domain = peer->ep->domain;

	if (conn->link->attr.by_ip && domain->has_adapter && !domain->settings.links_given)
		ol_alert("using IP, which is slow, although this host has an RDMA adapter; "
			 "onload-info tells why, and FI_ONLOAD_LINKS silences this");
	peer->session.established = true;
	if (peer->session.replays)
		ol_failover_begin(peer, had_to_switch);
	ol_flow_start(peer);
	visit_others(conn);
}

void ol_cm_complete(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;
	const bool had_to_switch = conn->handshake->switched;
	const bool is_switching = !ol_list_empty(&conn->handshake->switch_link.node);
	char name[OL_NAME_TEXT_MAX];

	ol_info("connected %s %s over %s", peer->parent ? "a lane to" : "to",
		ol_name_text(&peer->name, name), ol_link_names[conn->link->kind]);
	peer->ep->cm.handshake_time =
		ol_max(ol_now() - conn->handshake->began_at, peer->ep->cm.handshake_time / 8 * 7);
	ol_conn_set_state(conn, OL_CONN_READY);
	end_handshake(conn);
	if (conn->link->ops->confirmed)
		conn->link->ops->confirmed(conn->bottom);
	if (!conn->link->attr.local && !peer->parent)
		ol_host_rail_stats(&peer->ep->host, ol_link_family(conn->link), conn->path.local)
			->connections++;
	let_saved_frames_go(conn);
	if (peer->session.established) {
		ol_failover_resumed(peer);
		/* This frame also completes the peer's handshake. */
		ol_flow_resume(peer);
	} else if (!peer->parent) {
		begin_session(conn, had_to_switch);
	}
	ol_sendq_update_short_limit(peer);
	if (!ol_sendq_empty(peer))
		ol_sendq_wake(peer);
	/* The channel may have reported its failure already, and will not do so again. */
	if (is_switching && (peer->session.replays || peer->parent))
		ol_conn_break(conn, FI_ECONNRESET, "its path failed during the handshake");
}

void ol_cm_abandon(struct ol_conn *conn)
{
	const struct ol_peer *peer = conn->peer;

	if ((conn->channel || peer->session.established) && conn->error != FI_ENOTCONN) {
		struct ol_cm_msg reset = ol_cm_msg_for(peer, OL_CM_RESET, 0);

		reset.last_received = ol_delivery_received(peer);
		if (ol_delivery_bars(peer, &peer->name))
			reset.refusal = OL_REFUSE_LOST;
		/* A lane's own path has most likely failed. */
		ol_path_send(peer, ol_peer_root(peer)->conn.path, &reset, NULL);
	}
	end_handshake(conn);
}
