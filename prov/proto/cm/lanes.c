#include "proto/cm/lanes.h"

#include "proto/cm/cm.h"
#include "proto/core/failure.h"

/* From one opening to the next. It doubles while a lane keeps failing. */
#define RETRY_MIN OL_SECOND
#define RETRY_DOUBLINGS 3
#define LASTING (30 * OL_SECOND)

bool ol_lanes_possible(const struct ol_peer *peer)
{
	const struct ol_link_host *host = &peer->ep->host;

	if (!peer->rails || !ol_peer_resumes(peer) ||
	    ((host->name.flags | peer->name.flags) & OL_NAME_CALLER))
		return false;
	const enum ol_rail_family family = ol_path_family(peer->conn.path);

	return ol_rails_can_stripe(&host->rails, family) &&
	       ol_rails_can_stripe(peer->rails, family);
}

static void open_if_due(struct ol_peer *lane, uint64_t now)
{
	struct ol_lane_load *load = &lane->parent->lanes->load[lane->lane];

	if (now > load->opened_at + LASTING)
		load->tries = 0;
	if (load->tries && now < load->opened_at + (RETRY_MIN << (load->tries - 1)))
		return;
	*load = (struct ol_lane_load){.opened_at = now,
				      .tries = ol_min(load->tries + 1, RETRY_DOUBLINGS + 1)};
	lane->gone = false;
	lane->conn.path =
		(struct ol_path){.kind = lane->parent->conn.path.kind, .local = lane->lane};
	ol_cm_connect(&lane->conn);
}

unsigned ol_lanes_open(struct ol_peer *peer)
{
	const enum ol_rail_family family = ol_path_family(peer->conn.path);
	const struct ol_rails *rails = &peer->ep->host.rails;
	unsigned ready = 0;

	for (unsigned rail = 0; rail <= rails->further[family]; rail++) {
		struct ol_peer *lane = ol_peer_lane(peer, rail);

		if (!lane)
			continue;
		if (lane->conn.state == OL_CONN_READY &&
		    lane->conn.path.kind != peer->conn.path.kind)
			ol_conn_fail(&lane->conn, FI_ECONNABORTED, "its peer has changed links");
		else if (lane->conn.state == OL_CONN_READY)
			ready++;
		else if (lane->conn.state == OL_CONN_IDLE && peer->conn.state == OL_CONN_READY &&
			 !((rails->down | rails->spare) & ol_rail_bit(family, rail)))
			open_if_due(lane, ol_now());
	}
	return ready;
}
