#include "rank.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support.h"

/* A polling rank looks at its socket this rarely, so as to stay a polling rank. */
#define LOOK_INTERVAL (250 * OL_US)
#define POLLS_PER_CLOCK_READ 32

static int coordinator;

void give_up(enum status status, const char *format, ...)
{
	struct note note = {.kind = NOTE_RESULT, .status = status};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(note.text, sizeof(note.text), format, arguments);
	va_end(arguments);
	control_write(coordinator, &note, sizeof(note));
	/* Leaving now would make the peers fail too, and hide the cause. */
	for (;;)
		pause();
}

static int nth_cpu(const struct rank *rank, size_t nth)
{
	return rank->options->cpus[nth % rank->options->cpu_count];
}

void rank_pin(const struct rank *rank, size_t nth)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(nth_cpu(rank, nth), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		give_up(STATUS_FAILED, "cannot bind to CPU %d: %m", nth_cpu(rank, nth));
}

void rank_unpin(const struct rank *rank)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (size_t i = 0; i < rank->options->cpu_count; i++)
		CPU_SET(nth_cpu(rank, i), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		give_up(STATUS_FAILED, "cannot widen the binding: %m");
}

void rank_take_cpu(const struct rank *rank)
{
	const enum placement placement = rank->measure->placement;

	if (placement == PLACE_EVERYWHERE)
		rank_pin(rank, rank->index);
	else
		rank_pin(rank, placement != PLACE_CROWDED && rank->index);
}

static void name_onload_core(const struct rank *rank)
{
	char cpu[16];

	snprintf(cpu, sizeof(cpu), "%d", nth_cpu(rank, 1));
	if (rank->measure->placement == PLACE_EVERYWHERE)
		unsetenv("FI_ONLOAD_CORES");
	else if (rank->measure->placement != PLACE_APART)
		setenv("FI_ONLOAD_CORES", cpu, 1);
}

static void allow_many_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

void rank_main(const struct options *options, const struct trial *trial, size_t index, int socket)
{
	static struct note shared[RANKS_MAX];
	struct rank rank = {.options = options,
			    .trial = trial,
			    .measure = measure_at(trial->measure),
			    .contestant = &options->contestants[trial->contestant],
			    .index = index,
			    .count = trial_rank_count(options, trial),
			    .shared = shared};
	struct note result = {.kind = NOTE_RESULT};

	coordinator = socket;
	rank_take_cpu(&rank);
	name_onload_core(&rank);
	allow_many_descriptors();
	contestant_set_environment(rank.contestant);
	rank.measure->run(&rank);
	rank.asleep = false;
	rank_barrier(&rank);
	endpoint_close(&rank.endpoint);
	memcpy(result.figures, rank.figures, sizeof(result.figures));
	memcpy(result.text, rank.provider, sizeof(result.text));
	control_write(coordinator, &result, sizeof(result));
	exit(EXIT_SUCCESS);
}

static void poll_until_answered(struct rank *rank)
{
	do {
		const uint64_t next_look = ol_now() + LOOK_INTERVAL;

		do {
			for (int i = 0; i < POLLS_PER_CLOCK_READ; i++)
				endpoint_poll(&rank->endpoint);
		} while (ol_now() < next_look);
	} while (!control_wait(coordinator, 0));
}

const void *rank_share(struct rank *rank, const void *bytes, size_t size)
{
	struct note note = {.kind = NOTE_SHARE};

	memcpy(note.text, bytes, size);
	if (!control_write(coordinator, &note, sizeof(note)))
		give_up(STATUS_FAILED, "lost the coordinator");
	if (!rank->asleep && rank->endpoint.ep)
		poll_until_answered(rank);
	if (!control_read(coordinator, rank->shared, rank->count * sizeof(note)))
		give_up(STATUS_FAILED, "lost the coordinator");
	return rank->shared[0].text;
}

uint64_t rank_agree(struct rank *rank, uint64_t number)
{
	memcpy(&number, rank_share(rank, &number, sizeof(number)), sizeof(number));
	return number;
}

void rank_barrier(struct rank *rank)
{
	rank_agree(rank, 0);
}

void rank_barrier_asleep(struct rank *rank)
{
	const bool was_asleep = rank->asleep;

	rank->asleep = true;
	rank_barrier(rank);
	rank->asleep = was_asleep;
}

uint64_t rank_warm_up(struct rank *rank, timed_loop *loop)
{
	const struct trial *const trial = rank->trial;
	uint64_t iterations = 1;

	/* The first iteration may connect or register, so it says nothing about the rest. */
	loop(rank, 1);
	rank_barrier(rank);
	if (trial->iterations) {
		loop(rank, ol_min(trial->iterations, 100));
		return trial->iterations;
	}
	for (;; iterations *= 4) {
		const uint64_t start = ol_now();

		loop(rank, iterations);
		const uint64_t elapsed = rank_agree(rank, ol_now() - start);

		if (elapsed >= trial->duration / 10)
			return ol_max(1, (uint64_t)((double)iterations * (double)trial->duration /
						    (double)ol_max(elapsed, 1)));
	}
}

double rank_time(struct rank *rank, timed_loop *loop)
{
	const uint64_t iterations = rank_warm_up(rank, loop);

	rank_barrier(rank);
	endpoint_wipe(&rank->endpoint);
	rank_barrier(rank);
	const uint64_t elapsed = loop(rank, iterations);

	rank_barrier(rank);
	return (double)elapsed / (double)iterations;
}
