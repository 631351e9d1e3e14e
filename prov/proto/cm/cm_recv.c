/* Acts on a peer's handshake messages. */
#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/failover.h"
#include "proto/cm/paths.h"
#include "proto/cm/ports.h"
#include "proto/cm/session.h"
#include "proto/cm/teardown.h"
#include "proto/core/failure.h"

/*
 * A link counts as broken once the peer has sent this many ACCEPTs, over this long, without
 * answering the probe.
 */
#define BROKEN_ACCEPTS 8
#define BROKEN_TIME (3 * OL_SECOND)
#define FABRIC_TRIES_MAX 1 /* an IP path is taken only when it answers a second time */

/* The sender's index of a lane lies in the other half of the receiver's. */
static unsigned lane_of(const struct ol_cm_msg *msg)
{
	return (msg->lane - 1U + OL_RAILS_MAX) % OL_LANES;
}

static struct ol_peer *sender_of(const struct ol_proto_ep *ep, const struct ol_cm_msg *msg)
{
	return ol_peer_find(ep, ol_peer_id(ep, &msg->from));
}

/* The connection that a message is about, or NULL. */
static struct ol_conn *conn_of(const struct ol_proto_ep *ep, const struct ol_cm_msg *msg)
{
	struct ol_peer *peer = sender_of(ep, msg);

	if (peer && msg->lane)
		peer = peer->lanes ? peer->lanes->all[lane_of(msg)] : NULL;
	return peer ? &peer->conn : NULL;
}

static void answer(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival,
		   struct ol_cm_msg *msg, const struct ol_conn_fds *fds)
{
	ol_cm_msg_send(ep, ol_path_link(ep, arrival->path), &arrival->sender, msg, fds);
}

void ol_cm_refuse(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival,
		  enum ol_refusal refusal)
{
	const struct ol_cm_msg *question = &arrival->msg;
	struct ol_cm_msg msg = ol_cm_msg_make(ep, OL_CM_REFUSE, &question->from, question->nonce);

	if (question->type != OL_CM_HELLO && question->type != OL_CM_CONFIRM &&
	    !(question->type == OL_CM_ACCEPT && refusal == OL_REFUSE_LOST))
		return;
	msg.refusal = refusal;
	/* It may go to anyone, so it names no further rail, and is as short as a message can be. */
	msg.rails = (struct ol_rails){0};
	answer(ep, arrival, &msg, NULL);
}

static unsigned usable_links(const struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival)
{
	struct ol_path path;
	unsigned links = 0;

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++)
		links |= (unsigned)ol_path_for(ep, kind, arrival, &path) << kind;
	return links;
}

static uint32_t epoch_of(const struct ol_conn *conn)
{
	return conn ? conn->remote_token : 0;
}

void ol_cm_challenge(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *question = &arrival->msg;
	const struct ol_peer *peer = sender_of(ep, question);
	const struct ol_conn *conn = conn_of(ep, question);
	struct ol_cm_msg msg =
		ol_cm_msg_make(ep, OL_CM_CHALLENGE, &question->from, question->nonce);

	msg.cookie = ol_cookie_make(ep, question, epoch_of(conn));
	msg.links = (uint8_t)usable_links(ep, arrival);
	msg.lane = question->lane ? 1 + lane_of(question) : 0;
	if (peer && ol_session_matches(peer, question)) {
		msg.session = question->remote_session;
		msg.remote_session = question->session;
	}
	/* A link at its limit of channels is still usable if this connection already has one. */
	if (conn && conn->bottom)
		msg.links |= 1U << conn->link->kind;
	answer(ep, arrival, &msg, &OL_NO_FDS);
}

static struct ol_rail remote_rail(const struct ol_conn *conn)
{
	const struct ol_name name = ol_path_name(conn->peer, conn->path);

	return ol_rail_of(&name, ol_path_family(conn->path));
}

/* A half that was made for an address which the peer has left is made anew. */
static void learn_addresses(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	const struct ol_rail before = remote_rail(conn);

	ol_peer_learn(conn->peer, msg);
	const struct ol_rail now = remote_rail(conn);

	if (conn->bottom && !conn->link->attr.local && memcmp(&before, &now, sizeof(now)) != 0)
		ol_progress_defer(&ol_conn_ep(conn)->domain->progress,
				  &conn->handshake->switch_link);
}

