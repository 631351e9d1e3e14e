/* The algorithms in which all members do alike. Each adds one member's steps, and ends with a wait.
 */
#ifndef OL_PROTO_COLL_EXCHANGE_H
#define OL_PROTO_COLL_EXCHANGE_H

#include "proto/coll/schedule.h"

/* Data that is cut into one block for each member, as evenly as whole units allow. */
struct ol_blocks {
	size_t count; /* of units */
	size_t unit;
};

/* By dissemination. */
void ol_exchange_barrier(const struct ol_team *team);

/* An allreduce by recursive doubling, for short data. `result` may be `input`. */
void ol_exchange_doubling(const struct ol_team *team, ol_place input, ol_place result,
			  size_t length);

/*
 * These two run on a circulant graph (Träff, 2024). For any team, they take the fewest rounds and
 * move the fewest bytes. The first leaves the member's own block of `work` reduced; `work` may be
 * `input`. The second starts from that block.
 */
void ol_exchange_reduce_scatter(const struct ol_team *team, ol_place input, ol_place work,
				struct ol_blocks blocks);
void ol_exchange_allgather(const struct ol_team *team, ol_place buffer, struct ol_blocks blocks);

/* All-to-alls: by Bruck's algorithm for short blocks, and pair by pair for long ones. */
void ol_exchange_bruck(const struct ol_team *team, ol_place input, ol_place result, size_t block);
void ol_exchange_pairwise(const struct ol_team *team, ol_place input, ol_place result,
			  size_t block);

#endif
