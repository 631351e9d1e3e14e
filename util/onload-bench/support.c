#include "support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocate(size_t count, size_t size)
{
	void *const memory = calloc(ol_max(count, 1), size);

	if (!memory)
		errx(EXIT_FAILURE, "out of memory");
	return memory;
}

char *copy_text(const char *text)
{
	const size_t size = strlen(text) + 1;

	return memcpy(allocate(size, 1), text, size);
}

static int compare_values(const void *left, const void *right)
{
	const double a = *(const double *)left;
	const double b = *(const double *)right;

	return (a > b) - (a < b);
}

double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_values);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void sleep_for(uint64_t duration)
{
	const struct timespec end = ol_timespec(ol_now() + duration);

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
		continue;
}

OL_NOINLINE void compute(uint64_t steps)
{
	uint64_t state = steps;

	while (steps--) {
		state = state * 6364136223846793005 + 1;
		__asm__ volatile("" : "+r"(state));
	}
}

uint64_t steps_lasting(uint64_t duration)
{
	const uint64_t trial_steps = 200000;
	uint64_t fastest = OL_NEVER;

	for (int i = 0; i < 5; i++) {
		const uint64_t start = ol_now();

		compute(trial_steps);
		fastest = ol_min(fastest, ol_now() - start);
	}
	return (uint64_t)((double)trial_steps * (double)duration / (double)ol_max(fastest, 1));
}
