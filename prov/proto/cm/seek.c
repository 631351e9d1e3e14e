/*
 * Chooses where each try of a HELLO goes. The order is the shm link, the preferred rails, the
 * fabric's other rails, and then IP and the fabric in turn. The first answer decides the path.
 */
#include "proto/cm/ask.h"
#include "proto/cm/cm.h"
#include "proto/cm/death.h"
#include "proto/cm/paths.h"
#include "proto/core/failure.h"

/* Tries that go over the preferred rails alone. The first contact may meet a slow start. */
#define FIRST_CONTACT_TRIES 4
#define RESUMING_TRIES 2
/* Then a session that resumes has so many for the fabric, before IP gets one. */
#define DISJOINT_TRIES 2
#define FABRIC_TRIES 4
/*
 * Of silence over one IP link, before the other is asked too: usually, and if the host's other
 * peers answer.
 */
#define FALLBACK_TIME (400 * OL_MS)
#define FALLBACK_TIME_IF_HEARD (10 * OL_SECOND)
#define LATELY (3 * OL_SECOND)

bool ol_cm_must_be_local(const struct ol_conn *conn)
{
	return (conn->peer->name.flags & OL_NAME_SHM) && ol_peer_is_here(conn->peer);
}

/* False if the peer is not on this host. */
static bool seek_locally(struct ol_conn *conn, struct ol_cm_msg *msg, int *result)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);

	if (!ep->cm.local_link || conn->handshake->remote)
		return false;
	*result = ol_cm_msg_send(ep, ep->cm.local_link, &conn->peer->name, msg, NULL);
	conn->handshake->local = *result != -FI_ECONNREFUSED;
	if (*result != -FI_ECONNREFUSED)
		return true;
	if (!ol_cm_must_be_local(conn))
		return false;
	conn->peer->gone = true;
	ol_conn_fail(conn, FI_ECONNREFUSED, "it has closed, or its process has ended");
	return true;
}

/* A lane keeps to its own rail, and to a remote one that no other lane has. */
static int seek_for_lane(struct ol_peer *lane, struct ol_cm_msg *msg, unsigned tries)
{
	const enum ol_link_kind kind = ol_path_cm_kind(lane->conn.path);
	ol_pairs pairs = ol_paths_to(lane, kind) & ol_lane_pairs(lane);

	if (tries < RESUMING_TRIES && (pairs & ol_pairs_to(lane->lane)))
		pairs &= ol_pairs_to(lane->lane);
	return ol_paths_ask(lane, kind, pairs, 0, msg);
}

unsigned ol_cm_seek_fabric_turn(const struct ol_conn *conn)
{
	return conn->peer->session.established ? RESUMING_TRIES : FIRST_CONTACT_TRIES;
}

/* The pairs of each family that this try may use. */
static void take_turn(const struct ol_conn *conn, unsigned tries, struct ol_path preferred,
		      ol_pairs pairs[OL_RAIL_FAMILIES])
{
	const bool resuming = conn->peer->session.established;
	const unsigned fabric_turn = ol_cm_seek_fabric_turn(conn);
	const enum ol_rail_family family = ol_path_family(preferred);

	if (tries < fabric_turn && (pairs[family] & ol_pair_of(preferred))) {
		pairs[family] = ol_pair_of(preferred);
		pairs[OL_RAIL_FABRIC] *= family == OL_RAIL_FABRIC;
	} else if (tries >= fabric_turn + (resuming ? FABRIC_TRIES : 0) && tries % 2 == 0 &&
		   pairs[OL_RAIL_IP]) {
		pairs[OL_RAIL_FABRIC] = 0;
	} else if (resuming && family == OL_RAIL_FABRIC && tries < fabric_turn + DISJOINT_TRIES) {
		/*
		 * A pair that shares one end with a broken one waits, since its look-up may block.
		 */
		const ol_pairs others = pairs[family] & ~(ol_pairs_from(preferred.local) ^
							  ol_pairs_to(preferred.remote));

		if (others & ~ol_pair_of(preferred))
			pairs[family] = others;
	}
}

/* The best IP path on which the peer's host has answered before, or else the first. */
static struct ol_path known_ip_path(const struct ol_peer *peer)
{
	const enum ol_link_kind kinds[] = {peer->ep->cm.kinds[OL_RAIL_IP],
					   peer->ep->cm.fallback_kind};

