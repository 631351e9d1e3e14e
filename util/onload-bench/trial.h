/* One run of one measure by one contestant, in processes of its own, as the coordinator sees it. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "options.h"

/* Also what the first of two hosts sends to the second. */
struct trial {
	uint64_t measure;
	uint64_t contestant;
	uint64_t value; /* the size, or the number of entries */
	uint64_t duration;
	uint64_t iterations;
	uint64_t window;
};

/* Rank 0's result, or the first failure. */
struct note trial_run(const struct options *options, const struct trial *trial);

#endif