static void note_answer(struct ol_conn *conn, struct ol_cm_arrival *arrival)
{
	learn_addresses(conn, &arrival->msg);
	if (arrival->fds.reply >= 0) {
		ol_fd_close(&conn->handshake->fds.reply);
		conn->handshake->fds.reply = arrival->fds.reply;
		arrival->fds.reply = -1;
	}
	conn->handshake->switched |= arrival->msg.flags & OL_CM_SWITCHED;
	conn->handshake->cm_path = arrival->path;
	conn->handshake->local = ol_link_attr_of(arrival->path.kind)->local;
	conn->handshake->heard_at = ol_now();
}

/*
 * A first connection tries the best link even if the answer came another way, but not the IP link
 * that has stayed silent. A later one and a lane take only rails that have answered.
 */
static bool may_take(const struct ol_conn *conn, struct ol_path path,
		     const struct ol_cm_arrival *arrival)
{
	const struct ol_peer *peer = conn->peer;
	const struct ol_link *link = ol_path_link(peer->ep, path);

	if ((conn->handshake->refused_links & 1U << path.kind) ||
	    (conn->handshake->failed[path.kind] & ol_pair_of(path)))
		return false;
	if (arrival->path.kind == peer->ep->cm.fallback_kind &&
	    path.kind == peer->ep->cm.kinds[OL_RAIL_IP])
		return false;
	if (peer->parent &&
	    (path.kind != conn->path.kind || !(ol_lane_pairs(peer) & ol_pair_of(path))))
		return false;
	return !(peer->session.established || peer->parent) ||
	       (link->cm_link->kind == arrival->path.kind && !link->attr.local);
}

static bool choose_path(const struct ol_conn *conn, const struct ol_cm_arrival *arrival,
			struct ol_path *path)
{
	const struct ol_settings *settings = &ol_conn_ep(conn)->domain->settings;

	for (unsigned i = 0; i < settings->link_count; i++)
		if (ol_path_for(ol_conn_ep(conn), settings->links[i], arrival, path) &&
		    may_take(conn, *path, arrival))
			return true;
	return false;
}

/*
 * An answer over IP may bring new addresses, or come first when all cables return at once. So a
 * session that belongs on the fabric asks there again.
 */
static bool gives_fabric_a_turn(struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	const struct ol_peer *peer = conn->peer;
	struct ol_handshake *handshake = conn->handshake;
	struct ol_path path;

	if (!peer->session.established || ol_path_family(arrival->path) != OL_RAIL_IP ||
	    ol_link_attr_of(peer->session.home)->by_ip ||
	    handshake->fabric_tries == FABRIC_TRIES_MAX ||
	    (peer->recovery->planned && ol_path_family(peer->recovery->preferred) == OL_RAIL_IP) ||
	    !ol_path_for(peer->ep, peer->session.home, arrival, &path))
		return false;
	handshake->fabric_tries++;
	handshake->nonce = ol_random();
	ol_handshake_repeat_from(conn, ol_cm_seek_fabric_turn(conn));
	return true;
}

/*
 * To have no link in common is an error, unless an outage would explain it, as a port that is down
 * does.
 */
static void find_no_link(struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	struct ol_handshake *handshake = conn->handshake;
	const struct ol_peer *peer = conn->peer;

	if (peer->session.established || peer->parent || handshake->lost_path ||
	    arrival->msg.rails.down || peer->ep->host.rails.down)
		handshake->outlasting = true;
	else if (*handshake->last_cause)
		ol_conn_fail(conn, FI_EHOSTUNREACH,
			     "every link to it has failed, the last with: %s",
			     handshake->last_cause);
	else
		ol_conn_fail(conn, FI_EHOSTUNREACH, "no link works at both ends");
}

