/* Two threads of one process, on two CPUs. */
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "support.h"
#include "traffic.h"

#define SELF_WINDOW 16
#define STOP UINT64_MAX

static const struct needs self_needs = {.size = 8, .depth = SELF_WINDOW};

static pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	const int error = pthread_create(&thread, NULL, body, argument);

	if (error)
		give_up(STATUS_FAILED, "cannot start a thread: %s", strerror(error));
	return thread;
}

static void open_to_self(struct endpoint *endpoint, struct fi_info *info)
{
	struct card card;

	endpoint_open(endpoint, info, &self_needs, NULL);
	endpoint_card(endpoint, &card);
	endpoint_meet(endpoint, &card);
}

static OL_NOINLINE uint64_t send_to_self(struct endpoint *endpoint, uint64_t iterations)
{
	const uint64_t start = ol_now();

	while (iterations--) {
		for (size_t i = 0; i < SELF_WINDOW; i++)
			post_receive(endpoint, i, TAG_DATA);
		for (size_t i = 0; i < SELF_WINDOW; i++)
			post_send(endpoint, i, TAG_DATA);
		endpoint_drain(endpoint);
	}
	return ol_now() - start;
}

static uint64_t send_alone(struct rank *rank, uint64_t iterations)
{
	return send_to_self(&rank->endpoint, iterations);
}

struct second_sender {
	const struct rank *rank;
	struct fi_info *info;
	uint64_t iterations;
	pthread_barrier_t start;
	uint64_t end;
};

static void *send_beside(void *argument)
{
	struct second_sender *const second = argument;
	struct endpoint endpoint;

	rank_pin(second->rank, 1);
	open_to_self(&endpoint, second->info);
	send_to_self(&endpoint, second->iterations / 4 + 1);
	endpoint_wipe(&endpoint);
	pthread_barrier_wait(&second->start);
	send_to_self(&endpoint, second->iterations);
	second->end = ol_now();
	pthread_barrier_wait(&second->start);
	endpoint_verify(&endpoint);
	endpoint_close(&endpoint);
	return NULL;
}

static void run_threads(struct rank *rank)
{
	open_to_self(&rank->endpoint, endpoint_find(rank, &self_needs));
	struct second_sender second = {.rank = rank,
				       .info = endpoint_find(rank, &self_needs),
				       .iterations = rank_warm_up(rank, send_alone)};
	const double millions = (double)second.iterations * SELF_WINDOW / 1e6;
	const double one = millions * OL_SECOND / (double)send_alone(rank, second.iterations);

	endpoint_wipe(&rank->endpoint);
	pthread_barrier_init(&second.start, NULL, 2);
	const pthread_t thread = start_thread(send_beside, &second);

	pthread_barrier_wait(&second.start);
	const uint64_t start = ol_now();
	const uint64_t end = start + send_alone(rank, second.iterations);

	pthread_barrier_wait(&second.start);
	pthread_join(thread, NULL);
	pthread_barrier_destroy(&second.start);
	endpoint_verify(&rank->endpoint);
	rank->figures[1] = one;
	rank->figures[2] = 2 * millions * OL_SECOND / (double)(ol_max(end, second.end) - start);
	rank->figures[0] = rank->figures[2] / one;
}

/* Odd values go out and even ones come back, all in one line. */
static struct {
	alignas(2 * OL_CACHE_LINE) _Atomic uint64_t value;
} ball;

static void *return_ball(void *rank)
{
	rank_pin(rank, 1);
	for (uint64_t value;
	     (value = atomic_load_explicit(&ball.value, memory_order_acquire)) != STOP;)
		if (value % 2)
			atomic_store_explicit(&ball.value, value + 1, memory_order_release);
	return NULL;
}

static uint64_t serve_ball(struct rank *rank, uint64_t iterations)
{
	const uint64_t start = ol_now();

	for (uint64_t value = atomic_load(&ball.value); iterations--; value += 2) {
		atomic_store_explicit(&ball.value, value + 1, memory_order_release);
		while (atomic_load_explicit(&ball.value, memory_order_acquire) != value + 2)
			continue;
	}
	return ol_now() - start;
}

static void run_cache_line(struct rank *rank)
{
	if (rank->options->cpu_count < 2)
		give_up(STATUS_UNSUPPORTED, "it takes two CPUs");
	const pthread_t thread = start_thread(return_ball, rank);

	rank->figures[0] = rank_time(rank, serve_ball) / 2 / OL_US;
	atomic_store(&ball.value, STOP);
	pthread_join(thread, NULL);
}

const struct measure thread_measures[] = {
	{"threads", "two threads on two domains, each sending to itself", run_threads, .ranks = 1,
	 .figures = {{"speed-up", "x", HIGHER}, {"one", "M/s", HIGHER}, {"two", "M/s", HIGHER}}},
	{"cache-line", "a cache line's way between the two CPUs, with no provider", run_cache_line,
	 .ranks = 1, .bare = true, .figures = {{"time", "us", LOWER}}},
	{0},
};
