#include "proto/core/peer.h"

#include <stdlib.h>

/* Older peers to probe for each new one. With 2, at most about half are dead and unnoticed. */
#define PROBES_FOR_EACH 2
#define PROBED_FROM 32 /* peers; no probing below this */

_Static_assert(sizeof(struct ol_peer) <= 512, "a job may have very many");

uint64_t ol_peer_id(const struct ol_proto_ep *ep, const struct ol_name *name)
{
	return ep->options.socket_names ? ol_name_socket_form(name).incarnation : name->incarnation;
}

struct ol_peer *ol_peer_find(const struct ol_proto_ep *ep, uint64_t id)
{
	return ol_entry_of(ol_table_find(&ep->peers, id), struct ol_peer);
}

static struct ol_peer *make(struct ol_proto_ep *ep, uint64_t id, const struct ol_name *name)
{
	struct ol_peer *peer = malloc(sizeof(*peer));

	if (!peer) {
		ol_fail_system(ENOMEM, "keep track of a peer");
		return NULL;
	}
	*peer = (struct ol_peer){.ep = ep,
				 .rx = ep->contexts[0],
				 .entry.key = id,
				 .address = FI_ADDR_NOTAVAIL,
				 .name = *name};
	ol_list_init(&peer->ops);
	ol_list_init(&peer->sendq.requests);
	ol_list_init(&peer->sendq.replies);
	ol_list_init(&peer->sendq.streams);
	ol_list_init(&peer->sendq.node);
	ol_replay_init(&peer->session.replay);
	ol_conn_init(&peer->conn, peer, ep);
	return peer;
}

static void learn_rails(struct ol_peer *peer, const struct ol_rails *rails)
{
	if (!peer->rails && (rails->down || !ol_rails_are_single(rails)))
		peer->rails = malloc(sizeof(*peer->rails));
	if (peer->rails)
		*peer->rails = *rails;
}

struct ol_peer *ol_peer_get(struct ol_proto_ep *ep, const struct ol_name *name, bool incoming)
{
	const uint64_t id = ol_peer_id(ep, name);
	struct ol_peer *peer = ol_peer_find(ep, id);

	if (peer)
		return peer;
	struct ol_rails rails;
	const struct ol_name plain = ol_name_without_rails(name, &rails);

	peer = make(ep, id, &plain);
	if (!peer)
		return NULL;
	learn_rails(peer, &rails);
	ol_table_add(&ep->peers, &peer->entry);
	/*
	 * A burst of outgoing connections counts as one new peer, or the probes would slow every
	 * all-to-all.
	 */
	if (ep->peers.count > PROBED_FROM)
		ep->cm.probes_owed = ol_min(incoming ? ep->cm.probes_owed + PROBES_FOR_EACH
						     : ol_max(ep->cm.probes_owed, PROBES_FOR_EACH),
					    ep->peers.count);
	return peer;
}

int ol_peer_resolve(struct ol_proto_ep *ep, fi_addr_t address, struct ol_peer **peer)
{
	const struct ol_name *name = ol_av_table_name(ep->av_table, address);

	if (!name)
		return ol_fail(FI_EINVAL, "address %lld is not in the address vector",
			       (long long)address);
	if (address >= ep->address_count) {
		/* From calloc, so that the pages of unused addresses are never touched. */
		struct ol_peer **table = calloc(ep->av_table->capacity, sizeof(void *));

		if (!table)
			return ol_fail_system(ENOMEM, "keep track of a peer");
		ol_for_each_peer(known, ep)
			if (known->address != FI_ADDR_NOTAVAIL)
				table[known->address] = known;
		free(ep->by_address);
		ep->by_address = table;
		ep->address_count = ep->av_table->capacity;
	}
	*peer = ep->by_address[address] = ol_peer_get(ep, name, false);
	if (!*peer)
		return -FI_ENOMEM;
	(*peer)->address = address;
	return 0;
}

const struct ol_rails *ol_peer_rails(const struct ol_peer *peer)
{
	static const struct ol_rails single;

	return ol_peer_root(peer)->rails ? ol_peer_root(peer)->rails : &single;
}

void ol_peer_learn(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	struct ol_peer *root = peer->parent ? peer->parent : peer;

	root->name = peer->name = msg->from;
	root->refusals.kinds = 0;
	learn_rails(root, &msg->rails);
}

struct ol_peer *ol_peer_lane(struct ol_peer *peer, unsigned index)
{
	if (!peer->lanes) {
		peer->lanes = calloc(1, sizeof(*peer->lanes));
		if (!peer->lanes)
			return NULL;
		ol_list_init(&peer->lanes->ops);
	}
	struct ol_peer **lane = &peer->lanes->all[index];

	if (!*lane && (*lane = make(peer->ep, peer->entry.key, &peer->name))) {
		(*lane)->parent = peer;
		(*lane)->lane = (uint8_t)index;
	}
	return *lane;
}

ol_pairs ol_lane_pairs(const struct ol_peer *lane)
{
	ol_pairs pairs = lane->lane < OL_RAILS_MAX ? ol_pairs_from(lane->lane) : 0;

	for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++) {
		const struct ol_peer *other = lane->parent->lanes->all[rail];

		if (ol_peer_rails(lane)->spare & ol_rail_bit(ol_path_family(lane->conn.path), rail))
			pairs &= ~ol_pairs_to(rail);
		if (other && other != lane && other->conn.bottom)
			pairs &= ~ol_pairs_to(other->conn.path.remote);
	}
	return pairs;
}

struct ol_recovery *ol_peer_recovery(struct ol_peer *peer)
{
	if (!peer->recovery && (peer->recovery = malloc(sizeof(*peer->recovery)))) {
		*peer->recovery = (struct ol_recovery){
			.peer = peer, .last = peer->conn.path, .ready_at = ol_now()};
		ol_list_init(&peer->recovery->node);
	}
	return peer->recovery;
}

void ol_peer_end_session(struct ol_peer *peer)
{
	ol_for_each_lane(lane, peer)
		free(lane);
	free(peer->lanes);
	peer->lanes = NULL;
	if (peer->recovery)
		ol_list_unlink(&peer->recovery->node);
	free(peer->recovery);
	peer->recovery = NULL;
	ol_replay_clear(peer->ep->pipeline, &peer->session.replay);
	peer->session = (struct ol_session){0};
	ol_replay_init(&peer->session.replay);
}

void ol_peer_free(struct ol_peer *peer)
{
	ol_table_remove(&peer->ep->peers, &peer->entry);
	free(peer->cma);
	free(peer->rails);
	free(peer->rkeys);
	free(peer);
}

void ol_peer_release(struct ol_peer *peer)
{
	/*
	 * A peer whose message was dropped here for lack of memory is kept: only its count of
	 * messages can tell the sender of the loss.
	 */
	if (peer->conn.state == OL_CONN_IDLE && peer->address == FI_ADDR_NOTAVAIL &&
	    peer->conn.error != FI_ENOMEM && !peer->parent)
		ol_peer_free(peer);
}
