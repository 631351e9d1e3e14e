/*
 * Chooses a collective's algorithms by its size and its group's layout. The choice is the same at
 * every member and in every run, and so is the order of a reduction.
 *
 * Long data is cut into slices. Each has a schedule of its own, and several run at once: that
 * pipelines the steps, and bounds the scratch memory.
 */
#ifndef OL_PROTO_COLL_PLAN_H
#define OL_PROTO_COLL_PLAN_H

#include <rdma/fi_domain.h>

#include "proto/coll/layout.h"
#include "proto/coll/schedule.h"

#define OL_SLICE_BITS 24
/* The most bytes in a member's input or result. No more slices are then needed. */
#define OL_COLLECTIVE_LENGTH_MAX ((size_t)1 << 40)

struct ol_plan {
	enum fi_collective_op kind;
	uint32_t root;
	ol_place input; /* a broadcast has only `result` */
	ol_place result;
	size_t length; /* of all the data, or of a block where there is one for each member */
	size_t unit;   /* an element's length */
	/* ol_plan_slice sets these. */
	size_t slice_length;
	uint32_t slice_count;
};

static inline bool ol_collective_has_root(enum fi_collective_op kind)
{
	return kind == FI_BROADCAST || kind == FI_REDUCE || kind == FI_SCATTER || kind == FI_GATHER;
}

void ol_plan_slice(struct ol_plan *plan, const struct ol_layout *layout);

/*
 * Builds a slice's schedule; the one after the last is a barrier. False without memory. A schedule
 * that has held a plan's first slice needs no more memory for the others.
 */
bool ol_plan_build(const struct ol_plan *plan, const struct ol_layout *layout, uint32_t slice,
		   struct ol_schedule *schedule);

void ol_schedule_destroy(struct ol_schedule *schedule);

#endif
