#include "engine/yield.h"

#include <sched.h>
#include <sys/resource.h>

#include "base/clock.h"

#define SLICE_TIME (700 * OL_US)
/* Polls of other domains, after which the one that yields is taken to have closed. */
#define TASKS_IN_TURN 8
#define RECHECK_YIELDS 32
#define PATIENCE_MIN 16 /* nanoseconds: less than a poll takes */
#define PATIENCE_CROWDED (4 * OL_US)
#define PATIENCE_MAX (128 * OL_US)
#define SWITCH_TIME_MIN OL_US /* a quicker yield cannot have run another thread */

static _Thread_local struct {
	uint64_t useful_at;
	/* Short after a yield that ran someone, and doubling with each that did not. */
	uint64_t patience;
	long switches;
	unsigned yields;
	unsigned passed_over;
	const void *yielder;
} thread = {.patience = PATIENCE_MAX / 4};

/* A thread yields in only one of its domains, so that all are polled between two yields. */
static bool is_turn_of(const void *progress)
{
	if (progress != thread.yielder && ++thread.passed_over < TASKS_IN_TURN)
		return false;
	thread.yielder = progress;
	thread.passed_over = 0;
	return true;
}

bool ol_core_is_crowded(void)
{
	return thread.patience <= PATIENCE_CROWDED;
}

struct ol_yield_backoff ol_yield_is_due(const void *progress, uint64_t now, bool worked)
{
	if (worked)
		thread.useful_at = now;
	return (struct ol_yield_backoff){
		.in_vain = now > thread.useful_at + thread.patience && is_turn_of(progress),
		.crowded = ol_core_is_crowded(),
	};
}

static bool was_switched_out(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_THREAD, &usage) || usage.ru_nivcsw == thread.switches)
		return false;
	thread.switches = usage.ru_nivcsw;
	return true;
}

void ol_yield(void)
{
	const uint64_t before = ol_now();

	sched_yield();
	thread.useful_at = ol_now();
	const uint64_t away = thread.useful_at - before;

	/*
	 * A thread that kept the core for a whole slice is computing, not waiting for us, and each
	 * early yield to it would cost a slice. Otherwise, once the core is known to be shared,
	 * asking the kernel every time would slow each turn.
	 */
	if (away > SLICE_TIME)
		thread.patience = PATIENCE_MAX;
	else if (away > SWITCH_TIME_MIN &&
		 ((thread.patience == PATIENCE_MIN && ++thread.yields % RECHECK_YIELDS) ||
		  was_switched_out()))
		thread.patience = PATIENCE_MIN;
	else
		thread.patience = ol_min(2 * thread.patience, PATIENCE_MAX);
}
