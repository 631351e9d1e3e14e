/* Rank 0 works on rank 1's memory, while rank 1 polls or sleeps. */
#include <string.h>

#include "support.h"
#include "traffic.h"

#define POLLS_PER_CLOCK_READ 1024
#define IDLE_SAMPLES 3
#define STREAM_WINDOW 8

/* A variant is an operation and some flags. */
enum {
	PUT,
	GET,
	ACCUMULATE,
	FETCH_ADD,
	OPERATION_MASK = 3,
	AWAY = 4,
	STREAM = 8,
};

/* What each of the target's words must hold, since every atomic operation adds one. */
static uint64_t additions;

static int operation_of(const struct rank *rank)
{
	return rank->measure->variant & OPERATION_MASK;
}

static size_t window_of(const struct rank *rank)
{
	return rank->measure->variant & STREAM ? ol_min(rank->trial->window, STREAM_WINDOW) : 1;
}

static void post_accumulate(struct endpoint *endpoint)
{
	const size_t words = endpoint->size / sizeof(uint64_t);
	const struct fi_msg_atomic message = {
		.msg_iov = &(struct fi_ioc){endpoint->outgoing, words},
		.desc = &endpoint->descriptor,
		.iov_count = 1,
		.addr = endpoint->peer,
		.rma_iov = &(struct fi_rma_ioc){endpoint->peer_card.address, words,
						endpoint->peer_card.key},
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.context = endpoint_context(endpoint)};

	while (endpoint_must_retry(
		endpoint,
		fi_atomicmsg(endpoint->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE),
		"fi_atomicmsg"))
		continue;
	endpoint->sends++;
}

static void drain_patiently(struct endpoint *endpoint)
{
	for (unsigned polls = 1; endpoint->sends; polls++) {
		endpoint_poll(endpoint);
		if (polls % POLLS_PER_CLOCK_READ == 0)
			endpoint_check_patience(endpoint);
	}
}

static void check_words(const uint8_t *buffer, size_t size, uint64_t expected)
{
	for (size_t offset = 0; offset < size; offset += sizeof(expected))
		if (memcmp(buffer + offset, &expected, sizeof(expected)) != 0)
			give_up(STATUS_FAILED, "an atomic operation gave the wrong sum");
}

static uint64_t operate(struct rank *rank, uint64_t iterations)
{
	struct endpoint *const endpoint = &rank->endpoint;
	const int operation = operation_of(rank);
	const size_t window = window_of(rank);
	const uint64_t start = ol_now();

	for (; rank->index == 0 && iterations; iterations--, additions++) {
		for (size_t i = 0; i < window; i++) {
			if (operation == PUT)
				post_put(endpoint, i);
			else if (operation == GET)
				post_get(endpoint, i);
			else if (operation == ACCUMULATE)
				post_accumulate(endpoint);
			else
				post_fetch_add(endpoint);
		}
		drain_patiently(endpoint);
		if (operation == FETCH_ADD)
			check_words(endpoint->incoming, sizeof(uint64_t), additions);
	}
	return ol_now() - start;
}

static void prepare_atomics(struct endpoint *endpoint)
{
	const uint64_t one = 1;
	size_t most;

	check(fi_atomicvalid(endpoint->ep, FI_UINT64, FI_SUM, &most), "fi_atomicvalid");
	if (endpoint->size / sizeof(one) > most)
		give_up(STATUS_UNSUPPORTED, "it adds at most %zu words at once", most);
	for (size_t offset = 0; offset < endpoint->size; offset += sizeof(one))
		memcpy(endpoint->outgoing + offset, &one, sizeof(one));
}

/* The median time of a single operation, each after the target has been left alone for long. */
static double time_after_idle(struct rank *rank)
{
	double samples[IDLE_SAMPLES];

	for (size_t i = 0; i < IDLE_SAMPLES; i++) {
		const uint64_t end = ol_now() + rank->trial->duration;

		/* Not asleep, lest this CPU's own wake-up be counted. */
		while (rank->index == 0 && ol_now() < end)
			compute(1000);
		samples[i] = (double)operate(rank, 1);
	}
	return median(samples, IDLE_SAMPLES);
}

static void verify(struct rank *rank)
{
	const int operation = operation_of(rank);
	const uint64_t sum = rank_agree(rank, additions);

	if (operation >= ACCUMULATE && rank->index == 1)
		check_words(rank->endpoint.incoming, rank->endpoint.size, sum);
	else if (operation < ACCUMULATE && rank->index == (operation == PUT))
		endpoint_verify(&rank->endpoint);
}

static void run(struct rank *rank)
{
	const int variant = rank->measure->variant;
	const bool atomic = operation_of(rank) >= ACCUMULATE;
	const size_t value = ol_max(rank->trial->value, 1);
	const struct needs needs = {.caps = atomic ? FI_ATOMIC : FI_RMA,
				    .size = atomic ? ol_round_up(value, sizeof(uint64_t)) : value,
				    .depth = window_of(rank)};
	struct endpoint *const endpoint = endpoint_pair(rank, &needs);

	if (atomic)
		prepare_atomics(endpoint);
	/* Connecting is not what is measured, so the target is there for it. */
	operate(rank, 4);
	rank_barrier(rank);
	endpoint->peer_away = variant & AWAY;
	rank->asleep = endpoint->peer_away && rank->index == 1;
	rank_barrier(rank);

	const uint64_t iterations = rank_warm_up(rank, operate);

	rank_barrier(rank);
	if (!atomic)
		endpoint_wipe(endpoint);
	rank_barrier(rank);
	const double each = (double)operate(rank, iterations) / (double)(iterations * needs.depth);

	rank->figures[0] = variant & STREAM ? (double)needs.size / each : each / OL_US;
	if (endpoint->peer_away)
		rank->figures[1] = time_after_idle(rank) / OL_US;
	verify(rank);
}

#define SIZED(size) .ranks = 2, .parameter = PARAMETER_BYTES, .defaults = size
#define POLLING_FIGURES .figures = {{"time", "us", LOWER}}
#define AWAY_FIGURES .figures = {{"sustained", "us", LOWER}, {"first", "us", LOWER}}
#define STREAM_FIGURES .figures = {{"rate", "GB/s", HIGHER}}

const struct measure onesided_measures[] = {
	{"put", "one write, until it is delivered", run, PUT, SIZED("8"), POLLING_FIGURES},
	{"get", "one read", run, GET, SIZED("8"), POLLING_FIGURES},
	{"accumulate", "one sum of 64-bit words, until it is applied", run, ACCUMULATE, SIZED("8"),
	 POLLING_FIGURES},
	{"fetch-add", "one 64-bit fetch-and-add", run, FETCH_ADD, .ranks = 2, POLLING_FIGURES},
	{"put-away", "put, with the target asleep", run, PUT | AWAY, SIZED("8"), AWAY_FIGURES},
	{"get-away", "get, with the target asleep", run, GET | AWAY, SIZED("8"), AWAY_FIGURES},
	{"accumulate-away", "accumulate, with the target asleep", run, ACCUMULATE | AWAY,
	 SIZED("8"), AWAY_FIGURES},
	{"fetch-add-away", "fetch-add, with the target asleep", run, FETCH_ADD | AWAY, .ranks = 2,
	 AWAY_FIGURES},
	{"put-bandwidth", "a stream of writes", run, PUT | STREAM, SIZED("1M"), STREAM_FIGURES},
	{"get-bandwidth", "a stream of reads", run, GET | STREAM, SIZED("1M"), STREAM_FIGURES},
	{0},
};
