/* Sends, repeats and times this side's steps of a handshake. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cm/channel.h"
#include "proto/cm/cm.h"
#include "proto/cm/cm_msg.h"
#include "proto/cm/delivery.h"
#include "proto/cm/keepalive.h"
#include "proto/core/flow.h"
#include "proto/core/sendq.h"

/* New handshakes in flight. Over shm each holds a descriptor, so the process has a limit too. */
#define CONNECTS_MAX 16
#define PROCESS_CONNECTS_MAX 64
#define TURN_TIME (500 * OL_MS) /* of silence, after which a peer stops holding up the others */
#define FABRIC_ONLY_TRIES 4	/* tries before first contact is also tried over IP */
#define RETRY_MIN (4 * OL_MS)
#define RETRY_LOCAL (64 * OL_MS) /* a local socket loses nothing, so repeats can be slow */
#define RETRY_MAX (250 * OL_MS)
#define RETRY_CONGESTED (500 * OL_US)
/*
 * How long a missing route is waited for: an interface that was reset has its routes back by then.
 */
#define NO_ROUTE_TIME (3 * OL_SECOND)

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
	conn->handshake->heard_at = ol_now();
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

/*
 * Whether the peer's name says that it has shm and is on this host. If its shm socket then refuses,
 * it is dead.
 */
static bool must_be_local(const struct ol_proto_ep *ep, const struct ol_name *name)
{
	const struct ol_name *own = &ep->host.name;

	return (name->flags & OL_NAME_SHM) && !memcmp(name->ip, own->ip, sizeof(own->ip)) &&
	       !memcmp(name->gid, own->gid, sizeof(own->gid));
}

bool ol_handshake_missed_shm(const struct ol_conn *conn)
{
	const struct ol_handshake *handshake = conn->handshake;

	return ol_conn_ep(conn)->cm.local_link && !handshake->local && !handshake->remote &&
	       must_be_local(ol_conn_ep(conn), &conn->peer->name);
}

static bool may_try_fabric(const struct ol_conn *conn)
{
	return ol_conn_ep(conn)->cm.fabric_link && (conn->peer->name.flags & OL_NAME_VERBS) &&
	       !(conn->peer->name.flags & OL_NAME_SERVER);
}

/* Sends over the best link that might lead to the peer. */
static int seek(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries, bool remote)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);
	int result;

	if (ep->cm.local_link && !remote) {
		result = ol_cm_msg_send(ep, ep->cm.local_link, &conn->peer->name, msg, NULL);
		if (conn->handshake)
			conn->handshake->local = result != -FI_ECONNREFUSED;
		if (result != -FI_ECONNREFUSED)
			return result;
		if (must_be_local(ep, &conn->peer->name)) {
			conn->peer->gone = true;
			ol_conn_fail(conn, FI_ECONNREFUSED,
				     "it has closed, or its process has ended");
			return result;
		}
	}
	const bool has_ip = ep->cm.ip_link && conn->peer->name.port;

	if (may_try_fabric(conn) && (tries < FABRIC_ONLY_TRIES || tries % 2 || !has_ip)) {
		result = ol_cm_msg_send(ep, ep->cm.fabric_link, &conn->peer->name, msg, NULL);
		if (!result || result == -FI_EAGAIN)
			return result;
	}
	if (!has_ip) {
		ol_conn_fail(conn, FI_EHOSTUNREACH,
			     "no link works at both ends, and %s has no IP address",
			     conn->peer->name.port ? "this host" : "it");
		return -FI_EHOSTUNREACH;
	}
	result = ol_cm_msg_send(ep, ep->cm.ip_link, &conn->peer->name, msg, NULL);
	if (result == -FI_ECONNREFUSED)
		ol_conn_fail(conn, FI_ECONNREFUSED, "its host says that its UDP port is closed");
	return result;
}

static int send_step(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;
	struct ol_cm_msg msg = ol_cm_msg_for(conn->peer, OL_CM_HELLO, handshake->nonce);

	if (conn->state == OL_CONN_HELLO_SENT)
		return seek(conn, &msg, handshake->tries, handshake->remote);
	if (conn->state == OL_CONN_PROBING) {
		if (!handshake->tries || !(conn->channel->gives & OL_RELIABLE))
			ol_send_control(conn->peer, OL_PING, 0, 0);
		/*
		 * CONFIRM is repeated beside the probe. If only CONFIRM is answered, the link is
		 * broken; if neither, the peer is away.
		 */
		if (!handshake->tries)
			return 0;
	}
	msg.type = conn->state == OL_CONN_ACCEPT_SENT ? OL_CM_ACCEPT : OL_CM_CONFIRM;
	msg.cookie = handshake->cookie;
	msg.link = conn->link->kind;
	msg.credit_log = ol_flow_credit_log(conn->peer);
	msg.param = handshake->param;
	const int result = ol_cm_msg_send(ol_conn_ep(conn), handshake->cm_link, &conn->peer->name,
					  &msg, &handshake->fds);
	if (result == -FI_ECONNREFUSED)
		ol_conn_fail(conn, FI_ECONNRESET, "it went away while connecting");
	return result;
}

