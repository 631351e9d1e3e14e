/*
 * A schedule: one member's part in a collective, as a list of steps. Copies and reductions happen
 * in their turn. Sends and receives only start then, and have ended after the next OL_STEP_WAIT or
 * at the end. Messages between two members match in the order of their steps.
 */
#ifndef OL_PROTO_COLL_SCHEDULE_H
#define OL_PROTO_COLL_SCHEDULE_H

#include "base/compiler.h"

/* An address. It is an integer, because a schedule may be built before its scratch memory exists.
 */
typedef uintptr_t ol_place;

enum ol_step_kind {
	OL_STEP_SEND,
	OL_STEP_RECEIVE,
	OL_STEP_WAIT,
	OL_STEP_COPY,
	OL_STEP_REDUCE, /* `to` is the left operand, and takes the result */
};

struct ol_step {
	enum ol_step_kind kind;
	uint32_t member;
	ol_place to;
	ol_place from;
	size_t length;
};

/* It starts out zeroed. While it is built, the counts may pass their room. */
struct ol_schedule {
	struct ol_step *steps;
	size_t count;
	size_t room;
	char *scratch;
	size_t scratch_used;
	size_t scratch_room;
};

/* Some of a group's members, which run one algorithm among themselves. */
struct ol_team {
	struct ol_schedule *schedule;
	const uint32_t *members; /* NULL: the whole group */
	uint32_t size;
	uint32_t self;
	uint32_t root;
	uint32_t root_member; /* stands in for members[root] */
};

static inline void ol_schedule_add(struct ol_schedule *schedule, struct ol_step step)
{
	if (schedule->count < schedule->room)
		schedule->steps[schedule->count] = step;
	schedule->count++;
}

/* The team's index that is `distance` after another, which is itself counted round. */
static inline uint32_t ol_team_after(const struct ol_team *team, uint32_t index, uint32_t distance)
{
	return index + distance >= team->size ? index + distance - team->size : index + distance;
}

static inline uint32_t ol_team_before(const struct ol_team *team, uint32_t index, uint32_t distance)
{
	return index >= distance ? index - distance : index + team->size - distance;
}

static inline uint32_t ol_team_member(const struct ol_team *team, uint32_t index)
{
	return !team->members	     ? index
	       : index == team->root ? team->root_member
				     : team->members[index];
}

static inline void ol_add_send(const struct ol_team *team, uint32_t index, ol_place from,
			       size_t length)
{
	ol_schedule_add(team->schedule, (struct ol_step){OL_STEP_SEND, ol_team_member(team, index),
							 0, from, length});
}

static inline void ol_add_receive(const struct ol_team *team, uint32_t index, ol_place to,
				  size_t length)
{
	ol_schedule_add(
		team->schedule,
		(struct ol_step){OL_STEP_RECEIVE, ol_team_member(team, index), to, 0, length});
}

static inline void ol_add_wait(const struct ol_team *team)
{
	ol_schedule_add(team->schedule, (struct ol_step){.kind = OL_STEP_WAIT});
}

static inline void ol_add_copy(const struct ol_team *team, ol_place to, ol_place from,
			       size_t length)
{
	if (length && to != from)
		ol_schedule_add(team->schedule,
				(struct ol_step){OL_STEP_COPY, 0, to, from, length});
}

static inline void ol_add_reduce(const struct ol_team *team, ol_place to, ol_place from,
				 size_t length)
{
	if (length)
		ol_schedule_add(team->schedule,
				(struct ol_step){OL_STEP_REDUCE, 0, to, from, length});
}

/* Memory that lasts as long as the schedule. */
static inline ol_place ol_scratch(const struct ol_team *team, size_t length)
{
	struct ol_schedule *schedule = team->schedule;
	const ol_place place = (ol_place)schedule->scratch + schedule->scratch_used;

	schedule->scratch_used += ol_round_up(length, OL_CACHE_LINE);
	return place;
}

#endif
