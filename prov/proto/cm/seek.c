/*
 * Chooses where each try of a HELLO goes. The order is the shm link, the preferred rails, the
 * fabric's other rails, and then IP and the fabric in turn. The first answer decides the path.
 */
#include "proto/cm/cm.h"
#include "proto/cm/paths.h"
#include "proto/core/failure.h"

/* Tries that go over the preferred rails alone. The first contact may meet a slow start. */
#define FIRST_CONTACT_TRIES 4
#define RESUMING_TRIES 2
/* Then a session that resumes has so many for the fabric, before IP gets one. */
#define DISJOINT_TRIES 2
#define FABRIC_TRIES 4

bool ol_cm_must_be_local(const struct ol_conn *conn)
{
	const struct ol_name *own = &ol_conn_ep(conn)->host.name;
	const struct ol_name *name = &conn->peer->name;

	return (name->flags & OL_NAME_SHM) && !memcmp(name->ip, own->ip, sizeof(own->ip)) &&
	       !memcmp(name->gid, own->gid, sizeof(own->gid));
}

/* False if the peer is not on this host. */
static bool seek_locally(struct ol_conn *conn, struct ol_cm_msg *msg, int *result)
{
	struct ol_proto_ep *ep = ol_conn_ep(conn);

	if (!ep->cm.local_link || (conn->handshake && conn->handshake->remote))
		return false;
	*result = ol_cm_msg_send(ep, ep->cm.local_link, &conn->peer->name, msg, NULL);
	if (conn->handshake)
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
static int seek_for_lane(const struct ol_peer *lane, struct ol_cm_msg *msg, unsigned tries)
{
	const enum ol_rail_family family = ol_path_family(lane->conn.path);
	ol_pairs pairs = ol_paths_to(lane, family) & ol_lane_pairs(lane);

	if (tries < RESUMING_TRIES && (pairs & ol_pairs_to(lane->lane)))
		pairs &= ol_pairs_to(lane->lane);
	return ol_paths_ask(lane, family, pairs, 0, msg);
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
		/* A pair that shares one end with a broken one waits, since its look-up may block.
		 */
		const ol_pairs others = pairs[family] & ~(ol_pairs_from(preferred.local) ^
							  ol_pairs_to(preferred.remote));

		if (others & ~ol_pair_of(preferred))
			pairs[family] = others;
	}
}

static int seek_on_network(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries)
{
	const struct ol_peer *peer = conn->peer;
	const struct ol_proto_ep *ep = peer->ep;
	const bool resuming = peer->session.established;
	/* A server hears a stranger only over IP. */
	ol_pairs pairs[] = {[OL_RAIL_FABRIC] = resuming || !(peer->name.flags & OL_NAME_SERVER)
						       ? ol_paths_to(peer, OL_RAIL_FABRIC)
						       : 0,
			    [OL_RAIL_IP] = ol_paths_to(peer, OL_RAIL_IP)};
	ol_pairs sure[] = {OL_FIRST_PAIR, OL_FIRST_PAIR};

	if (!pairs[OL_RAIL_FABRIC] && !pairs[OL_RAIL_IP]) {
		if (!resuming && !(ep->host.rails.down && (peer->name.flags & OL_NAME_VERBS)))
			ol_conn_fail(conn, FI_EHOSTUNREACH,
				     "no link works at both ends, and %s has no IP address",
				     peer->name.port ? "this host" : "it");
		return -FI_EHOSTUNREACH;
	}
	const struct ol_path preferred =
		resuming ? peer->recovery->preferred
			 : (struct ol_path){
				   .kind = ep->cm.kinds[pairs[OL_RAIL_FABRIC] ? OL_RAIL_FABRIC
									      : OL_RAIL_IP]};

	sure[ol_path_family(preferred)] |= ol_pair_of(preferred);
	take_turn(conn, tries, preferred, pairs);
	int result = ol_paths_ask(peer, OL_RAIL_FABRIC, pairs[OL_RAIL_FABRIC], sure[OL_RAIL_FABRIC],
				  msg);

	if (!result || result == -FI_EAGAIN)
		return result;
	result = ol_paths_ask(peer, OL_RAIL_IP, pairs[OL_RAIL_IP], sure[OL_RAIL_IP], msg);
	if (result == -FI_ECONNREFUSED)
		ol_conn_fail(conn, FI_ECONNREFUSED, "its host says that its UDP port is closed");
	return result;
}

int ol_cm_seek(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries)
{
	int result;

	if (conn->peer->parent)
		return seek_for_lane(conn->peer, msg, tries);
	return seek_locally(conn, msg, &result) ? result : seek_on_network(conn, msg, tries);
}
