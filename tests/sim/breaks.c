/*
 * Sessions whose paths break. ONLOAD_SEEDS sets how many random jobs run, and ONLOAD_SEED=N runs
 * one alone, with the provider's messages. With both, N is the first.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "stage/stage.h"
#include "tests/sim/job.h"

#define PATIENCE (30 * OL_SECOND)
#define SETTLING (200 * OL_SECOND)

enum fault {
	QUEUE_PAIR_ERROR,
	LOSS_OUT,
	LOSS_IN,
	CUT,
	PORT_DOWN,
	NEW_LID,
	RESET,
	OUTAGE, /* of all ports */
	FAULTS
};

static const struct profile {
	const char *name;
	enum ol_link_kind links[3];
	unsigned link_count;
} profiles[] = {
	{"rc, ud, udp", {OL_LINK_RC, OL_LINK_UD, OL_LINK_UDP}, 3},
	{"ud, udp", {OL_LINK_UD, OL_LINK_UDP}, 2},
	{"udp", {OL_LINK_UDP}, 1},
	{"rc", {OL_LINK_RC}, 1},
	{"udp, rc", {OL_LINK_UDP, OL_LINK_RC}, 2},
};

static const size_t lengths[] = {8, 100, 8192, 20000, 70000, LENGTH_MAX};
static const struct layout two_rails = {.rails = {2, 2}};

static const struct profile *profile;
static uint64_t healed_at;
static char doing[128];

static void begin(uint64_t seed, const struct profile *chosen, const struct layout *layout)
{
	profile = chosen;
	network_open(seed, layout);
	job_open(profile->links, profile->link_count);
	healed_at = network.now;
}

static void run_for(uint64_t time)
{
	for (const uint64_t end = network.now + time; network.now < end;)
		job_step(end);
}

/* Until the job is done, or has caused so many events in all. */
static void run_to(uint64_t events)
{
	const uint64_t deadline = ol_max(healed_at, network.now) + PATIENCE;

	while (!job_is_done() && network.events < events) {
		assert_true(network.now < deadline);
		job_step(network.now + OL_MS * (1 + 99 * (network.now < healed_at)));
	}
}

static void finish(void)
{
	run_to(UINT64_MAX);
}

static void end(void)
{
	job_close();
	network_close();
}

/*
 * Whether the other node has dropped a lane, and its RESET was lost. Packets that came early over
 * it then stay until the lane is opened again.
 */
static bool has_orphaned_lane(unsigned node)
{
	ol_for_each_lane(lane, job_peer(node)) {
		if (lane->lane >= OL_RAILS_MAX && lane->conn.state == OL_CONN_READY &&
		    job_peer(!node)->lanes->all[lane->lane - OL_RAILS_MAX]->conn.state !=
			    OL_CONN_READY)
			return true;
	}
	return false;
}

/* Left alone, a session is back on its best path, and keeps no frame. */
static void assert_settles(void)
{
	run_for(ol_max(healed_at, network.now) - network.now + SETTLING);
	for (unsigned node = 0; node < NODES; node++) {
		const struct ol_peer *peer = job_peer(node);

		assert_int_equal(peer->conn.state, OL_CONN_READY);
		assert_true(
			ol_path_same(peer->conn.path, (struct ol_path){.kind = *profile->links}));
		if (!has_orphaned_lane(node))
			assert_int_equal(job_ep(node)->pipeline->buffers.in_use, 0);
		assert_true(ol_list_empty(&job_ep(node)->domain->progress.timers.armed));
	}
}

static void break_channels(struct port *port)
{
	ol_list_for_each(node, &port->channels) {
		struct channel *channel = ol_container_of(node, struct channel, node);

		channel->broken |= channel->base.gives & OL_RELIABLE;
	}
}

/* What the adapter had acknowledged and the provider not yet polled is lost too. */
static void reset(struct port *port, uint64_t until)
{
	port->failed = true;
	port->dead = until;
	break_channels(port);
	ol_list_for_each_safe(node, &port->inbox)
		free(ol_container_of(node, struct packet, node));
	ol_list_init(&port->inbox);
}

