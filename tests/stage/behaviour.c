/* How the stages go about their work, in simulated time: what they send, and when. */
#include <stdlib.h>
#include <string.h>

#include "tests/stage/unit.h"
#include "tests/stage/world.h"

#define LATENCY (50 * OL_US)
#define PATIENCE (600 * OL_SECOND)

static const struct path ethernet = {.gives = OL_INTACT, .frame_max = 1464, .latency = LATENCY};
static const struct path rc = {
	.gives = OL_IN_ORDER & ~OL_PACED, .frame_max = 8448, .latency = LATENCY};

static struct world *world;
static struct end *sender;
static struct end *receiver;

static void begin(const struct path *path, const char *text, unsigned frames, uint32_t length)
{
	world = world_open(1, path, text, "");
	sender = &world->ends[0];
	receiver = &world->ends[1];
	sender->frames = frames;
	sender->length = length;
}

/* Runs until all frames have arrived, and returns how long that took. */
static uint64_t deliver_all(void)
{
	const uint64_t start = world_now;

	while (receiver->got.distinct < sender->frames && world_now < start + PATIENCE)
		if (world_run(world, ol_max(LATENCY, (world_now - start) / 100)))
			break;
	assert_int_equal(receiver->got.distinct, sender->frames);
	assert_int_equal(receiver->got.repeats + receiver->got.late + receiver->got.damaged, 0);
	return world_now - start;
}

static int finish(void **state)
{
	return world_close(world) != 0;
}

static void a_link_that_gives_all_gets_no_pipe(void **state)
{
	begin(&(struct path){.gives = OL_IN_ORDER, .frame_max = OL_FRAME_MIN}, "ordered", 0, 0);
	assert_ptr_equal(sender->top, &sender->link);
}

static void reports_ride_on_replies(void **state)
{
	begin(&ethernet, "", 100, 40);
	sender->asks = true;
	receiver->answers = true;
	receiver->frames = sender->frames;
	receiver->length = 40;
	deliver_all();
	assert_int_equal(sender->packets, 100);
	assert_int_equal(receiver->packets, 100);
}

static void only_lost_packets_are_sent_again(void **state)
{
	begin(&ethernet, "", 20000, 1000);
	world->path.loss = 2;
	deliver_all();
	assert_in_range(sender->stats.resends, 300, 520);
}

static void a_gap_is_mended_without_the_timer(void **state)
{
	begin(&ethernet, "ordered,resend(min=2s,max=2s)", 1, 100);
	world->path.loss = 100;
	world_run(world, OL_US);
	world->path.loss = 0;
	sender->frames = 5;
	assert_in_range(deliver_all(), 3 * LATENCY, 6 * LATENCY);
	assert_int_equal(sender->stats.resends, 1);
}

/* Teaches the sender its round trip, and then loses a last packet. */
static uint64_t time_to_mend_a_tail(uint64_t latency)
{
	begin(&ethernet, "", 0, 100);
	world->path.latency = latency;
	while (sender->frames++ < 50)
		assert_true(world_run(world, PATIENCE));
	world->path.loss = 100;
	world_run(world, OL_US);
	world->path.loss = 0;
	return deliver_all();
}

static void the_timer_follows_the_round_trip(void **state)
{
	assert_in_range(time_to_mend_a_tail(LATENCY), OL_MS, 2 * OL_MS);
	assert_int_equal(finish(state), 0);
	/* One round trip of silence, one for the probe, and half of one for the packet. */
	assert_in_range(time_to_mend_a_tail(20 * OL_MS), 100 * OL_MS, 120 * OL_MS);
}

static void an_absent_peer_is_probed_but_nothing_is_resent(void **state)
{
	begin(&ethernet, "", 10, 100);
	receiver->away_until = world_now + 60 * OL_SECOND;
	world_run(world, 59 * OL_SECOND);
	assert_false(sender->top->drained(sender->top));
	/* Four a second, once it has backed off. */
	assert_in_range(sender->packets - 10, 4 * 58, 4 * 59 + 10);
	assert_true(world_run(world, PATIENCE));
	assert_true(sender->top->drained(sender->top));
	assert_int_equal(sender->stats.resends + sender->failure, 0);
}

