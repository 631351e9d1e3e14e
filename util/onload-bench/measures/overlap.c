/* What becomes of a large message while the ranks do something else. */
#include <math.h>
#include <string.h>
#include <sys/prctl.h>

#include "support.h"
#include "traffic.h"

#define MARK_SPACING (4 * OL_KIB)
#define SAMPLES_MIN 3
#define SAMPLES_MAX 255
#define CROWD 8

enum side {
	SENDER,
	RECEIVER,
};

/* One byte of each page shows whether that page has arrived. The first mark is the last byte. */
static void clear_marks(struct endpoint *endpoint)
{
	for (size_t back = 0; back < endpoint->size; back += MARK_SPACING)
		endpoint->incoming[endpoint->size - 1 - back] = 0;
}

/*
 * Calls nothing, and races with the transfer on purpose. It goes from the end, so that it cannot
 * follow a copy that is still under way.
 */
__attribute__((no_sanitize("thread"))) static double
percent_arrived(const struct endpoint *endpoint)
{
	const volatile uint8_t *const buffer = endpoint->incoming;
	double marks = 0;
	double arrived = 0;

	for (size_t back = 0; back < endpoint->size; back += MARK_SPACING, marks++)
		arrived += buffer[endpoint->size - 1 - back] != 0;
	return 100 * arrived / marks;
}

/* Starts one transfer on both sides at nearly the same time. Returns how long its post took. */
static uint64_t post_together(struct endpoint *endpoint, enum side side)
{
	if (side == SENDER) {
		send_signal(endpoint);
		await_signal(endpoint);
	} else {
		await_signal(endpoint);
	}
	const uint64_t start = ol_now();

	if (side == SENDER)
		post_send(endpoint, 0, TAG_DATA);
	else
		post_receive(endpoint, 0, TAG_DATA);
	const uint64_t posting = ol_now() - start;

	if (side == RECEIVER)
		send_signal(endpoint);
	return posting;
}

/* Rank 0 is on the side that the measure names. */
static enum side side_of(const struct rank *rank)
{
	return (rank->measure->variant == SENDER) == (rank->index == 0) ? SENDER : RECEIVER;
}

static uint64_t transfer_polling(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	uint64_t elapsed = 0;

	while (iterations--) {
		elapsed += post_together(endpoint, side_of(rank));
		const uint64_t start = ol_now();

		/* A send may complete before its data arrives, so the receiver says when. */
		if (side_of(rank) == SENDER)
			expect_signal(endpoint);
		endpoint_drain(endpoint);
		elapsed += ol_now() - start;
		if (side_of(rank) == RECEIVER)
			send_signal(endpoint);
	}
	endpoint_drain(endpoint);
	return elapsed;
}

struct plan {
	uint64_t polled; /* the time of a transfer when both sides poll */
	uint64_t away;
	size_t samples;
};

static struct plan make_plan(struct rank *rank)
{
	const struct trial *const trial = rank->trial;
	struct plan plan;

	endpoint_pair(rank, &(struct needs){.size = trial->value});
	/* Sleeps must be no longer than stated. The provider's threads exist, and keep theirs. */
	prctl(PR_SET_TIMERSLACK, 1);
	plan.polled = rank_agree(rank, (uint64_t)rank_time(rank, transfer_polling));
	plan.away = 3 * plan.polled + 200 * OL_US;
	plan.samples = trial->iterations ? trial->iterations : trial->duration / (2 * plan.away);
	plan.samples = ol_min(ol_max(plan.samples, SAMPLES_MIN), SAMPLES_MAX);
	endpoint_wipe(&rank->endpoint);
	return plan;
}

static double shared_figure(const struct rank *rank, size_t index, size_t nth)
{
	double figure;

	memcpy(&figure, rank->shared[index].text + nth * sizeof(figure), sizeof(figure));
	return figure;
}

static void run_background(struct rank *rank)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const struct plan plan = make_plan(rank);
	const enum side side = side_of(rank);
	double posting[SAMPLES_MAX];
	double away[SAMPLES_MAX];
	double arrived = 0;

	for (size_t i = 0; i < plan.samples; i++) {
		clear_marks(endpoint);
		posting[i] = (double)post_together(endpoint, side) / OL_US;
		const uint64_t left = ol_now();

		sleep_for(plan.away);
		away[i] = (double)(ol_now() - left) / OL_US;
		if (side == RECEIVER)
			arrived += percent_arrived(endpoint);
		/* The sender stays away until the receiver has looked. */
		rank_barrier_asleep(rank);
		endpoint_drain(endpoint);
	}
	if (side == RECEIVER)
		endpoint_verify(endpoint);
	const double post = median(posting, plan.samples);

	rank_share(rank, &post, sizeof(post));
	rank->figures[0] = arrived / (double)plan.samples;
	rank->figures[1] = shared_figure(rank, 1, 0);
	rank->figures[2] = post;
	rank->figures[3] = median(away, plan.samples);
}

/* Rank 0's time for a transfer and the work together, less its time for the work alone. */
static double sample_overhead(struct rank *rank, const struct plan *plan, uint64_t steps)
{
	struct endpoint *const endpoint = &rank->endpoint;

	if (rank->index == 1) {
		rank_barrier_asleep(rank);
		post_together(endpoint, side_of(rank));
		sleep_for(plan->away + plan->away / 2);
		endpoint_drain(endpoint);
		rank_barrier(rank);
		return 0;
	}
	uint64_t start = ol_now();

	compute(steps);
	const uint64_t alone = ol_now() - start;

	rank_barrier_asleep(rank);
	const uint64_t posting = post_together(endpoint, side_of(rank));

	start = ol_now();
	compute(steps);
	endpoint_drain(endpoint);
	const uint64_t together = posting + ol_now() - start;

	rank_barrier(rank);
	return (double)together - (double)alone;
}