static void inflict(enum fault fault, struct port *port, uint64_t duration)
{
	const uint64_t until = network.now + duration;
	const bool is_adapter = port->family == OL_RAIL_FABRIC && port->host;

	if (network.verbose)
		printf("# %.3f fault %d on node %u, family %d, rail %u, for %.3f s\n",
		       (double)network.now / OL_SECOND, fault, port->node, port->family, port->rail,
		       (double)duration / OL_SECOND);
	healed_at = ol_max(healed_at, until);
	if (fault == QUEUE_PAIR_ERROR)
		break_channels(port);
	if (fault == LOSS_OUT || fault == CUT)
		port->loses_out = until;
	if (fault == LOSS_IN || fault == CUT)
		port->loses_in = until;
	if (fault == PORT_DOWN)
		port->down = until;
	for_each_port(any) if (fault == OUTAGE) any->loses_out = until;
	if (!is_adapter || (fault != NEW_LID && fault != RESET))
		return;
	if (fault == RESET)
		reset(port, until);
	else
		port->number = ++network.last_number;
	ol_baton_take(&port->host->progress->baton);
	port_announce(port, "the adapter has changed");
	ol_baton_give(&port->host->progress->baton);
}

static struct port *port_in_use(unsigned node)
{
	const struct ol_peer *peer = job_peer(node);
	const struct ol_path path = peer && peer->conn.link
					    ? peer->conn.path
					    : (struct ol_path){.kind = *profile->links};

	return &network.ports[node][ol_path_family(path)][path.local];
}

/* Connects, and opens both nodes' lanes if the transfer is long enough for them. */
static void warm_up(size_t length)
{
	for (unsigned node = 0; node < NODES; node++)
		job_post(node, SEND_ANSWERED, length);
	finish();
	run_for(100 * OL_MS);
}

/*
 * False if the operation was over before that point. A message before and after it shows the order.
 */
static bool break_at(const struct profile *chosen, enum action action, size_t length,
		     uint64_t point, unsigned variant)
{
	static const enum fault faults[] = {LOSS_IN, LOSS_OUT, RESET, QUEUE_PAIR_ERROR};

	snprintf(doing, sizeof(doing), "%s: action %d of %zu bytes, point %" PRIu64 ", variant %u",
		 chosen->name, action, length, point, variant);
	begin(point * 8 + variant, chosen, &two_rails);
	warm_up(length == LENGTH_MAX ? length : 8);
	job_post(0, SEND, 8);
	job_post(0, action, length);
	job_post(0, SEND, 8);
	run_to(network.events + point);
	const bool was_open = !job_is_done();

	inflict(faults[variant / 2], port_in_use(variant % 2), 10 * OL_SECOND);
	finish();
	run_for(ol_max(healed_at, network.now) - network.now + OL_SECOND);
	end();
	return was_open;
}

/* Only rc has queue pairs to fail, and only an adapter can be reset. */
static void every_point_of_every_protocol(void **state)
{
	static const unsigned variants[] = {8, 6, 4};
	const bool thorough = getenv("ONLOAD_LONG");
	unsigned count = 0;

	for (unsigned i = 0; i < ol_count_of(variants); i++) {
		for (unsigned n = 0; n < ACTIONS * ol_count_of(lengths); n++) {
			const size_t length = lengths[n / ACTIONS];
			/*
			 * A long transfer's datagrams are much alike, so CI takes a sample of them.
			 */
			const unsigned stride = thorough || length < LENGTH_MAX ? 1 : i ? 97 : 3;
			bool open = n % ACTIONS != FETCH_ADD || length == 8;

			for (uint64_t point = 0; open; point += stride) {
				open = false;
				for (unsigned variant = 0; variant < variants[i];
				     variant++, count++)
					open |= break_at(&profiles[i], n % ACTIONS, length, point,
							 variant);
			}
		}
	}
	printf("# %u breaks\n", count);
}

/*
 * The first fault comes at each point of the first handshake, or the second at each of the
 * recovery.
 */
static void every_point_of_a_handshake(void **state)
{
	for (unsigned n = 0; n < 3 * FAULTS * NODES * 2 * 30; n++) {
		const unsigned point = n % 30, recovering = n / 30 % 2, node = n / 60 % NODES;

		snprintf(doing, sizeof(doing), "handshake %u", n);
		begin(n, &profiles[n / 120 / FAULTS], &two_rails);
		if (recovering)
			warm_up(8);
		job_post(0, FETCH_ADD, 8);
		job_post(1, SEND, 20000);
		if (recovering) {
			inflict(PORT_DOWN, port_in_use(0), 5 * OL_SECOND);
			while (job_peer(0)->conn.state == OL_CONN_READY && !job_is_done())
				job_step(network.now + OL_MS);
		}
		run_to(network.events + point);
		inflict(n / 120 % FAULTS, port_in_use(node), 8 * OL_SECOND);
		finish();
		assert_settles();
		end();
	}
}

