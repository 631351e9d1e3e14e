/*
 * Runs every member's schedule of a collective in one process, and checks the data and the cost. A
 * send ends only once it is matched, so an algorithm that relies on buffering deadlocks here.
 */
#include <string.h>

#include "proto/coll/plan.h"
#include "tests/unit/unit.h"

typedef uint64_t element;

struct member {
	struct ol_plan plan;
	struct ol_schedule schedule;
	size_t open; /* its first step that may be in flight */
	size_t step;
	size_t transfers;
	bool is_queued;
	size_t rounds;
	size_t sent; /* bytes */
};

struct trial {
	enum fi_collective_op kind;
	uint32_t size;
	uint32_t per_node; /* 0: all share one */
	bool interleaved;  /* neighbours are on different nodes */
	size_t count;
	bool in_place;
};

static struct trial trial;
static uint32_t root;
static struct member *members;
static uint32_t *queue;
static size_t queued;
static size_t bytes_between_nodes;

static uint64_t host_of(uint32_t member)
{
	if (!trial.per_node)
		return 0;
	return trial.interleaved ? member % ((trial.size - 1) / trial.per_node + 1)
				 : member / trial.per_node;
}

static void enqueue(uint32_t member)
{
	if (!members[member].is_queued)
		queue[queued++] = member;
	members[member].is_queued = true;
}

/* A transfer that has ended becomes an empty copy. */
static void start_transfer(uint32_t self, struct ol_step *step)
{
	assert_true(step->member < trial.size && step->member != self);
	struct member *other = &members[step->member];
	const bool sends = step->kind == OL_STEP_SEND;

	members[self].sent += sends ? step->length : 0;
	bytes_between_nodes += sends && host_of(self) != host_of(step->member) ? step->length : 0;
	for (struct ol_step *match = other->schedule.steps + other->open;
	     match < other->schedule.steps + other->step; match++) {
		if (match->kind != (sends ? OL_STEP_RECEIVE : OL_STEP_SEND) ||
		    match->member != self)
			continue;
		assert_int_equal(match->length, step->length);
		if (step->length)
			memcpy((void *)(sends ? match : step)->to,
			       (void *)(sends ? step : match)->from, step->length);
		if (!--other->transfers)
			enqueue(step->member);
		*match = *step = (struct ol_step){.kind = OL_STEP_COPY};
		return;
	}
	members[self].transfers++;
}

static void advance(uint32_t self)
{
	struct member *member = &members[self];

	for (; member->step < member->schedule.count; member->step++) {
		struct ol_step *step = &member->schedule.steps[member->step];

		if (step->kind == OL_STEP_WAIT) {
			if (member->transfers)
				return;
			member->rounds++;
			member->open = member->step;
		} else if (step->kind == OL_STEP_COPY) {
			memcpy((void *)step->to, (void *)step->from, step->length);
		} else if (step->kind == OL_STEP_REDUCE) {
			for (size_t i = 0; i < step->length / sizeof(element); i++)
				((element *)step->to)[i] += ((element *)step->from)[i];
		} else {
			start_transfer(self, step);
		}
	}
}

/* The members of a node share a layout, since one for each would not fit in memory. */
static void build_slice(const struct ol_layout *by_host, uint32_t slice)
{
	for (uint32_t self = 0; self < trial.size; self++) {
		struct member *member = &members[self];
		struct ol_layout layout = by_host[host_of(self)];
		const char *scratch = member->schedule.scratch;

		layout.self = self;
		for (layout.local_self = 0; layout.local[layout.local_self] != self;)
			layout.local_self++;
		ol_plan_slice(&member->plan, &layout);
		assert_true(ol_plan_build(&member->plan, &layout, slice, &member->schedule));
		assert_true(!slice || scratch == member->schedule.scratch);
		member->open = member->step = 0;
	}
}

static void run_slice(void)
{
	for (uint32_t self = 0; self < trial.size; self++)
		enqueue(self);
	while (queued) {
		const uint32_t self = queue[--queued];

		members[self].is_queued = false;
		advance(self);
	}
	for (uint32_t self = 0; self < trial.size; self++)
		assert_true(members[self].step == members[self].schedule.count &&
			    !members[self].transfers);
}

