#include "proto/core/peer.h"

#include <stdlib.h>

/* Older peers to probe for each new one. With 2, at most about half are dead and unnoticed. */
#define PROBES_FOR_EACH 2
#define PROBED_FROM 32 /* peers; no probing below this */

_Static_assert(sizeof(struct ol_peer) <= 424, "an active peer has 1 KiB, with its stages and link");

uint64_t ol_peer_id(const struct ol_proto_ep *ep, const struct ol_name *name)
{
	return ep->options.socket_names ? ol_name_socket_form(name).incarnation : name->incarnation;
}

struct ol_peer *ol_peer_find(const struct ol_proto_ep *ep, uint64_t id)
{
	return ol_entry_of(ol_table_find(&ep->peers, id), struct ol_peer);
}

struct ol_peer *ol_peer_get(struct ol_proto_ep *ep, const struct ol_name *name, bool incoming)
{
	const uint64_t id = ol_peer_id(ep, name);
	struct ol_peer *peer = ol_peer_find(ep, id);

	if (peer)
		return peer;
	peer = malloc(sizeof(*peer));
	if (!peer) {
		ol_fail_system(ENOMEM, "keep track of a peer");
		return NULL;
	}
	*peer = (struct ol_peer){
		.ep = ep, .entry.key = id, .address = FI_ADDR_NOTAVAIL, .name = *name};
	ol_list_init(&peer->ops);
	ol_list_init(&peer->sendq.requests);
	ol_list_init(&peer->sendq.replies);
	ol_list_init(&peer->sendq.streams);
	ol_list_init(&peer->sendq.node);
	ol_conn_init(&peer->conn, peer, ep);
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

void ol_peer_free(struct ol_peer *peer)
{
	ol_table_remove(&peer->ep->peers, &peer->entry);
	free(peer->cma);
	free(peer);
}

void ol_peer_release(struct ol_peer *peer)
{
	/*
	 * A peer whose message was dropped here for lack of memory is kept: only its count of
	 * messages can tell the sender of the loss.
	 */
	if (peer->conn.state == OL_CONN_IDLE && peer->address == FI_ADDR_NOTAVAIL &&
	    peer->conn.error != FI_ENOMEM)
		ol_peer_free(peer);
}
