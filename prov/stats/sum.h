/* Adds records up, for the provider and for the programs that read them. */
#ifndef OL_STATS_SUM_H
#define OL_STATS_SUM_H

#include <string.h>

#include "stats/layout.h"

static inline void ol_stats_add_flow(struct ol_stats_flow *sum, struct ol_stats_flow flow)
{
	sum->messages += flow.messages;
	sum->bytes += flow.bytes;
}

static inline struct ol_stats_flow
ol_stats_all_classes(const struct ol_stats_flow flows[OL_CLASSES])
{
	struct ol_stats_flow sum = {0};

	for (unsigned i = 0; i < OL_CLASSES; i++)
		ol_stats_add_flow(&sum, flows[i]);
	return sum;
}

static inline void ol_stats_add_totals(struct ol_stats_totals *sum,
				       const struct ol_stats_totals *totals)
{
	for (unsigned i = 0; i < OL_CLASSES; i++) {
		ol_stats_add_flow(&sum->tx[i], totals->tx[i]);
		ol_stats_add_flow(&sum->rx[i], totals->rx[i]);
	}
	sum->rdma_operations += totals->rdma_operations;
}

static inline void ol_stats_add_peer(struct ol_stats_totals *sum, const struct ol_stats_peer *peer)
{
	struct ol_stats_totals totals = {.rdma_operations = peer->rdma_operations};

	memcpy(totals.tx, peer->tx, sizeof(totals.tx));
	memcpy(totals.rx, peer->rx, sizeof(totals.rx));
	ol_stats_add_totals(sum, &totals);
}

/* What a peer's own rail has carried, apart from the pieces of striped transfers. */
static inline uint64_t ol_stats_unstriped(const struct ol_stats_peer *peer)
{
	const uint64_t all =
		ol_stats_all_classes(peer->tx).bytes + ol_stats_all_classes(peer->rx).bytes;

	return all > peer->striped_bytes ? all - peer->striped_bytes : 0;
}

/* Rails are told apart by name, since endpoints may have them in different places. */
static inline void ol_stats_add_rail(struct ol_stats_rail sums[OL_STATS_RAILS],
				     const struct ol_stats_rail *rail)
{
	for (struct ol_stats_rail *sum = sums; *rail->name && sum < sums + OL_STATS_RAILS; sum++) {
		if (*sum->name && strncmp(sum->name, rail->name, sizeof(sum->name)) != 0)
			continue;
		memcpy(sum->name, rail->name, sizeof(sum->name));
		sum->connections += rail->connections;
		sum->striped_bytes += rail->striped_bytes;
		sum->other_bytes += rail->other_bytes;
		return;
	}
}

/* The counters, which only grow, and the device; not the depths, which end with the endpoint. */
static inline void ol_stats_add_endpoint(struct ol_stats_endpoint *sum,
					 const struct ol_stats_endpoint *endpoint)
{
	for (unsigned i = 0; i < OL_STATS_SIZES; i++)
		sum->sizes[i] += endpoint->sizes[i];
	for (unsigned i = 0; i < OL_FALLBACKS; i++)
		sum->fallbacks[i] += endpoint->fallbacks[i];
	for (unsigned i = 0; i < OL_STATS_RAILS; i++)
		ol_stats_add_rail(sum->rails, &endpoint->rails[i]);
	sum->resends += endpoint->resends;
	sum->stalls += endpoint->stalls;
	sum->peer_failures += endpoint->peer_failures;
	sum->frames_by_engine += endpoint->frames_by_engine;
	sum->frames_by_caller += endpoint->frames_by_caller;
	sum->collectives += endpoint->collectives;
	sum->collective_failures += endpoint->collective_failures;
	if (endpoint->device_port) {
		sum->device_port = endpoint->device_port;
		memcpy(sum->device, endpoint->device, sizeof(sum->device));
	}
}

#endif
