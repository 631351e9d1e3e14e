#include "proto/cm/failover.h"

#include <limits.h>

#include "proto/cm/ask.h"
#include "proto/cm/cm.h"
#include "proto/cm/notice.h"
#include "proto/cm/paths.h"
#include "proto/core/failure.h"

/* In keep-alive ticks. */
#define LOOK_EVERY 4
#define STUCK_FOR_LONG 12 /* a path that answers, but does not deliver, is left after this */

/* A better path is probed less often the longer it has been away. */
#define PROBE_MIN OL_SECOND
#define PROBE_MAX (16 * OL_SECOND)
#define PROBE_SHARE 32
/* A return needs so many answers, and twice as many for each return that did not last. */
#define ANSWERS_NEEDED 2
#define ANSWERS_FORFEITED 4 /* by a probe that gets none */
#define FLAPS_MAX 5
#define LASTING (10 * OL_SECOND)
#define HOPE (600 * OL_SECOND)
#define STRIKES_MAX 2

static bool same_rails(struct ol_path one, struct ol_path other)
{
	return ol_path_cm_kind(one) == ol_path_cm_kind(other) &&
	       ol_pair_of(one) == ol_pair_of(other);
}

/* Of a link that carries handshakes; lower is better. That of the session's own link is best. */
static unsigned rank_of(const struct ol_peer *peer, enum ol_link_kind kind)
{
	if (kind == ol_link_attr_of(peer->session.home)->cm_kind)
		return 0;
	return kind == peer->ep->cm.fallback_kind ? 2 : 1;
}

/* Lower is better: by the link, and then the first rails. */
static unsigned distance(const struct ol_peer *peer, struct ol_path path)
{
	return 2 * rank_of(peer, ol_path_cm_kind(path)) + (ol_pair_of(path) != OL_FIRST_PAIR);
}

static void ask(struct ol_conn *conn, enum ol_link_kind kind, ol_pairs pairs, ol_pairs sure)
{
	struct ol_cm_msg hello = ol_cm_msg_for(conn->peer, OL_CM_HELLO, conn->token);

	if (conn->state == OL_CONN_READY)
		ol_paths_ask(conn->peer, kind, pairs & ol_paths_to(conn->peer, kind), sure, &hello);
}

/* Asks over all rails of each link but the connection's own that ranks below `limit`. */
static void ask_other_links(struct ol_conn *conn, unsigned limit, ol_pairs sure)
{
	const struct ol_proto_ep *ep = ol_conn_ep(conn);
	const enum ol_link_kind kinds[] = {ep->cm.kinds[OL_RAIL_FABRIC], ep->cm.kinds[OL_RAIL_IP],
					   ep->cm.fallback_kind};

	for (size_t i = 0; i < ol_count_of(kinds); i++)
		if (kinds[i] != ol_path_cm_kind(conn->path) &&
		    rank_of(conn->peer, kinds[i]) < limit)
			ask(conn, kinds[i], UINT16_MAX,
			    kinds[i] == ep->cm.fallback_kind ? 0 : sure);
}

static void move(struct ol_conn *conn, const char *cause, bool planned)
{
	struct ol_recovery *recovery = conn->peer->recovery;

	ol_conn_break(conn, FI_ENETDOWN, cause);
	recovery->preferred = recovery->found;
	recovery->planned = planned;
}

void ol_failover_look_around(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;
	const unsigned ticks = conn->keepalive.stuck_ticks;
	const enum ol_rail_family family = ol_path_family(conn->path);
	struct ol_recovery *recovery = peer->recovery;
	ol_pairs pairs = UINT16_MAX;

	if (recovery && ticks > 1 && recovery->has_found &&
	    (!recovery->own_path_answers || ticks >= STUCK_FOR_LONG)) {
		move(conn, "the path was silent", false);
		return;
	}
	if (ticks > 2 && ticks % LOOK_EVERY)
		return;
	if (recovery)
		recovery->has_found = recovery->own_path_answers = false;
	/* A pair that shares one end with a silent one is asked later: its look-up may block. */
	if (ticks == 1 && family == OL_RAIL_FABRIC)
		pairs = ~(ol_pairs_from(conn->path.local) ^ ol_pairs_to(conn->path.remote));
	ask(conn, ol_path_cm_kind(conn->path), pairs, ol_pair_of(conn->path));
	/* The fallback link waits longer, since the peer may only be slow. */
	ask_other_links(conn, ticks < LOOK_EVERY ? 2 : UINT_MAX, OL_FIRST_PAIR);
}