	for (size_t i = 0; i < ol_count_of(kinds); i++)
		for (ol_pairs pairs = ol_paths_to(peer, kinds[i]); pairs; pairs &= pairs - 1)
			if (ol_path_heard_at(peer, ol_path_among(kinds[i], pairs)))
				return ol_path_among(kinds[i], pairs);
	return (struct ol_path){.kind = (uint8_t)kinds[!ol_paths_to(peer, kinds[0])]};
}

/* Whether the IP link other than that of `path` is asked too. */
static bool is_fallback_due(const struct ol_conn *conn, struct ol_path path)
{
	const uint64_t now = ol_now();
	const uint64_t waited = now - conn->handshake->began_at;

	return conn->peer->refusals.kinds || waited > FALLBACK_TIME_IF_HEARD ||
	       (waited > FALLBACK_TIME && (conn->peer->session.established ||
					   now > ol_path_heard_at(conn->peer, path) + LATELY));
}

static int seek_over_ip(struct ol_conn *conn, struct ol_cm_msg *msg, struct ol_path path,
			ol_pairs pairs)
{
	struct ol_peer *peer = conn->peer;
	const struct ol_proto_ep *ep = peer->ep;
	const enum ol_link_kind kind = ol_path_cm_kind(path);
	const enum ol_link_kind other =
		kind == ep->cm.fallback_kind ? ep->cm.kinds[OL_RAIL_IP] : ep->cm.fallback_kind;
	const int result = ol_paths_ask(peer, kind, pairs, ol_pair_of(path), msg);

	if (conn->state == OL_CONN_FAILING || !is_fallback_due(conn, path))
		return result;
	/* Both links have the same routes. */
	return ol_paths_ask(peer, other, ol_paths_to(peer, other), 0, msg) ||
			       result == -FI_ENETUNREACH
		       ? result
		       : 0;
}

static void find_no_path(struct ol_conn *conn)
{
	const struct ol_peer *peer = conn->peer;
	const struct ol_link_host *host = &peer->ep->host;

	if (peer->session.established || (host->rails.down && (peer->name.flags & OL_NAME_VERBS)))
		return;
	ol_conn_fail(conn, FI_EHOSTUNREACH, "no link works at both ends%s",
		     !peer->name.port	? ", and it has no IP address"
		     : !host->name.port ? ", and this host has no IP address"
		     : ol_name_is_ipv4(&peer->name) != ol_name_is_ipv4(&host->name)
			     ? ", and only one of them has IPv4"
			     : "");
}

static int seek_on_network(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries)
{
	struct ol_peer *peer = conn->peer;
	const enum ol_link_kind fabric = peer->ep->cm.kinds[OL_RAIL_FABRIC];
	const bool resuming = peer->session.established;
	const struct ol_path over_ip =
		resuming && ol_path_family(peer->recovery->preferred) == OL_RAIL_IP
			? peer->recovery->preferred
			: known_ip_path(peer);
	/* A server hears a stranger only over IP. */
	ol_pairs pairs[] = {[OL_RAIL_FABRIC] = resuming || !(peer->name.flags & OL_NAME_SERVER)
						       ? ol_paths_to(peer, fabric)
						       : 0,
			    [OL_RAIL_IP] = ol_paths_to(peer, over_ip.kind)};

	if (!pairs[OL_RAIL_FABRIC] && !pairs[OL_RAIL_IP]) {
		find_no_path(conn);
		return -FI_EHOSTUNREACH;
	}
	const struct ol_path preferred = resuming ? peer->recovery->preferred
					 : pairs[OL_RAIL_FABRIC]
						 ? (struct ol_path){.kind = (uint8_t)fabric}
						 : over_ip;
	const ol_pairs sure =
		OL_FIRST_PAIR |
		(ol_path_family(preferred) == OL_RAIL_FABRIC ? ol_pair_of(preferred) : 0);

	take_turn(conn, tries, preferred, pairs);
	const int result = ol_paths_ask(peer, fabric, pairs[OL_RAIL_FABRIC], sure, msg);

	return !result || result == -FI_EAGAIN || !pairs[OL_RAIL_IP]
		       ? result
		       : seek_over_ip(conn, msg, over_ip, pairs[OL_RAIL_IP]);
}

int ol_cm_seek(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries)
{
	int result;

	if (conn->peer->parent)
		return seek_for_lane(conn->peer, msg, tries);
	return seek_locally(conn, msg, &result) ? result : seek_on_network(conn, msg, tries);
}
