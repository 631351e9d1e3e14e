/* The matcher against a model that searches in order. */
#include "proto/msg/match.h"

#include "tests/unit/unit.h"

#define ENTRIES 1500
#define STEPS 60000

struct world {
	struct ol_matcher matcher;
	struct ol_posted *posted[ENTRIES]; /* oldest first */
	struct ol_unexpected *unexpected[ENTRIES];
	size_t posted_count;
	size_t unexpected_count;
	unsigned masks; /* how many different ones receives use */
};

static uint64_t some_tag(void)
{
	return below(40) | below(3) << 40;
}

static void close_gap(void *array, size_t index, size_t *count)
{
	void **entries = array;

	free(entries[index]);
	for (--*count; index < *count; index++)
		entries[index] = entries[index + 1];
}

static void post(struct world *world)
{
	const struct ol_pattern pattern = {some_tag(), below(world->masks), below(4)};
	size_t index = 0;

	while (index < world->unexpected_count &&
	       !ol_pattern_accepts(&pattern, world->unexpected[index]->tag,
				   world->unexpected[index]->source))
		index++;
	struct ol_unexpected *found = ol_match_search(&world->matcher, &pattern);

	assert_ptr_equal(found, index < world->unexpected_count ? world->unexpected[index] : NULL);
	if (found) {
		ol_match_drop(&world->matcher, found);
		close_gap(world->unexpected, index, &world->unexpected_count);
	} else if (world->posted_count < ENTRIES) {
		struct ol_posted *receive = calloc(1, sizeof(*receive));

		receive->pattern = pattern;
		world->posted[world->posted_count++] = receive;
		ol_match_post(&world->matcher, receive);
	}
}

static void arrive(struct world *world)
{
	const uint64_t tag = some_tag();
	const uint64_t source = 1 + below(3);
	size_t index = 0;

	while (index < world->posted_count &&
	       !ol_pattern_accepts(&world->posted[index]->pattern, tag, source))
		index++;
	struct ol_posted *found = ol_match_find(&world->matcher, tag, source);

	assert_ptr_equal(found, index < world->posted_count ? world->posted[index] : NULL);
	if (found) {
		ol_match_unpost(&world->matcher, found);
		close_gap(world->posted, index, &world->posted_count);
	} else if (world->unexpected_count < ENTRIES) {
		struct ol_unexpected *message = calloc(1, sizeof(*message));

		message->tag = tag;
		message->source = source;
		world->unexpected[world->unexpected_count++] = message;
		ol_match_keep(&world->matcher, message);
	}
}

static void run(unsigned masks)
{
	struct world *world = calloc(1, sizeof(*world));

	world->masks = masks;
	ol_matcher_init(&world->matcher);
	/* Tides, so that each queue grows long and drains again. */
	for (unsigned step = 0; step < STEPS; step++)
		(below(10) < (step / 4000 % 2 ? 1 : 9) ? post : arrive)(world);
	assert_int_equal(world->matcher.posted_count, world->posted_count);
	assert_int_equal(world->matcher.unexpected_count, world->unexpected_count);
	while (world->posted_count)
		free(world->posted[--world->posted_count]);
	while (world->unexpected_count)
		free(world->unexpected[--world->unexpected_count]);
	ol_matcher_destroy(&world->matcher);
	free(world);
}

static void oldest_wins_with_exact_tags(void **state)
{
	run(1);
}

static void oldest_wins_with_more_shapes_than_are_hashed(void **state)
{
	run(2 * OL_POSTED_SHAPES);
}

static void a_long_queue_of_steady_depth_stays_hashed(void **state)
{
	enum {
		DEPTH = 3000
	};
	struct ol_posted *receives = calloc(DEPTH, sizeof(*receives));
	struct ol_matcher matcher;
	size_t hashed = 0;

	ol_matcher_init(&matcher);
	for (size_t i = 0; i < 4 * DEPTH; i++) {
		if (i >= DEPTH)
			ol_match_unpost(&matcher, ol_match_find(&matcher, 0, 1));
		if (ol_matcher_is_due(&matcher))
			ol_matcher_catch_up(&matcher);
		ol_match_post(&matcher, &receives[i % DEPTH]);
	}
	for (size_t i = 0; i < DEPTH; i++)
		hashed += receives[i].serial != 0;
	assert_in_range(hashed, DEPTH - OL_HASH_BATCH, DEPTH);
	ol_matcher_destroy(&matcher);
	free(receives);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(oldest_wins_with_exact_tags),
		cmocka_unit_test(a_long_queue_of_steady_depth_stays_hashed),
		cmocka_unit_test(oldest_wins_with_more_shapes_than_are_hashed),
	};

	return cmocka_run_group_tests_name("match", tests, NULL, NULL);
}
