#include "proto/coll/plan.h"

#include <stdlib.h>

#include "proto/coll/exchange.h"
#include "proto/coll/tree.h"

#define SLICE_LENGTH (256 * OL_KIB)
#define SLICE_LENGTH_MAX (4 * OL_MIB)
#define BLOCK_LENGTH (128 * OL_KIB) /* an allreduce's slice has so much for each member */
/* Up to these lengths, the rounds cost more than the bytes. */
#define DOUBLING_MAX (16 * OL_KIB)
#define BRUCK_MAX 256
#define RELAYED_MAX OL_KIB
#define DIRECT_MEMBERS_MAX 8 /* among so few, relaying saves nothing */
#define BARRIER_STEPS_MAX 256

/* A group's two levels. With one node, or one member on each, `across` is the whole group. */
struct levels {
	struct ol_team within; /* this member's node; its root is the node's leader */
	struct ol_team across; /* the leaders */
	bool leads;
};

static struct ol_team whole_group(const struct ol_plan *plan, const struct ol_layout *layout,
				  struct ol_schedule *schedule)
{
	return (struct ol_team){schedule, NULL, layout->size, layout->self, plan->root, plan->root};
}

static bool is_flat(const struct ol_layout *layout)
{
	return layout->node_count == 1 || layout->node_count == layout->size;
}

/* The root leads its own node. */
static struct levels levels_of(const struct ol_plan *plan, const struct ol_layout *layout,
			       struct ol_schedule *schedule)
{
	if (is_flat(layout))
		return (struct levels){{.schedule = schedule, .size = 1},
				       whole_group(plan, layout, schedule),
				       true};
	const uint32_t node = layout->node_of[layout->self];
	const uint32_t root_node = layout->node_of[plan->root];
	uint32_t leader = 0;

	while (node == root_node && layout->local[leader] != plan->root)
		leader++;
	return (struct levels){
		{schedule, layout->local, layout->local_count, layout->local_self, leader,
		 layout->local[leader]},
		{schedule, layout->leaders, layout->node_count, node, root_node, plan->root},
		layout->local_self == leader,
	};
}

static enum ol_tree tree_for(const struct ol_plan *plan, const struct ol_team *team)
{
	if (plan->slice_count == 1)
		return OL_TREE_BINOMIAL;
	/* A chain takes a slice's time for each member to fill. */
	return plan->slice_count >= team->size ? OL_TREE_CHAIN : OL_TREE_BINARY;
}

static void broadcast(const struct ol_plan *plan, const struct ol_team *team, ol_place buffer,
		      size_t length)
{
	if (team->size > 1)
		ol_tree_broadcast(team, tree_for(plan, team), buffer, length);
}

/* Returns where the leader then has its node's partial result. */
static ol_place reduce_within(const struct ol_plan *plan, const struct ol_team *within,
			      ol_place input, ol_place result, size_t length)
{
	if (within->size == 1)
		return input;
	ol_tree_reduce(within, tree_for(plan, within), input, result, length);
	return result;
}

static void allreduce_across(const struct ol_plan *plan, const struct ol_team *team, ol_place input,
			     ol_place result, size_t length)
{
	if (plan->length <= DOUBLING_MAX) {
		ol_exchange_doubling(team, input, result, length);
		return;
	}
	const struct ol_blocks blocks = {length / plan->unit, plan->unit};

	ol_exchange_reduce_scatter(team, input, result, blocks);
	ol_exchange_allgather(team, result, blocks);
}

/* The collectives whose members all have data of one length. They go by way of the leaders. */
static void add_by_levels(const struct ol_plan *plan, const struct levels *levels, size_t offset,
			  size_t length)
{
	const bool is_root = levels->leads && levels->across.self == levels->across.root;
	ol_place input = plan->input + offset;
	ol_place result = plan->result + offset;

	if (plan->kind == FI_REDUCE && levels->leads && !is_root && levels->within.size > 1)
		result = ol_scratch(&levels->within, length);
	if (plan->kind != FI_BROADCAST)
		input = reduce_within(plan, &levels->within, input, result, length);
	if (levels->leads && plan->kind == FI_BARRIER)
		ol_exchange_barrier(&levels->across);
	else if (levels->leads && plan->kind == FI_BROADCAST)
		broadcast(plan, &levels->across, result, length);
	else if (levels->leads && plan->kind == FI_REDUCE)
		ol_tree_reduce(&levels->across, tree_for(plan, &levels->across), input, result,
			       length);
	else if (levels->leads)
		allreduce_across(plan, &levels->across, input, result, length);
	if (plan->kind != FI_REDUCE)
		broadcast(plan, &levels->within, result, length);
}