/* Whether the challenge's rails could carry a link that both ends allow. */
static bool offers_link(const struct ol_peer *peer, const struct ol_cm_arrival *challenge,
			unsigned kinds)
{
	struct ol_path path;

	for (enum ol_link_kind kind = 0; kind < OL_LINK_KINDS; kind++)
		if ((challenge->msg.links & kinds & 1U << kind) &&
		    ol_path_for(peer->ep, kind, challenge, &path) &&
		    same_rails(path, challenge->path))
			return true;
	return false;
}

static bool is_worth_a_move(const struct ol_conn *conn, const struct ol_cm_arrival *challenge)
{
	const struct ol_peer *peer = conn->peer;

	if (same_rails(challenge->path, conn->path))
		return !conn->keepalive.stuck_ticks && conn->path.kind != peer->session.home &&
		       offers_link(peer, challenge, 1U << peer->session.home);
	return (conn->keepalive.stuck_ticks ||
		distance(peer, challenge->path) < distance(peer, conn->path)) &&
	       offers_link(peer, challenge, ~0U);
}

void ol_failover_note_answer(struct ol_conn *conn, const struct ol_cm_arrival *challenge)
{
	struct ol_peer *peer = conn->peer;
	const bool worth = ol_peer_resumes(peer) && is_worth_a_move(conn, challenge);
	struct ol_recovery *recovery =
		worth || (ol_peer_resumes(peer) && conn->keepalive.stuck_ticks >= LOOK_EVERY)
			? ol_peer_recovery(peer)
			: peer->recovery;

	if (!recovery)
		return;
	recovery->own_path_answers |= same_rails(challenge->path, conn->path);
	if (worth && (!recovery->has_found ||
		      distance(peer, challenge->path) < distance(peer, recovery->found))) {
		recovery->found = challenge->path;
		recovery->has_found = true;
	}
}

/* The present path is asked too, since its answer brings the addresses of the others. */
static void probe_better_paths(struct ol_conn *conn)
{
	const enum ol_link_kind kind = ol_path_cm_kind(conn->path);

	ask_other_links(conn, rank_of(conn->peer, kind), 0);
	ask(conn, kind, OL_FIRST_PAIR | ol_pair_of(conn->path), 0);
}

static void try_to_return(struct ol_recovery *recovery, uint64_t now)
{
	struct ol_conn *conn = &recovery->peer->conn;

	if (conn->state != OL_CONN_READY || conn->keepalive.stuck_ticks || now < recovery->probe_at)
		return;
	/* An IP path that has never worked most likely never will. */
	if (!recovery->broken_at && ol_link_attr_of(conn->peer->session.home)->by_ip &&
	    now > recovery->ready_at + HOPE) {
		ol_list_remove(&recovery->node);
		return;
	}
	if (recovery->has_found)
		recovery->answers++;
	else
		recovery->answers -= ol_min(recovery->answers, ANSWERS_FORFEITED);
	if (recovery->answers >= ANSWERS_NEEDED << recovery->flaps) {
		recovery->returned_at = now;
		move(conn, "a better path works again", true);
		return;
	}
	recovery->probe_at =
		recovery->answers
			? now
			: now + ol_min((now - recovery->ready_at) / PROBE_SHARE, PROBE_MAX);
	recovery->has_found = false;
	probe_better_paths(conn);
}

static void arm_probe(struct ol_proto_ep *ep)
{
	if (!ol_list_empty(&ep->failover.displaced) && !ol_timer_armed(&ep->failover.probe))
		ol_timer_arm(&ep->domain->progress.timers, &ep->failover.probe,
			     ol_now() + PROBE_MIN);
}

static void probe_all(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, failover.probe);
	const uint64_t now = ol_now();

	if (ep->closing)
		return;
	ol_list_for_each_safe(node, &ep->failover.displaced)
		try_to_return(ol_container_of(node, struct ol_recovery, node), now);
	arm_probe(ep);
}

void ol_failover_init(struct ol_proto_ep *ep)
{
	ol_list_init(&ep->failover.displaced);
	ol_timer_init(&ep->failover.probe, probe_all);
}

