/*
 * A write may have completed, and its OL_WRITTEN still be unread when its region closes. So the
 * domain remembers the counter of such a region, for as long as a frame can be on its way.
 */
#ifndef OL_PROTO_RMA_CLOSED_H
#define OL_PROTO_RMA_CLOSED_H

#include "proto/core/domain.h"
#include "proto/obj/counter.h"
#include "proto/wire.h"

/* `range` has the region's key, and the adapter's address for it. */
void ol_closed_region_keep(struct ol_proto_domain *domain, struct ol_range range,
			   struct ol_counter *counter);

/* NULL if no closed region had this key and this address of the adapter's. */
struct ol_counter *ol_closed_region_counter(struct ol_proto_domain *domain, uint64_t key,
					    uint64_t iova);

/* For a counter that closes. */
void ol_closed_regions_forget(struct ol_proto_domain *domain, const struct ol_counter *counter);

#endif
