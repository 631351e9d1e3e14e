/*
 * Every assembly keeps exactly its guarantees, over ONLOAD_SEEDS random worlds each.
 * A failure names its seed, and ONLOAD_SEED=N replays that world alone.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/parse.h"
#include "tests/stage/unit.h"
#include "tests/stage/world.h"

#define FAULT_PERCENT_MAX 20
#define PATIENCE (3600 * OL_SECOND)

struct subject {
	const char *text;
	unsigned keeps;
	unsigned link_gives; /* 0: a faulty link; else one that has no faults */
};

static uint64_t first_seed = 1;
static uint64_t seeds = 400;

static unsigned draw_percent(uint64_t *random)
{
	/* Both extremes come often. */
	const unsigned drawn = world_draw(random, 2 * FAULT_PERCENT_MAX);

	return drawn < FAULT_PERCENT_MAX / 2
		       ? 0
		       : ol_min(drawn - FAULT_PERCENT_MAX / 2, FAULT_PERCENT_MAX);
}

static struct world *draw_world(const struct subject *subject, uint64_t seed)
{
	static const uint32_t sizes[] = {248, 1016, 1464, 4088, 8964, 20000};
	uint64_t random = ~seed;
	struct path path = {.gives = subject->link_gives, .frame_max = 8448};

	path.latency = (1 + world_draw(&random, 300)) * OL_US;
	path.refusal = world_draw(&random, 3) ? 0 : 30;
	if (!subject->link_gives) {
		path.frame_max = sizes[world_draw(&random, ol_count_of(sizes))];
		path.loss = draw_percent(&random);
		path.duplication = draw_percent(&random);
		path.reordering = draw_percent(&random);
		path.damage = draw_percent(&random);
		/* An undamaged link that says so gets the specialised assemblies. */
		path.gives = path.damage ? 0 : OL_INTACT;
		path.lends = !path.refusal && world_draw(&random, 2);
	}
	struct world *world = world_open(seed, &path, subject->text, subject->text);
	world->ends[0].frames = 50 + world_draw(&random, seed % 16 ? 50 : 1500);
	world->ends[1].frames = world_draw(&random, 2) * world_draw(&random, 100);
	world->ends[1].answers = !world_draw(&random, 4) && world->ends[1].frames < 50 &&
				 subject->keeps & OL_RELIABLE;
	return world;
}

/* The guarantees that this end saw broken. */
static unsigned broken_at(const struct end *end)
{
	return (end->got.distinct != end->peer->frames ? OL_RELIABLE : 0) |
	       (end->got.repeats ? OL_NO_DUPLICATES : 0) | (end->got.late ? OL_ORDERED : 0) |
	       (end->got.damaged ? OL_INTACT : 0);
}

static unsigned run_world(const struct subject *subject, uint64_t seed)
{
	struct world *world = draw_world(subject, seed);
	const char *trouble = NULL;
	unsigned broken = 0;

	/* Part of the way: a drained pipe has nothing left to deliver. */
	world_run(world, (1 + seed % 50) * 100 * OL_US);
	for (struct end *end = world->ends; end < world->ends + 2; end++)
		if (subject->keeps & OL_RELIABLE && !subject->link_gives &&
		    end->top->drained(end->top) && end->peer->got.distinct != end->sent)
			trouble = "it was drained too soon";
	if (!world_run(world, PATIENCE))
		trouble = "it never came to rest";
	for (struct end *end = world->ends; end < world->ends + 2; end++) {
		broken |= broken_at(end);
		if (subject->keeps & OL_RELIABLE && end->got.forbidden_repeats)
			trouble = "a frame that was not repeatable came twice";
		if (end->failure || end->sent != end->frames || !end->top->drained(end->top))
			trouble = "it failed or stalled";
	}
	if (world_close(world))
		trouble = "it leaked buffers";
	if (trouble || broken & subject->keeps)
		fail_msg("ONLOAD_SEED=%" PRIu64 ": %s (broken: %#x)", seed,
			 trouble ? trouble : "it broke a guarantee", broken);
	return broken;
}

static void keeps_exactly_its_guarantees(void **state)
{
	const struct subject *subject = *state;
	unsigned broken = 0;

	for (uint64_t seed = first_seed; seed < first_seed + seeds; seed++)
		broken |= run_world(subject, seed);
	/* The rest it really lacks, which also shows that the faults bite. */
	if (seeds > 1)
		assert_int_equal(broken | OL_PACED, (OL_IN_ORDER & ~subject->keeps) | OL_PACED);
}

static uint64_t trace_of(uint64_t seed)
{
	static const struct subject subject = {"ordered,fault(loss=5%,delay=5%)", OL_IN_ORDER, 0};
	struct world *world = draw_world(&subject, seed);

	world_run(world, PATIENCE);
	const uint64_t trace = world->trace;
	world_close(world);
	return trace;
}

static void a_seed_replays_every_packet(void **state)
{
	const uint64_t trace = trace_of(7);

	assert_int_not_equal(trace_of(8), trace);
	assert_int_equal(trace_of(7), trace);
}

static bool read_number(const char *name, uint64_t *number)
{
	const char *text = getenv(name);

	if (text && !ol_parse_number(text, UINT32_MAX, number)) {
		fprintf(stderr, "%s is not a number\n", name);
		exit(2);
	}
	return text;
}

#define FAULTS "fault(loss=20%,duplicate=20%,delay=20%,damage=20%)"
#define RC (OL_IN_ORDER & ~OL_PACED)
#define SUBJECT(text, keeps, link)                                                                 \
	{                                                                                          \
		text " over " #link, keeps_exactly_its_guarantees, NULL, NULL,                     \
			&(struct subject){text, keeps, link},                                      \
	}

int main(void)
{
	enum {
		FAULTY_LINK
	};
	const struct CMUnitTest tests[] = {
		SUBJECT("datagram", OL_DATAGRAM, FAULTY_LINK),
		SUBJECT("at-least-once", OL_AT_LEAST_ONCE, FAULTY_LINK),
		SUBJECT("exactly-once", OL_EXACTLY_ONCE, FAULTY_LINK),
		SUBJECT("ordered", OL_IN_ORDER, FAULTY_LINK),
		SUBJECT("sequence,dedup", OL_DATAGRAM | OL_NO_DUPLICATES, FAULTY_LINK),
		SUBJECT("sequence,resend,dedup,reorder", OL_IN_ORDER, FAULTY_LINK),
		SUBJECT("ordered,window(frames=2),resend(after=1)", OL_IN_ORDER, FAULTY_LINK),
		SUBJECT("ordered", OL_IN_ORDER, RC),
		SUBJECT("datagram," FAULTS, OL_DATAGRAM, RC),
		SUBJECT("ordered,segment(size=600)," FAULTS, OL_IN_ORDER, RC),
		cmocka_unit_test(a_seed_replays_every_packet),
	};

	read_number("ONLOAD_SEEDS", &seeds);
	if (read_number("ONLOAD_SEED", &first_seed))
		seeds = 1;
	return cmocka_run_group_tests_name("guarantees", tests, NULL, NULL);
}