static element value(uint64_t member, uint64_t at)
{
	return (member + 1) * (at * 0x9e3779b97f4a7c15 + 1);
}

static element sum(uint64_t at)
{
	return value((uint64_t)trial.size * (trial.size + 1) / 2 - 1, at);
}

static size_t input_count(uint32_t self)
{
	if (trial.kind == FI_SCATTER)
		return self == root ? trial.size * trial.count : 0;
	return trial.kind == FI_ALLTOALL || trial.kind == FI_REDUCE_SCATTER
		       ? trial.size * trial.count
		       : trial.count;
}

static size_t result_count(uint32_t self)
{
	if (self != root && (trial.kind == FI_REDUCE || trial.kind == FI_GATHER))
		return 0;
	return trial.kind == FI_ALLTOALL || trial.kind == FI_ALLGATHER || trial.kind == FI_GATHER
		       ? trial.size * trial.count
		       : trial.count;
}

static element expected(uint32_t self, size_t at)
{
	switch (trial.kind) {
	case FI_BROADCAST:
		return value(root, at);
	case FI_SCATTER:
		return value(root, self * trial.count + at);
	case FI_REDUCE_SCATTER:
		return sum(self * trial.count + at);
	case FI_ALLTOALL:
		return value(at / trial.count, self * trial.count + at % trial.count);
	case FI_ALLGATHER:
	case FI_GATHER:
		return value(at / trial.count, at % trial.count);
	default:
		return sum(at);
	}
}

static bool shares_buffers(uint32_t self)
{
	return trial.kind == FI_BROADCAST ||
	       (trial.in_place && result_count(self) && trial.kind != FI_ALLTOALL &&
		trial.kind != FI_SCATTER);
}

static void make_member(uint32_t self)
{
	const size_t inputs = input_count(self);
	const size_t results =
		shares_buffers(self) ? ol_max(inputs, result_count(self)) : result_count(self);
	element *result = results ? calloc(results, sizeof(element)) : NULL;
	element *input = !inputs ? NULL
			 : !shares_buffers(self)
				 ? calloc(inputs, sizeof(element))
				 : result + (results > inputs ? self * trial.count : 0);

	for (size_t at = 0; input && at < inputs; at++)
		input[at] = value(self, at);
	members[self].plan = (struct ol_plan){.kind = trial.kind,
					      .root = root,
					      .input = (ol_place)input,
					      .result = (ol_place)result,
					      .length = trial.count * sizeof(element),
					      .unit = sizeof(element)};
}

static void check_member(uint32_t self)
{
	element *input = (element *)members[self].plan.input;
	element *result = (element *)members[self].plan.result;

	for (size_t at = 0; at < result_count(self); at++)
		if (result[at] != expected(self, at))
			fail_msg("kind %d, %u members, %u a node, %zu elements: member %u is wrong "
				 "at %zu",
				 trial.kind, trial.size, trial.per_node, trial.count, self, at);
	for (size_t at = 0; !shares_buffers(self) && at < input_count(self); at++)
		assert_true(input[at] == value(self, at));
	if (!shares_buffers(self))
		free(input);
	free(result);
	ol_schedule_destroy(&members[self].schedule);
}

/* The most at any member. */
struct cost {
	size_t rounds;
	size_t sent;
	size_t memory;
};

static struct cost simulate(struct trial given)
{
	uint64_t *hosts = calloc(given.size, sizeof(*hosts));
	struct ol_layout *by_host = calloc(given.size, sizeof(*by_host));
	struct cost cost = {0};

