#include "proto/rma/closed.h"

#include <stdlib.h>

#include "base/log.h"

struct closed_region {
	struct ol_list node; /* in the domain's list, the oldest first */
	struct ol_range range;
	struct ol_counter *counter;
	uint64_t closed_at;
};

static struct closed_region *closed_of(struct ol_list *node)
{
	return ol_container_of(node, struct closed_region, node);
}

static void drop(struct ol_list *node)
{
	ol_list_unlink(node);
	free(closed_of(node));
}

void ol_closed_region_keep(struct ol_proto_domain *domain, struct ol_range range,
			   struct ol_counter *counter)
{
	struct closed_region *closed = malloc(sizeof(*closed));

	if (!closed) {
		ol_fail_system(ENOMEM, "count the last writes to a region");
		return;
	}
	*closed = (struct closed_region){.range = range, .counter = counter, .closed_at = ol_now()};
	ol_list_for_each_safe(node, &domain->closed_regions) {
		if (closed->closed_at - closed_of(node)->closed_at <= domain->settings.peer_timeout)
			break;
		drop(node);
	}
	ol_list_append(&domain->closed_regions, &closed->node);
}

struct ol_counter *ol_closed_region_counter(struct ol_proto_domain *domain, uint64_t key,
					    uint64_t iova)
{
	for (struct ol_list *node = domain->closed_regions.prev; node != &domain->closed_regions;
	     node = node->prev) {
		const struct ol_range *range = &closed_of(node)->range;

		if (range->key == key && iova - range->address < range->length)
			return closed_of(node)->counter;
	}
	return NULL;
}

void ol_closed_regions_forget(struct ol_proto_domain *domain, const struct ol_counter *counter)
{
	ol_list_for_each_safe(node, &domain->closed_regions)
		if (closed_of(node)->counter == counter)
			drop(node);
}
