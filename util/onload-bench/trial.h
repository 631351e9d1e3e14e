/* One run of one measure by one contestant, in processes of its own, as the coordinator sees it. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include <sys/types.h>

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

size_t trial_rank_count(const struct options *options, const struct trial *trial);

/* Starts a rank that talks to the coordinator through `socket`. Negative on failure. */
pid_t trial_start_rank(const struct options *options, const struct trial *trial, size_t index,
		       int socket);

/* Lets the processes end by themselves for up to `patience`, then ends them. */
void trial_end_ranks(pid_t *processes, size_t count, uint64_t patience);

#endif
