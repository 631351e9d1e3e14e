/* One process of a trial. Whatever goes wrong in it is reported, and ends it. */
#ifndef BENCH_RANK_H
#define BENCH_RANK_H

#include "coordinator.h"
#include "endpoint.h"
#include "trial.h"

/* How long to wait for something that may need a call from a side that makes none. */
#define PATIENCE OL_SECOND

struct rank {
	const struct options *options;
	const struct trial *trial;
	const struct measure *measure;
	const struct contestant *contestant;
	size_t index;
	size_t count;
	struct endpoint endpoint;
	bool asleep; /* makes no call to the provider while it waits for the other ranks */
	double figures[FIGURES_MAX];
	char provider[TEXT_MAX]; /* as libfabric names it */
	struct note *shared;	 /* by rank, from the latest rank_share() */
};

/* The nth of the chosen CPUs, wrapping around. */
int rank_cpu(const struct rank *rank, size_t nth);

/* Binds the calling thread to the nth of the chosen CPUs, wrapping around. */
void rank_pin(const struct rank *rank, size_t nth);

/* Lets the calling thread, and those that it starts, use all the chosen CPUs. */
void rank_unpin(const struct rank *rank);

/* Binds the calling thread to the CPU that the measure gives this rank. */
void rank_take_cpu(const struct rank *rank);

/* Gives every rank these bytes, up to TEXT_MAX, of each rank. Returns rank 0's. */
const void *rank_share(struct rank *rank, const void *bytes, size_t size);

/* Rank 0's number. */
uint64_t rank_agree(struct rank *rank, uint64_t number);

void rank_barrier(struct rank *rank);
void rank_barrier_asleep(struct rank *rank);

/* Does that many iterations. On rank 0 it returns the time that counts. */
typedef uint64_t timed_loop(struct rank *rank, uint64_t iterations);

/* Warms up with ever longer runs, and returns the iterations that fill the trial's duration. */
uint64_t rank_warm_up(struct rank *rank, timed_loop *loop);

/* Warms up, wipes the incoming buffers and runs the loop. Returns nanoseconds an iteration. */
double rank_time(struct rank *rank, timed_loop *loop);

#endif