static void send_and_wait(struct ol_conn *conn)
{
	struct ol_handshake *handshake = conn->handshake;
	const int result = handshake->busy ? -FI_EAGAIN : send_step(conn);
	const uint64_t usual = handshake->local ? RETRY_LOCAL : RETRY_MIN;
	const uint64_t first = result == -FI_EAGAIN ? RETRY_CONGESTED : usual;
	const uint64_t doubled = (result == -FI_EAGAIN ? first : stretched(first, RETRY_MIN))
				 << ol_min(handshake->tries++, 10);
	const uint64_t longest = ol_min(stretched(RETRY_MAX, RETRY_MAX / CONNECTS_MAX),
					ol_conn_ep(conn)->domain->settings.peer_timeout / 8);
	const uint64_t delay = ol_min(doubled, longest);

	if (result != -FI_ENETUNREACH && result != -FI_EADDRNOTAVAIL)
		handshake->unrouted_since = 0;
	else if (!handshake->unrouted_since)
		handshake->unrouted_since = ol_now();
	ol_timer_arm(&ol_conn_ep(conn)->domain->progress.timers, &handshake->timer,
		     ol_now() + delay / 2 + ol_random() % delay);
}

static void give_up(struct ol_conn *conn, int error, const char *cause, uint64_t time)
{
	char own[OL_NAME_TEXT_MAX];

	ol_conn_fail(conn, error, "%s for %.1f s, trying %s from %s", cause,
		     (double)time / OL_SECOND, may_try_fabric(conn) ? "ud and udp" : "udp",
		     ol_name_text(&ol_conn_ep(conn)->host.name, own));
}

static void repeat(struct ol_timer *timer)
{
	struct ol_handshake *handshake = ol_container_of(timer, struct ol_handshake, timer);
	struct ol_conn *conn = handshake->conn;
	const uint64_t timeout = ol_conn_ep(conn)->domain->settings.peer_timeout;
	const uint64_t now = ol_now();
	/*
	 * Two kinds of peer may be silent past the timeout while work waits for them: a local one,
	 * whose death the kernel would report, and one without an engine, which may be computing.
	 */
	const bool may_be_away =
		(handshake->local || (conn->peer->name.flags & OL_NAME_CALLER)) &&
		(!ol_list_empty(&conn->peer->sendq.requests) || handshake->awaited ||
		 conn->peer->delivery.state == OL_DELIVERY_UNCONFIRMED);

	if (conn->state == OL_CONN_FAILING)
		return;
	if (now > handshake->heard_at + stretched(TURN_TIME, TURN_TIME / CONNECTS_MAX))
		give_up_turn(handshake);
	ol_keepalive_discount_absence(ol_conn_ep(conn), timer, now, &handshake->heard_at);
	if (now > handshake->heard_at + timeout && !may_be_away) {
		give_up(conn, FI_ETIMEDOUT, "no answer to the handshake", timeout);
		return;
	}
	/* Send before giving up, since a route may have appeared while this process was away. */
	send_and_wait(conn);
	if (handshake->unrouted_since && now > handshake->unrouted_since + NO_ROUTE_TIME)
		give_up(conn, FI_EHOSTUNREACH, "no route to it", NO_ROUTE_TIME);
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
	conn->handshake->tries = 0;
	send_and_wait(conn);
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

	if (!(handshake->failed_links & 1 << conn->link->kind)) {
		ol_warn("the %s link does not work for peer %s: %s",
			ol_link_names[conn->link->kind], ol_name_text(&conn->peer->name, name),
			cause);
		ol_conn_ep(conn)->stats->fallbacks[OL_FALLBACK_LINK]++;
	}
	handshake->failed_links |= 1 << conn->link->kind;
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
	*handshake = (struct ol_handshake){
		.conn = conn, .nonce = ol_random(), .heard_at = ol_now(), .fds = OL_NO_FDS};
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

void ol_cm_complete(struct ol_conn *conn)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);
	const struct ol_proto_domain *domain = ep->domain;
	char name[OL_NAME_TEXT_MAX];

	ol_info("connected to %s over %s", ol_name_text(&conn->peer->name, name),
		ol_link_names[conn->link->kind]);
	if (conn->link->attr.by_ip && domain->has_adapter && !domain->settings.links_given)
		ol_alert("using UDP, which is slow, although this host has an RDMA adapter; "
			 "onload-info tells why, and FI_ONLOAD_LINKS silences this");
	ol_conn_set_state(conn, OL_CONN_READY);
	end_handshake(conn);
	if (conn->link->ops->confirmed)
		conn->link->ops->confirmed(conn->bottom);
	ol_flow_start(conn->peer);
	visit_others(conn);
	ol_sendq_update_short_limit(conn->peer);
	if (!ol_sendq_empty(conn->peer))
		ol_sendq_wake(conn->peer);
}

void ol_cm_abandon(struct ol_conn *conn)
{
	if (conn->channel && conn->error != FI_ENOTCONN) {
		struct ol_cm_msg reset = ol_cm_msg_for(conn->peer, OL_CM_RESET, 0);

		reset.last_received = ol_delivery_received(conn->peer);
		if (ol_delivery_bars(conn->peer, &conn->peer->name))
			reset.refusal = OL_REFUSE_LOST;
		seek(conn, &reset, 0, false);
	}
	end_handshake(conn);
}
