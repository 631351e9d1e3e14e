#include "proto/coll/layout.h"

#include <stdlib.h>

static int by_host_then_member(const void *first, const void *second, void *hosts)
{
	const uint32_t a = *(const uint32_t *)first;
	const uint32_t b = *(const uint32_t *)second;
	const uint64_t *host = hosts;

	if (host[a] != host[b])
		return host[a] < host[b] ? -1 : 1;
	return a < b ? -1 : 1;
}

/* Sets each member's `node_of` to its node's first member. It uses `local` as room for sorting. */
static void find_leaders(struct ol_layout *layout, const uint64_t *hosts)
{
	uint32_t *sorted = layout->local;

	for (uint32_t member = 0; member < layout->size; member++)
		sorted[member] = member;
	qsort_r(sorted, layout->size, sizeof(*sorted), by_host_then_member, (void *)hosts);
	for (uint32_t at = 0, leader = sorted[0]; at < layout->size; at++) {
		if (hosts[sorted[at]] != hosts[leader])
			leader = sorted[at];
		layout->node_of[sorted[at]] = leader;
	}
}

bool ol_layout_make(struct ol_layout *layout, const uint64_t *hosts, uint32_t size, uint32_t self)
{
	uint32_t *room = calloc(3 * (size_t)size, sizeof(*room));

	if (!room)
		return false;
	*layout = (struct ol_layout){.size = size,
				     .self = self,
				     .node_of = room,
				     .leaders = room + size,
				     .local = room + 2 * (size_t)size};
	find_leaders(layout, hosts);
	for (uint32_t member = 0; member < size; member++) {
		const uint32_t leader = layout->node_of[member];

		if (leader == member)
			layout->leaders[layout->node_count] = member;
		layout->node_of[member] =
			leader == member ? layout->node_count++ : layout->node_of[leader];
		if (member == self)
			layout->local_self = layout->local_count;
		if (hosts[member] == hosts[self])
			layout->local[layout->local_count++] = member;
	}
	return true;
}

void ol_layout_destroy(struct ol_layout *layout)
{
	free(layout->node_of);
}