static bool is_displaced(const struct ol_peer *peer)
{
	return peer->conn.path.kind != peer->session.home || distance(peer, peer->conn.path);
}

/* Only one end moves a session back, since the two may not agree on what is better. */
static void watch_if_displaced(struct ol_peer *peer)
{
	struct ol_proto_ep *ep = peer->ep;

	/* An IP path that has never worked is no loss to report. */
	peer->conn.stats->displaced =
		is_displaced(peer) && ((peer->recovery && peer->recovery->broken_at) ||
				       (peer->conn.path.kind != peer->session.home &&
					!ol_link_attr_of(peer->session.home)->by_ip));
	if (!is_displaced(peer) || ep->host.name.incarnation > peer->name.incarnation ||
	    !ol_peer_recovery(peer))
		return;
	ol_list_append(&ep->failover.displaced, &peer->recovery->node);
	arm_probe(ep);
}

static enum ol_link_kind best_common_link(const struct ol_peer *peer)
{
	const struct ol_settings *settings = &peer->ep->domain->settings;

	for (unsigned i = 0; i < settings->link_count; i++) {
		const struct ol_link *link = peer->ep->links.of[settings->links[i]][0];

		if (link && !link->attr.local && (peer->session.allowed & 1U << link->kind) &&
		    ol_rails_count(&peer->name, ol_peer_rails(peer), ol_link_family(link)))
			return link->kind;
	}
	return peer->conn.path.kind;
}

void ol_failover_begin(struct ol_peer *peer, bool had_to_switch)
{
	const struct ol_path best = {.kind = (uint8_t)best_common_link(peer)};

	/* A session that is on ud only to save queue pairs belongs there. */
	peer->session.home =
		had_to_switch || ol_path_cm_kind(best) != ol_path_cm_kind(peer->conn.path)
			? best.kind
			: peer->conn.path.kind;
	watch_if_displaced(peer);
}

void ol_failover_note_break(struct ol_peer *peer)
{
	struct ol_recovery *recovery = peer->recovery;
	const uint64_t now = ol_now();
	const bool in_vain = recovery->broken_at && !recovery->planned &&
			     peer->session.replay.first == recovery->first_saved &&
			     now < recovery->ready_at + LASTING;

	ol_list_remove(&recovery->node);
	recovery->strikes = in_vain ? ol_min(recovery->strikes + 1, STRIKES_MAX) : 0;
	if (!in_vain)
		recovery->broken_at = now;
}

bool ol_failover_distrusts(const struct ol_peer *peer)
{
	return peer->recovery->strikes == STRIKES_MAX;
}

void ol_failover_resumed(struct ol_peer *peer)
{
	struct ol_recovery *recovery = peer->recovery;
	const uint64_t now = ol_now();

	ol_notice_resumed(peer);
	if (!recovery->planned || ol_path_same(recovery->last, peer->conn.path)) {
		const bool flapped = recovery->returned_at && now < recovery->returned_at + LASTING;

		recovery->flaps = flapped ? ol_min(recovery->flaps + 1, FLAPS_MAX) : 0;
	}
	recovery->last = peer->conn.path;
	recovery->first_saved = peer->session.replay.first;
	recovery->ready_at = recovery->probe_at = now;
	recovery->has_found = recovery->own_path_answers = false;
	recovery->answers = 0;
	watch_if_displaced(peer);
}

/* A ready connection that cannot be replaced is left alone, since it may outlast a flap. */
static void leave_rail(struct ol_conn *conn, const struct ol_link *link, const char *cause)
{
	if (!conn->bottom || conn->link->cm_link != link)
		return;
	if (conn->handshake)
		ol_progress_defer(link->host->progress, &conn->handshake->switch_link);
	else if (conn->peer->parent || ol_peer_resumes(conn->peer))
		ol_conn_break(conn, FI_ENETDOWN, cause);
}

void ol_failover_rail_changed(struct ol_proto_ep *ep, const struct ol_link *link, const char *cause)
{
	ol_for_each_peer(peer, ep) {
		if (peer->recovery)
			peer->recovery->probe_at = 0;
		if (!cause)
			continue;
		leave_rail(&peer->conn, link, cause);
		ol_for_each_lane(lane, peer)
			leave_rail(&lane->conn, link, cause);
	}
}