/* The collectives that have a block for each member. */
static void add_by_blocks(const struct ol_plan *plan, const struct ol_team *team)
{
	const size_t block = plan->length;
	const struct ol_blocks blocks = {team->size, block};
	const bool many = team->size > DIRECT_MEMBERS_MAX;

	if (plan->kind == FI_GATHER) {
		ol_tree_gather(team, many && block <= RELAYED_MAX, plan->input, plan->result,
			       block);
	} else if (plan->kind == FI_SCATTER) {
		ol_tree_scatter(team, many && block <= RELAYED_MAX, plan->input, plan->result,
				block);
	} else if (plan->kind == FI_ALLTOALL) {
		(many && block <= BRUCK_MAX ? ol_exchange_bruck : ol_exchange_pairwise)(
			team, plan->input, plan->result, block);
	} else if (plan->kind == FI_ALLGATHER) {
		ol_add_copy(team, plan->result + team->self * block, plan->input, block);
		ol_exchange_allgather(team, plan->result, blocks);
	} else {
		const ol_place work = ol_scratch(team, team->size * block);

		ol_exchange_reduce_scatter(team, plan->input, work, blocks);
		ol_add_copy(team, plan->result, work + team->self * block, block);
	}
}

static bool goes_by_levels(enum fi_collective_op kind)
{
	return kind == FI_BARRIER || kind == FI_BROADCAST || kind == FI_REDUCE ||
	       kind == FI_ALLREDUCE;
}

void ol_plan_slice(struct ol_plan *plan, const struct ol_layout *layout)
{
	const size_t leaders = is_flat(layout) ? layout->size : layout->node_count;

	plan->slice_length =
		plan->kind == FI_ALLREDUCE
			? ol_min(ol_max(leaders * BLOCK_LENGTH, SLICE_LENGTH), SLICE_LENGTH_MAX)
			: SLICE_LENGTH;
	/* A broadcast between two has nothing to pipeline. */
	if (!goes_by_levels(plan->kind) || plan->length <= plan->slice_length ||
	    (plan->kind == FI_BROADCAST && layout->size <= 2)) {
		plan->slice_length = plan->length;
		plan->slice_count = 1;
	} else {
		plan->slice_count = (uint32_t)((plan->length - 1) / plan->slice_length + 1);
	}
}

static void add_steps(const struct ol_plan *plan, const struct ol_layout *layout, uint32_t slice,
		      struct ol_schedule *schedule)
{
	static const struct ol_plan barrier = {.kind = FI_BARRIER, .slice_count = 1};
	const size_t offset = slice * plan->slice_length;

	schedule->count = schedule->scratch_used = 0;
	if (slice == plan->slice_count) {
		const struct levels levels = levels_of(&barrier, layout, schedule);

		add_by_levels(&barrier, &levels, 0, 0);
	} else if (goes_by_levels(plan->kind)) {
		const struct levels levels = levels_of(plan, layout, schedule);

		add_by_levels(plan, &levels, offset,
			      ol_min(plan->slice_length, plan->length - offset));
	} else {
		const struct ol_team team = whole_group(plan, layout, schedule);

		add_by_blocks(plan, &team);
	}
}

static bool fits(const struct ol_schedule *schedule)
{
	return schedule->steps && schedule->count <= schedule->room &&
	       schedule->scratch_used <= schedule->scratch_room;
}

static bool grow(struct ol_schedule *schedule)
{
	const size_t room = ol_max(schedule->room, ol_max(schedule->count, BARRIER_STEPS_MAX));
	const size_t scratch_room =
		ol_max(schedule->scratch_room, ol_max(schedule->scratch_used, OL_CACHE_LINE));

	ol_schedule_destroy(schedule);
	schedule->steps = reallocarray(NULL, room, sizeof(*schedule->steps));
	schedule->scratch = aligned_alloc(OL_CACHE_LINE, scratch_room);
	schedule->room = room;
	schedule->scratch_room = scratch_room;
	if (!schedule->steps || !schedule->scratch)
		ol_schedule_destroy(schedule);
	return schedule->steps;
}

bool ol_plan_build(const struct ol_plan *plan, const struct ol_layout *layout, uint32_t slice,
		   struct ol_schedule *schedule)
{
	do
		add_steps(plan, layout, slice, schedule);
	while (!fits(schedule) && grow(schedule));
	return fits(schedule);
}

void ol_schedule_destroy(struct ol_schedule *schedule)
{
	free(schedule->steps);
	free(schedule->scratch);
	*schedule = (struct ol_schedule){0};
}
