#include "proto/cm/death.h"

#include "proto/cm/paths.h"
#include "stats/stats.h"

/* A doubtful refusal is believed if it goes on for the first, with no gap as long as the second. */
#define GRACE_MS 2000
#define GAP_MS 5000

static bool has_address(const struct ol_link_host *host, enum ol_rail_family family,
			const struct ol_name *name)
{
	const struct ol_rail theirs = ol_rail_of(name, family);

	for (unsigned rail = 0; rail < ol_rails_count(&host->name, &host->rails, family); rail++) {
		const struct ol_name own = ol_name_on_rail(&host->name, &host->rails, family, rail);

		if (!memcmp(ol_rail_of(&own, family).address, theirs.address,
			    sizeof(theirs.address)))
			return true;
	}
	return false;
}

static unsigned ip_rails_of(const struct ol_peer *peer)
{
	return ol_rails_count(&ol_peer_root(peer)->name, ol_peer_rails(peer), OL_RAIL_IP);
}

bool ol_peer_is_here(const struct ol_peer *peer)
{
	const struct ol_link_host *host = &peer->ep->host;
	const struct ol_peer *root = ol_peer_root(peer);

	if (!root->name.port != !host->name.port)
		return false;
	for (unsigned rail = 0; rail < ip_rails_of(peer); rail++) {
		const struct ol_name name =
			ol_name_on_rail(&root->name, ol_peer_rails(peer), OL_RAIL_IP, rail);

		if (!has_address(host, OL_RAIL_IP, &name))
			return false;
	}
	/* A host's ranks may be on different adapters. */
	return !(root->name.flags & OL_NAME_VERBS) ||
	       has_address(host, OL_RAIL_FABRIC, &root->name) ||
	       (root->conn.stats && !strcmp(root->conn.stats->host, ol_stats_identity()->host));
}

static bool leads_back_here(const struct ol_peer *peer, struct ol_path path)
{
	const struct ol_name to = ol_path_name(peer, path);

	return has_address(&peer->ep->host, OL_RAIL_IP, &to) && !ol_peer_is_here(peer);
}

/* Whether the address at the end of the path is known to be that of the peer's host. */
static bool is_its_address(const struct ol_peer *peer, struct ol_path path)
{
	const struct ol_peer *root = ol_peer_root(peer);

	return ip_rails_of(peer) == 1 || ol_peer_is_here(peer) ||
	       (root->session.established && root->conn.link && root->conn.link->attr.by_ip &&
		root->conn.path.remote == path.remote);
}

bool ol_host_answers(const struct ol_peer *peer)
{
	const enum ol_link_kind kinds[] = {peer->ep->cm.kinds[OL_RAIL_IP],
					   peer->ep->cm.fallback_kind};
	bool answers = false;

	for (size_t i = 0; i < ol_count_of(kinds); i++) {
		for (ol_pairs pairs = ol_paths_to(peer, kinds[i]); pairs && !answers;
		     pairs &= pairs - 1) {
			const struct ol_path path = ol_path_among(kinds[i], pairs);
			const struct ol_name to = ol_path_name(peer, path);
			struct ol_link *link = ol_path_link(peer->ep, path);

			answers = link->ops->host_answers && !leads_back_here(peer, path) &&
				  link->ops->host_answers(link, &to);
		}
	}
	return answers;
}

bool ol_death_by_refusal(struct ol_peer *peer, struct ol_path path)
{
	const struct ol_proto_ep *ep = peer->ep;
	const struct ol_conn *conn = &peer->conn;
	const uint32_t now = (uint32_t)(ol_now() / OL_MS);
	const unsigned first = 1U << ep->cm.kinds[OL_RAIL_IP];
	const unsigned all =
		first | (ol_paths_to(peer, ep->cm.fallback_kind) ? 1U << ep->cm.fallback_kind : 0);

	if (leads_back_here(peer, path))
		return false;
	if (is_its_address(peer, path) && (ol_path_heard_at(peer, path) || ol_peer_is_here(peer)))
		return true;
	if (peer->parent || (conn->state == OL_CONN_READY && !conn->keepalive.stuck_ticks &&
			     ol_path_cm_kind(conn->path) != path.kind))
		return false;
	if (!peer->refusals.kinds || now - peer->refusals.last_ms > GAP_MS)
		peer->refusals = (struct ol_refusals){.first_ms = now};
	peer->refusals.last_ms = now;
	peer->refusals.kinds |= 1U << path.kind;
	if (is_its_address(peer, path) && (peer->refusals.kinds & all) == all)
		return true;
	/* Many firewalls refuse the fallback link, while the first is only slow or cut. */
	return (peer->refusals.kinds & first) && !ol_host_answers(peer) &&
	       now - peer->refusals.first_ms > GRACE_MS;
}