static void run_random_job(uint64_t seed)
{
	const struct layout layout = {.rails = {1 + seed % 2, 1 + seed / 2 % 2},
				      .two_planes = seed / 4 % 2,
				      .loss = seed / 8 % 4 ? 0 : 5};
	unsigned long_ones = 0;

	snprintf(doing, sizeof(doing), "ONLOAD_SEED=%" PRIu64, seed);
	begin(seed, &profiles[seed % ol_count_of(profiles)], &layout);
	for (unsigned round = 0; round < 12; round++) {
		for (uint64_t left = 1 + draw(12); left; left--) {
			const size_t length =
				lengths[draw(ol_count_of(lengths) - (long_ones == 8))];

			long_ones += length == LENGTH_MAX;
			job_post(draw(NODES), draw(ACTIONS - !!draw(4)),
				 length - draw(length / 2) / 8 * 8);
		}
		run_to(network.events + draw(draw(4) ? 40 : 600));
		if (draw(3))
			inflict(draw(FAULTS),
				draw(3) ? port_in_use(draw(NODES)) : port_at(draw(PORTS)),
				draw(draw(20) ? 4 * OL_SECOND : 120 * OL_SECOND));
		if (!draw(3))
			run_for(draw(3 * OL_SECOND));
	}
	finish();
	assert_settles();
	end();
}

/*
 * In these, a session begins on its second choice of link, and a LID changes in the first
 * handshake.
 */
static void rare_orders_of_events(void **state)
{
	run_random_job(3384);
	run_random_job(21241);
}

static void random_faults(void **state)
{
	const char *one = getenv("ONLOAD_SEED");
	const char *count = getenv("ONLOAD_SEEDS");
	const uint64_t first = one ? strtoull(one, NULL, 10) : 0;

	network.verbose = one && !count;
	for (uint64_t n = 0; n < (count ? strtoull(count, NULL, 10) : one ? 1 : 2000); n++)
		run_random_job(first + n);
}

/* From now until a message of each node's has been answered. */
static uint64_t pause_now(void)
{
	const uint64_t start = network.now;

	for (unsigned node = 0; node < NODES; node++)
		job_post(node, SEND_ANSWERED, 8);
	while (!job_is_done())
		job_step(network.now + OL_MS);
	return network.now - start;
}

static void pauses_are_short(void **state)
{
	for (unsigned n = 0; n < 400; n++) {
		const struct layout layout = {.rails = {1 + n / 4 % 2, 2}, .two_planes = n / 8 % 2};
		const uint64_t outage = OL_SECOND + n * 300 * OL_MS;

		snprintf(doing, sizeof(doing), "pause %u", n);
		begin(n, &profiles[n % 3], &layout);
		warm_up(8);
		inflict(PORT_DOWN, port_in_use(n % 2), 10 * OL_SECOND);
		assert_in_range(pause_now(), 0, OL_SECOND);
		assert_settles();
		inflict(CUT, port_in_use(n % 2), 10 * OL_SECOND);
		assert_in_range(pause_now(), 0, 3 * OL_SECOND);
		assert_settles();
		inflict(OUTAGE, port_in_use(0), outage);
		assert_in_range(pause_now(), outage, outage + 2 * OL_SECOND);
		end();
	}
}

static void a_flapping_port_is_left_alone(void **state)
{
	snprintf(doing, sizeof(doing), "flapping");
	begin(1, profiles, &two_rails);
	warm_up(8);
	for (unsigned flap = 0; flap < 100; flap++) {
		inflict(PORT_DOWN, network.ports[0][OL_RAIL_FABRIC], OL_SECOND);
		run_for(6 * OL_SECOND);
	}
	assert_in_range(job_ep(0)->stats->fallbacks[OL_FALLBACK_FAIL_OVER], 1, 4);
	assert_settles();
	end();
}

static int say_where(void **state)
{
	printf("# last: %s\n", doing);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(random_faults, say_where),
		cmocka_unit_test_teardown(rare_orders_of_events, say_where),
		cmocka_unit_test_teardown(every_point_of_a_handshake, say_where),
		cmocka_unit_test_teardown(pauses_are_short, say_where),
		cmocka_unit_test_teardown(a_flapping_port_is_left_alone, say_where),
		cmocka_unit_test_teardown(every_point_of_every_protocol, say_where),
	};

	if (getenv("ONLOAD_SEED"))
		cmocka_set_test_filter("random_faults");
	return cmocka_run_group_tests_name("breaks", tests, NULL, NULL);
}