static void traffic_resumes_after_an_outage_that_wraps_the_ids(void **state)
{
	begin(&ethernet, "ordered,resend(max=1ms)", 1000, 1000);
	world_run(world, 4 * LATENCY);
	world->path.loss = 100;
	world_run(world, 40 * OL_SECOND);
	world->path.loss = 0;
	assert_in_range(deliver_all(), 0, 50 * OL_MS);
}

static void a_long_lossy_stream_wraps_the_ids(void **state)
{
	begin(&ethernet, "", 150000, 8);
	world->path.loss = world->path.duplication = world->path.reordering = 3;
	deliver_all();
}

static void asking_whether_it_is_drained_hurries_the_report(void **state)
{
	begin(&ethernet, "", 1, 100);
	world_run(world, OL_US);
	assert_false(sender->top->drained(sender->top));
	world_run(world, 3 * LATENCY);
	assert_true(sender->top->drained(sender->top));
}

static void a_bottleneck_is_filled_but_not_flooded(void **state)
{
	begin(&ethernet, "", 30000, 1400);
	world->path.byte_time = 40;
	world->path.queue_time = 2 * OL_MS;
	const uint64_t least = 30000 * 1400 * world->path.byte_time;
	assert_in_range(deliver_all(), least, least * 110 / 100);
	assert_in_range(sender->dropped, 1, 30000 / 50);
}

static void packets_follow_a_narrowing_path(void **state)
{
	begin(&ethernet, "", 10, 1444);
	deliver_all();
	assert_int_equal(sender->longest_packet, 1464);
	sender->link.frame_best = 1200;
	sender->longest_packet = 0;
	sender->frames = 100;
	deliver_all();
	assert_in_range(sender->longest_packet, 1, 1200);
	assert_in_range(sender->top->frame_best, 1100, 1200 - 20);
}

static void borrowed_frames_outlive_their_loans(void **state)
{
	struct path path = ethernet;

	path.lends = true;
	path.loss = 10;
	begin(&path, "", 1000, 1400);
	deliver_all();
	assert_int_equal(sender->loans, 1000);
}

static void credits_are_rare_cheap_and_rouse_a_sleeper(void **state)
{
	begin(&rc, "", 70000, 8);
	sender->sleeps = receiver->sleeps = true;
	assert_true(world_run(world, PATIENCE));
	assert_int_equal(sender->sent, 70000);
	/* Once idle, it asks for the last credits, so that replay can free its frames. */
	assert_int_equal(sender->packet_bytes, 70000 * (8 + 4) + 4);
	assert_int_equal(receiver->most_backlog, 96);
	assert_in_range(receiver->packets, 1, 70000 / 48 + 1);
	assert_int_equal(sender->progress.timers.next, OL_NEVER);
	assert_int_equal(receiver->progress.timers.next, OL_NEVER);
}

static void the_lesser_window_binds_both_ends(void **state)
{
	world = world_open(1, &rc, "ordered,window(frames=200)", "ordered,window(frames=10)");
	world->ends[0].frames = 1000;
	assert_true(world_run(world, PATIENCE));
	assert_int_equal(world->ends[1].got.distinct, 1000);
	assert_int_equal(world->ends[1].most_backlog, 10);
}

static void one_end_can_ask_for_faults(void **state)
{
	begin(&rc, "ordered,fault(loss=10%,damage=10%)", 1000, 0);
	deliver_all();
	assert_in_range(sender->stats.resends, 150, 350);
}

static void without_checksum_damage_gets_through(void **state)
{
	world = world_open(1, &ethernet, "datagram", "datagram");
	world->path.damage = 20;
	world->ends[0].frames = 1000;
	world_run(world, PATIENCE);
	assert_in_range(world->ends[1].got.damaged, 100, 300);
}

static unsigned unheard_packets;

static void *room_for_nobody(struct ol_channel *link, size_t length)
{
	return sender->room;
}