static void on_challenge(struct ol_conn *conn, struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	struct ol_handshake *handshake = conn->handshake;
	struct ol_peer *peer = conn->peer;
	struct ol_path path;

	if (conn->state == OL_CONN_FAILING ||
	    (handshake ? handshake->nonce != msg->nonce
		       : conn->state != OL_CONN_READY || conn->token != msg->nonce))
		return;
	if (peer->session.established && !ol_session_matches(peer, msg)) {
		ol_session_dropped(peer);
		return;
	}
	if (!handshake) {
		ol_peer_learn(peer, msg);
		ol_failover_note_answer(conn, arrival);
		return;
	}
	if (conn->state == OL_CONN_CONFIRM_SENT || conn->state == OL_CONN_PROBING)
		handshake->cookie = msg->cookie;
	if (conn->state != OL_CONN_HELLO_SENT || conn->bottom)
		return;
	note_answer(conn, arrival);
	if (ol_delivery_bars(peer, &peer->name)) {
		ol_delivery_refuse(peer);
		return;
	}
	if (ol_handshake_missed_shm(conn)) {
		ol_handshake_step(conn, OL_CONN_HELLO_SENT);
		return;
	}
	if (gives_fabric_a_turn(conn, arrival))
		return;
	handshake->cookie = msg->cookie;
	handshake->refused_links = (uint8_t)~msg->links;
	/* shm passes its memory through the reply socket, so it cannot be used without one. */
	if (handshake->fds.reply < 0 && handshake->local)
		handshake->refused_links |= 1U << arrival->path.kind;
	if (!choose_path(conn, arrival, &path))
		find_no_link(conn, arrival);
	else if (ol_half_create(conn, path))
		ol_handshake_step(conn, OL_CONN_CONFIRM_SENT);
}

static void accept_again(struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	struct ol_cm_msg msg = ol_cm_msg_with_param(conn->peer, OL_CM_ACCEPT, 0);
	struct ol_conn_fds fds = OL_NO_FDS;

	if (conn->handshake) {
		msg.param = conn->handshake->param;
		fds = conn->handshake->fds;
		fds.reply = arrival->fds.reply;
		conn->handshake->heard_at = ol_now();
	}
	answer(ol_conn_ep(conn), arrival, &msg, &fds);
}

/* The path that a CONFIRM asks for, as this side sees it. */
static struct ol_path path_of(const struct ol_cm_msg *msg)
{
	return (struct ol_path){msg->link, msg->remote_rail, msg->link_rail};
}

/* Ends the connection that is ready, and the session too unless the CONFIRM belongs to it. */
static void end_older(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	struct ol_peer *peer = conn->peer;

	if (ol_peer_resumes(peer) && ol_session_matches(peer, msg)) {
		if (conn->state != OL_CONN_READY)
			return;
		const bool planned = msg->flags & OL_CM_RETURNING;

		ol_conn_break(conn, FI_ECONNRESET,
			      planned ? "a better path works again" : "the peer has left the path");
		if (conn->state == OL_CONN_BROKEN)
			peer->recovery->planned = planned;
	} else if (conn->state == OL_CONN_READY || peer->session.established) {
		peer->gone = peer->name.incarnation != msg->from.incarnation;
		if (msg->last_connection == ol_delivery_connection(peer))
			ol_delivery_acknowledge(peer, msg->last_received);
		ol_session_dropped(peer);
	}
}

/*
 * Clears away an older connection or channel, so that the peer's CONFIRM can be accepted. False if
 * both sides are connecting and this side's choice of path wins.
 */
static bool make_way(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	if (conn->state != OL_CONN_FAILING)
		end_older(conn, msg);
	if (conn->state == OL_CONN_BROKEN)
		ol_conn_suspend(conn);
	if (conn->state == OL_CONN_FAILING) {
		ol_conn_tear_down(conn);
		return true;
	}
	if (!conn->bottom)
		return true;
	if (conn->state == OL_CONN_CONFIRM_SENT &&
	    ol_list_empty(&conn->handshake->switch_link.node)) {
		if (ol_path_same(conn->path, path_of(msg)))
			return true;
		if (ol_conn_ep(conn)->host.name.incarnation < msg->from.incarnation)
			return false;
	}
	ol_handshake_drop_half(conn);
	return true;
}

/* Finds or makes the peer, or the lane that the peer opens. NULL if there can be none. */
static struct ol_peer *confirmer_of(struct ol_proto_ep *ep, const struct ol_cm_msg *msg)
{
	struct ol_peer *peer = msg->lane ? sender_of(ep, msg) : ol_peer_get(ep, &msg->from, true);

	if (!peer || !msg->lane)
		return peer;
	return ol_peer_resumes(peer) && ol_session_matches(peer, msg) &&
			       lane_of(msg) >= OL_RAILS_MAX
		       ? ol_peer_lane(peer, lane_of(msg))
		       : NULL;
}

static bool may_use(const struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	const struct ol_path path = path_of(&arrival->msg);

	return conn->bottom || (ol_path_is_usable(ol_conn_ep(conn), path, arrival) &&
				!(ol_link_attr_of(path.kind)->local &&
				  (conn->peer->session.established || conn->peer->parent)));
}