	trial = given;
	trial.count *= trial.kind != FI_BARRIER;
	root = ol_collective_has_root(trial.kind) ? (uint32_t)below(trial.size) : 0;
	members = calloc(trial.size, sizeof(*members));
	queue = calloc(trial.size, sizeof(*queue));
	bytes_between_nodes = 0;
	for (uint32_t self = 0; self < trial.size; self++)
		hosts[self] = host_of(self);
	for (uint32_t self = 0; self < trial.size; self++) {
		assert_true(by_host[hosts[self]].size ||
			    ol_layout_make(&by_host[hosts[self]], hosts, trial.size, self));
		make_member(self);
	}
	for (uint32_t slice = 0; slice <= members->plan.slice_count; slice++) {
		for (uint32_t self = 0; self < trial.size; self++)
			cost.rounds = ol_max(cost.rounds, members[self].rounds);
		build_slice(by_host, slice);
		run_slice();
	}
	for (uint32_t self = 0; self < trial.size; self++) {
		const struct ol_schedule *schedule = &members[self].schedule;

		cost.sent = ol_max(cost.sent, members[self].sent);
		cost.memory =
			ol_max(cost.memory,
			       schedule->scratch_room + schedule->room * sizeof(*schedule->steps));
		check_member(self);
		ol_layout_destroy(&by_host[self]);
	}
	free(hosts);
	free(by_host);
	free(members);
	free(queue);
	return cost;
}

#define SIMULATE(...) simulate((struct trial){__VA_ARGS__})
#define FOR_EACH_KIND(kind)                                                                        \
	for (enum fi_collective_op(kind) = FI_BARRIER; (kind) <= FI_GATHER; (kind)++)

static bool has_blocks_for_all(enum fi_collective_op kind)
{
	return kind == FI_ALLTOALL || kind == FI_ALLGATHER || kind == FI_REDUCE_SCATTER;
}

static void every_size_of_group_and_layout_gives_the_right_data(void **state)
{
	static const size_t counts[] = {1, 33, 2051};

	for (uint32_t size = 1; size <= 34; size++)
		FOR_EACH_KIND(kind)
			for (size_t i = 0; i < ol_count_of(counts); i++)
				for (uint32_t per_node = 0; per_node <= 3; per_node++)
					if (!has_blocks_for_all(kind) ||
					    (!per_node && (i < 2 || size < 19)))
						SIMULATE(kind, size, per_node, below(2), counts[i],
							 below(2));
}

static void long_data_is_sliced_and_moved_once_or_twice(void **state)
{
	const size_t count = 300001;
	const size_t length = count * sizeof(element);

	for (uint32_t size = 2; size <= 13; size += size / 2) {
		assert_in_range(
			SIMULATE(FI_ALLREDUCE, size, .count = count, .in_place = below(2)).sent, 1,
			2 * length * (size - 1) / size + 1000);
		assert_in_range(SIMULATE(FI_BROADCAST, size, .count = count).sent, 1,
				size <= 10 ? length : 2 * length);
		assert_in_range(SIMULATE(FI_REDUCE, size, 2, true, count, below(2)).memory, 1,
				length / 2);
	}
}

static void only_leaders_send_between_nodes(void **state)
{
	const size_t count = 50000;

	for (int interleaved = 0; interleaved < 2; interleaved++) {
		SIMULATE(FI_ALLREDUCE, 24, 8, interleaved, count);
		assert_int_equal(bytes_between_nodes, 4 * count * sizeof(element));
		SIMULATE(FI_BROADCAST, 24, 8, interleaved, count);
		assert_int_equal(bytes_between_nodes, 2 * count * sizeof(element));
	}
}

/* With a block for every pair, 10,000 members take gigabytes here. */
static void short_data_takes_few_rounds_and_little_memory_among_10000(void **state)
{
	const char *is_long = getenv("ONLOAD_LONG");

	FOR_EACH_KIND(kind) {
		const uint32_t size =
			has_blocks_for_all(kind) && !(is_long && *is_long) ? 500 : 10000;

		for (uint32_t per_node = 0; per_node <= (has_blocks_for_all(kind) ? 0 : 128);
		     per_node += 128) {
			const struct cost cost = SIMULATE(kind, size, per_node, .count = 1);

			assert_in_range(cost.rounds, 1, 20);
			assert_in_range(cost.memory, 1, 8 * OL_KIB + 128 * size);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_size_of_group_and_layout_gives_the_right_data),
		cmocka_unit_test(long_data_is_sliced_and_moved_once_or_twice),
		cmocka_unit_test(only_leaders_send_between_nodes),
		cmocka_unit_test(short_data_takes_few_rounds_and_little_memory_among_10000),
	};

	return cmocka_run_group_tests_name("schedules", tests, NULL, NULL);
}
