/* Starts and ends the processes of a trial. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <sys/types.h>

#include "trial.h"

size_t trial_rank_count(const struct options *options, const struct trial *trial);

/* Starts a rank that talks to the coordinator through `socket`. Negative on failure. */
pid_t trial_start_rank(const struct options *options, const struct trial *trial, size_t index,
		       int socket);

/* Lets the processes end by themselves for up to `patience`, then ends them. */
void trial_end_ranks(pid_t *processes, size_t count, uint64_t patience);

#endif
