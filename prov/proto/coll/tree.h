/* The algorithms that have a root. Each adds one member's steps, and ends with a wait. */
#ifndef OL_PROTO_COLL_TREE_H
#define OL_PROTO_COLL_TREE_H

#include "proto/coll/schedule.h"

enum ol_tree {
	OL_TREE_BINOMIAL, /* the fewest rounds */
	OL_TREE_BINARY,	  /* no member moves the data more than twice */
	OL_TREE_CHAIN,	  /* nor more than once */
};

void ol_tree_broadcast(const struct ol_team *team, enum ol_tree tree, ol_place buffer,
		       size_t length);

/* Only the root's `result` is used. It may be its `input`. */
void ol_tree_reduce(const struct ol_team *team, enum ol_tree tree, ol_place input, ol_place result,
		    size_t length);

/* `all` is the root's, with a block for each member. Without `relayed`, the root serves each
 * itself. */
void ol_tree_gather(const struct ol_team *team, bool relayed, ol_place own, ol_place all,
		    size_t block);
void ol_tree_scatter(const struct ol_team *team, bool relayed, ol_place all, ol_place own,
		     size_t block);

#endif
