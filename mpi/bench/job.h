/* A rank of onload-bench's MPI job. */
#ifndef ONLOAD_MPI_BENCH_JOB_H
#define ONLOAD_MPI_BENCH_JOB_H

#include "base/clock.h"
#include "base/compiler.h"
#include "mpi/abi/abi.h"
#include "mpi/bench/bench.h"

#define BENCH_WINDOW_MAX 1024

extern struct job {
	struct abi mpi;
	int rank;
	int ranks;
	uint64_t duration; /* of a timed run */
	int window;
	int bytes;
	/* Each has `bytes` for every rank. All of `sent` is 1.0. */
	double *sent;
	double *received;
} job;

/* Every rank calls a measure; rank 0's result counts. */
#define BENCH_DECLARE(function, ...) double measure_##function(void);
BENCH_MEASURES(BENCH_DECLARE)

/* Ends the job unless the data is right. */
void require_right(bool right);

/* The same result at every rank. */
double over_all_ranks(double own, enum abi_op op);

/* The doubles that fill the measure's size. */
static inline int element_count(void)
{
	return (int)((job.bytes + sizeof(double) - 1) / sizeof(double));
}

/* Every rank calls both. The second returns nanoseconds, or 0 if there is no such distance. */
void distance_open(void);
double distance_now(void);

#endif