static void send_to_nobody(struct ol_channel *link, size_t length, unsigned flags)
{
	unheard_packets++;
}

/* The probes in ten seconds, with a frame on its way to each of so many silent peers. */
static unsigned probes_among(size_t count)
{
	struct silent {
		struct ol_channel link;
		struct ol_replay replay;
		struct ol_channel *top;
	} *peers = calloc(count, sizeof(*peers));

	begin(&ethernet, "", 0, 8);
	for (struct silent *peer = peers; peer < peers + count; peer++) {
		peer->link = sender->link;
		peer->link.reserve = room_for_nobody;
		peer->link.commit = send_to_nobody;
		ol_replay_init(&peer->replay);
		assert_int_equal(ol_pipe_open(sender->pipeline, &peer->link, &sender->config.wire,
					      1, 2, &peer->replay, &peer->top),
				 0);
		memset(peer->top->reserve(peer->top, 8), 0, 8);
		peer->top->commit(peer->top, 8, 0);
	}
	unheard_packets = 0;
	world_run(world, 10 * OL_SECOND);
	const unsigned probes = unheard_packets;

	/* A peer that answers is not held up by the others. */
	world->path.loss = 20;
	sender->frames = 100;
	assert_in_range(deliver_all(), 0, OL_SECOND);
	for (size_t i = 0; i < count; i++)
		ol_pipe_close(peers[i].top);
	free(peers);
	return probes;
}

static void many_silent_peers_share_one_rate_of_probes(void **state)
{
	assert_in_range(probes_among(1024), 4 * 1024, 6 * 1024);
	world_close(world);
	assert_in_range(probes_among(1), 38, 48);
}

/* The receiver answers each frame, so that its acknowledgements ride on data. */
static void marks_slow_a_sender_before_packets_are_dropped(void **state)
{
	begin(&ethernet, "", 30000, 1400);
	receiver->frames = sender->frames;
	receiver->length = 8;
	receiver->answers = true;
	world->path.byte_time = 40;
	world->path.queue_time = 4 * OL_MS;
	world->path.mark_time = OL_MS;
	const uint64_t least = 30000 * 1400 * world->path.byte_time;

	assert_in_range(deliver_all(), least, least * 110 / 100);
	assert_int_equal(sender->dropped, 0);
}

/* The queue holds a twentieth of what the path does. */
static void pacing_spares_a_shallow_queue_on_a_long_path(void **state)
{
	begin(&ethernet, "", 500, 1400);
	world->path.latency = 20 * OL_MS;
	world->path.byte_time = 20;
	world->path.queue_time = 2 * OL_MS;
	deliver_all();
	assert_int_equal(sender->dropped, 0);
}

#define TEST(function) cmocka_unit_test_teardown(function, finish)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_link_that_gives_all_gets_no_pipe),
		TEST(reports_ride_on_replies),
		TEST(only_lost_packets_are_sent_again),
		TEST(a_gap_is_mended_without_the_timer),
		TEST(the_timer_follows_the_round_trip),
		TEST(an_absent_peer_is_probed_but_nothing_is_resent),
		TEST(many_silent_peers_share_one_rate_of_probes),
		TEST(traffic_resumes_after_an_outage_that_wraps_the_ids),
		TEST(a_long_lossy_stream_wraps_the_ids),
		TEST(asking_whether_it_is_drained_hurries_the_report),
		TEST(a_bottleneck_is_filled_but_not_flooded),
		TEST(marks_slow_a_sender_before_packets_are_dropped),
		TEST(pacing_spares_a_shallow_queue_on_a_long_path),
		TEST(packets_follow_a_narrowing_path),
		TEST(borrowed_frames_outlive_their_loans),
		TEST(credits_are_rare_cheap_and_rouse_a_sleeper),
		TEST(the_lesser_window_binds_both_ends),
		TEST(one_end_can_ask_for_faults),
		TEST(without_checksum_damage_gets_through),
	};

	return cmocka_run_group_tests_name("behaviour", tests, NULL, NULL);
}
