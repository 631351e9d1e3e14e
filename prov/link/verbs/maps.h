/* The process's mappings, as /proc/self/maps lists them. */
#ifndef OL_LINK_VERBS_MAPS_H
#define OL_LINK_VERBS_MAPS_H

#include "base/compiler.h"

struct ol_interval {
	uintptr_t start;
	uintptr_t end;
};

struct ol_mapping {
	struct ol_interval interval;
	uint64_t inode; /* 0 without a file */
	bool shared;
	bool anonymous; /* and private */
	bool of_device; /* an RDMA device's */
};

/* Slow. Visits mappings in the order of their addresses, for as long as `visit` returns true. */
void ol_maps_walk(bool (*visit)(const struct ol_mapping *mapping, void *context), void *context);

#endif
