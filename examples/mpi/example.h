/* What the MPI examples share: arguments, memory, the verdict, and three ways to move data. */
#ifndef EXAMPLES_MPI_EXAMPLE_H
#define EXAMPLES_MPI_EXAMPLE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job {
	int rank;
	int ranks;
	int argc;
	char **argv;
	const char *usage;
};

static inline struct job start_job(int argc, char **argv, const char *usage)
{
	struct job job = {.argc = argc, .argv = argv, .usage = usage};

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	return job;
}

/* Every rank must come here, as they do when their common arguments are wrong. */
static inline _Noreturn void refuse(const struct job *job, const char *why)
{
	if (job->rank == 0)
		fprintf(stderr, "%s\nUsage: %s\n", why, job->usage);
	MPI_Finalize();
	exit(2);
}

static inline int number_argument(const struct job *job, int index, int usual, int most)
{
	char *end;

	if (index >= job->argc)
		return usual;
	long number = strtol(job->argv[index], &end, 10);
	if (*end || number < 1 || number > most)
		refuse(job, "An argument is not a number within its range.");
	return (int)number;
}

static inline void *zeroed(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (memory)
		return memory;
	fprintf(stderr, "no memory for %zu elements of %zu bytes\n", count, size);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

/* Prints the slowest rank's time and whether all ranks were right. Returns the exit status. */
static inline int end_job(const struct job *job, const char *title, double seconds, bool right)
{
	double worst[] = {seconds, !right};

	MPI_Allreduce(MPI_IN_PLACE, worst, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	if (job->rank == 0)
		printf("%s, %d ranks: %.6f s, %s the serial result\n", title, job->ranks, worst[0],
		       worst[1] ? "DIFFERS FROM" : "matches");
	MPI_Finalize();
	return worst[1] != 0;
}

enum method {
	SEND,  /* send and receive */
	FENCE, /* put, between fences */
	FLUSH, /* put and flush, within one lock-all epoch */
};

static inline enum method method_argument(const struct job *job)
{
	const char *const names[] = {"send", "fence", "flush"};

	for (enum method method = SEND; method <= FLUSH; method++)
		if (job->argc > 1 && !strcmp(job->argv[1], names[method]))
			return method;
	refuse(job, "The first argument must be send, fence or flush.");
}

static inline MPI_Win expose(enum method method, void *memory, size_t count, int size)
{
	MPI_Win window = MPI_WIN_NULL;

	if (method != SEND)
		MPI_Win_create(memory, (MPI_Aint)count * size, size, MPI_INFO_NULL, MPI_COMM_WORLD,
			       &window);
	if (method == FLUSH)
		MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	return window;
}

/* When this returns, every rank's earlier puts and stores are in the windows. */
static inline void synchronise(enum method method, MPI_Win window)
{
	if (method == FENCE) {
		MPI_Win_fence(0, window);
	} else if (method == FLUSH) {
		MPI_Win_flush_all(window);
		MPI_Win_sync(window);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_Win_sync(window);
	}
}

static inline void withdraw(enum method method, MPI_Win window)
{
	if (method == FLUSH)
		MPI_Win_unlock_all(window);
	if (method != SEND)
		MPI_Win_free(&window);
}

#endif