static void run_availability(struct rank *rank)
{
	const struct plan plan = make_plan(rank);
	const uint64_t steps = steps_lasting(plan.away);
	double overheads[SAMPLES_MAX];

	for (size_t i = 0; i < plan.samples; i++)
		overheads[i] = sample_overhead(rank, &plan, steps);
	if (side_of(rank) == RECEIVER)
		endpoint_verify(&rank->endpoint);
	const double overhead = fmax(median(overheads, plan.samples), 0);

	rank->figures[0] = 100 * fmax(1 - overhead / (double)plan.polled, 0);
	rank->figures[1] = overhead / OL_US;
	rank->figures[2] = (double)plan.polled / OL_US;
}

static void post_exchange(struct endpoint *endpoint)
{
	clear_marks(endpoint);
	post_receive(endpoint, 0, TAG_DATA);
	post_send(endpoint, 0, TAG_DATA);
}

/* Of the latest run of exchange_and_compute(). */
static double mean_arrived;

static uint64_t exchange_and_compute(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	/* The same for every contestant, and some ten times as long as a copy of the message. */
	const uint64_t steps = endpoint->size + OL_MIB;
	const uint64_t start = ol_now();

	mean_arrived = 0;
	for (uint64_t i = 0; i < iterations; i++) {
		post_exchange(endpoint);
		compute(steps);
		mean_arrived += percent_arrived(endpoint) / (double)iterations;
		endpoint_drain(endpoint);
	}
	return ol_now() - start;
}

static void run_full_node(struct rank *rank)
{
	endpoint_pair(rank, &(struct needs){.size = rank->trial->value});
	const double step = rank_time(rank, exchange_and_compute) / OL_US;

	endpoint_verify(&rank->endpoint);
	rank_share(rank, (double[]){step, mean_arrived}, 2 * sizeof(double));
	for (size_t i = 0; i < rank->count; i++) {
		rank->figures[0] = fmax(rank->figures[0], shared_figure(rank, i, 0));
		rank->figures[1] += shared_figure(rank, i, 1) / (double)rank->count;
	}
}

static void run_crowd(struct rank *rank)
{
	struct endpoint *const endpoint =
		endpoint_pair(rank, &(struct needs){.size = rank->trial->value});

	for (int warm_up = 0; warm_up < 2; warm_up++) {
		post_exchange(endpoint);
		endpoint_drain(endpoint);
		rank_barrier(rank);
	}
	endpoint_wipe(endpoint);
	rank_barrier_asleep(rank);
	const uint64_t start = ol_now();
	const uint64_t deadline = start + ol_min(3 * rank->trial->duration, PATIENCE) +
				  CROWD * endpoint->size; /* as if copies ran at 1 GB/s */

	post_exchange(endpoint);
	while (percent_arrived(endpoint) < 100 && ol_now() < deadline) {
		compute(20000);
		sched_yield();
	}
	const double mine[] = {percent_arrived(endpoint), (double)(ol_now() - start) / OL_MS};

	rank->asleep = true;
	rank_share(rank, mine, sizeof(mine));
	rank->figures[0] = 100;
	for (size_t i = 0; i < rank->count; i++) {
		rank->figures[0] = fmin(rank->figures[0], shared_figure(rank, i, 0));
		rank->figures[1] = fmax(rank->figures[1], shared_figure(rank, i, 1));
	}
	endpoint_drain(endpoint);
	endpoint_verify(endpoint);
}

#define SIZED(sizes) .parameter = PARAMETER_BYTES, .defaults = sizes
#define AVAILABILITY                                                                               \
	.ranks = 2, .placement = PLACE_WITH_ONLOAD, SIZED("1M,16M"),                               \
	.figures = {                                                                               \
		{"available", "%", HIGHER}, {"overhead", "us", LOWER}, {"polled", "us", LOWER}}

const struct measure overlap_measures[] = {
	{"background", "the share that arrives while both sides sleep", run_background, RECEIVER,
	 .ranks = 2, SIZED("1M,16M"),
	 .figures = {{"arrived", "%", HIGHER},
		     {"post-send", "us", LOWER},
		     {"post-receive", "us", LOWER},
		     {"away", "us", LOWER}}},
	{"sender-available", "the share of a send's time that is free for work", run_availability,
	 SENDER, AVAILABILITY},
	{"receiver-available", "the share of a receive's time that is free for work",
	 run_availability, RECEIVER, AVAILABILITY},
	{"full-node", "exchange and compute, with a rank on every CPU", run_full_node,
	 .ranks = ONE_RANK_PER_CPU, .placement = PLACE_EVERYWHERE, SIZED("1M"),
	 .figures = {{"step", "us", LOWER}, {"arrived", "%", HIGHER}}},
	{"crowd", "8 ranks on one CPU share one onload core", run_crowd, .ranks = CROWD,
	 .placement = PLACE_CROWDED, SIZED("1M"),
	 .figures = {{"least-arrived", "%", HIGHER}, {"slowest", "ms", LOWER}}},
	{0},
};
