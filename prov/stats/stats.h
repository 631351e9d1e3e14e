/* Hands out the records of layout.h. Any thread may call these; none is for the short path. */
#ifndef OL_STATS_STATS_H
#define OL_STATS_STATS_H

#include <rdma/fi_ext_onload.h>

#include "base/compiler.h"
#include "stats/layout.h"

const struct ol_identity *ol_stats_identity(void);

/* Zeroed records. If the published area is full they are private; NULL only without memory. */
struct ol_stats_endpoint *ol_stats_open_endpoint(uint64_t incarnation);
struct ol_stats_peer *ol_stats_open_peer(struct ol_stats_endpoint *endpoint, unsigned link);

/* The record's counts stay in the totals. Close an endpoint's peers before it. */
void ol_stats_close_peer(struct ol_stats_endpoint *endpoint, struct ol_stats_peer *peer);
void ol_stats_close_endpoint(struct ol_stats_endpoint *endpoint);

/* Totals of open and closed peers, by link. Call it with the endpoint's baton. */
void ol_stats_traffic(const struct ol_stats_endpoint *endpoint,
		      struct fi_onload_traffic traffic[OL_STATS_LINKS]);

/* Process-wide values. */
void ol_stats_add_pinned(int64_t bytes);
void ol_stats_engine_woke(int cpu);

/* Asks for the process's totals per link to be printed by ol_stats_print_report. */
void ol_stats_request_report(void);

/* At exit. A forked child prints nothing, unless it has opened an endpoint of its own. */
void ol_stats_print_report(void);

OL_INLINE void ol_stats_count(struct ol_stats_flow *flow, uint64_t bytes)
{
	flow->messages++;
	/* Keeps the two additions apart: as one vector they take seven instructions. */
	__asm__("" : "+m"(flow->messages));
	flow->bytes += bytes;
}

OL_INLINE void ol_stats_count_size(struct ol_stats_endpoint *endpoint, uint64_t bytes)
{
	/* Lengths stay below 2^63, so this is the number of significant bits, without a branch. */
	endpoint->sizes[63U ^ (unsigned)__builtin_clzll(2 * bytes + 1)]++;
}

#endif
