/* Which members of a group share a node. Members are numbered from 0, in the group's order. */
#ifndef OL_PROTO_COLL_LAYOUT_H
#define OL_PROTO_COLL_LAYOUT_H

#include "base/compiler.h"

struct ol_layout {
	uint32_t size;
	uint32_t self;
	uint32_t node_count;
	uint32_t local_count;
	uint32_t local_self; /* this member's place in `local` */
	uint32_t *node_of;   /* by member */
	uint32_t *leaders;   /* by node: its first member */
	uint32_t *local;     /* the members on this one's node, in order */
};

/* Members with equal `hosts` share a node. False without memory. */
bool ol_layout_make(struct ol_layout *layout, const uint64_t *hosts, uint32_t size, uint32_t self);
void ol_layout_destroy(struct ol_layout *layout);

#endif
