#include "rank.h"

#include <string.h>

#include "support.h"

/* A polling rank looks at its socket this rarely, so as to stay a polling rank. */
#define LOOK_INTERVAL (250 * OL_US)
#define POLLS_PER_CLOCK_READ 32

int rank_cpu(const struct rank *rank, size_t nth)
{
	return rank->options->cpus[nth % rank->options->cpu_count];
}

void rank_pin(const struct rank *rank, size_t nth)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(rank_cpu(rank, nth), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		give_up(STATUS_FAILED, "cannot bind to CPU %d: %m", rank_cpu(rank, nth));
}

void rank_unpin(const struct rank *rank)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (size_t i = 0; i < rank->options->cpu_count; i++)
		CPU_SET(rank_cpu(rank, i), &cpus);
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