static void on_confirm(struct ol_proto_ep *ep, struct ol_conn *conn, struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;

	if (msg->link >= OL_LINK_KINDS || !msg->param.token || !msg->session)
		return;
	if (conn && conn->channel && conn->remote_token == msg->param.token) {
		accept_again(conn, arrival);
		return;
	}
	if (!ol_cookie_is_fresh(ep, msg, epoch_of(conn))) {
		ol_cm_challenge(ep, arrival);
		return;
	}
	struct ol_peer *peer = confirmer_of(ep, msg);

	if (!peer || !make_way(&peer->conn, msg))
		return;
	conn = &peer->conn;
	const bool barred = ol_delivery_bars(peer, &msg->from);

	/* The parent's teardown has already chosen the lanes that it must wait for. */
	if (peer->parent && !ol_peer_resumes(peer->parent))
		return;
	if (barred || !may_use(conn, arrival)) {
		ol_cm_refuse(ep, arrival, barred ? OL_REFUSE_LOST : OL_REFUSE_LINK);
		ol_conn_resume(conn);
		return;
	}
	if (!ol_handshake_begin(conn))
		return;
	note_answer(conn, arrival);
	if ((conn->bottom || ol_half_create(conn, path_of(msg))) && ol_half_join(conn, arrival))
		ol_handshake_step(conn, OL_CONN_ACCEPT_SENT);
	else if (conn->state != OL_CONN_FAILING)
		ol_cm_refuse(ep, arrival, OL_REFUSE_LINK);
}

/*
 * Whether a probe that has gone unanswered for a while shows its link to be broken. It does not if
 * no other link is left, or if the peer's CM messages do arrive over this one.
 */
static bool doubts_link(const struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	const struct ol_handshake *handshake = conn->handshake;
	unsigned others = usable_links(ol_conn_ep(conn), arrival) &
			  ~(handshake->refused_links | 1U << conn->path.kind);

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++)
		if (handshake->failed[kind])
			others &= ~(1U << kind);
	const uint64_t patience =
		(others && arrival->path.kind != conn->path.kind) || conn->peer->session.established
			? BROKEN_TIME
			: ol_conn_ep(conn)->domain->settings.peer_timeout;

	return ol_now() > handshake->probed_at + patience;
}

static void on_accept(struct ol_conn *conn, struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	struct ol_handshake *handshake = conn->handshake;

	if (!handshake || !conn->bottom || msg->echo != conn->token || !msg->param.token ||
	    !msg->session || conn->state == OL_CONN_FAILING ||
	    !ol_list_empty(&handshake->switch_link.node))
		return;
	note_answer(conn, arrival);
	if (conn->state == OL_CONN_CONFIRM_SENT && !ol_half_join(conn, arrival))
		return;
	if (conn->remote_token != msg->param.token) {
		/* The peer has destroyed the half that this side joined, so start again. */
		ol_progress_defer(&ol_conn_ep(conn)->domain->progress, &handshake->switch_link);
	} else if (conn->state != OL_CONN_PROBING) {
		handshake->probed_at = ol_now();
		ol_handshake_step(conn, OL_CONN_PROBING);
	} else if (++handshake->accepts >= BROKEN_ACCEPTS && doubts_link(conn, arrival)) {
		const struct ol_name name = ol_path_name(conn->peer, conn->path);

		if (conn->link->ops->unreachable)
			conn->link->ops->unreachable(conn->link, &name);
		handshake->lost_path = true;
		ol_handshake_switch(conn, "a probe was not answered");
	}
}

void ol_cm_act_on(struct ol_proto_ep *ep, struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	struct ol_conn *conn = conn_of(ep, msg);

	if (msg->type == OL_CM_CHALLENGE && !ol_link_attr_of(arrival->path.kind)->local)
		ol_ports_note_heard(ep, arrival->path, &arrival->sender);
	if (msg->type == OL_CM_CONFIRM)
		on_confirm(ep, conn, arrival);
	else if (conn && msg->type == OL_CM_CHALLENGE)
		on_challenge(conn, arrival);
	else if (conn && msg->type == OL_CM_ACCEPT)
		on_accept(conn, arrival);
	else if (conn && msg->type == OL_CM_RESET)
		ol_cm_on_reset(conn, msg);
}
