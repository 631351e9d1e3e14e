/* The MPI program of `onload-bench --mpi`; see bench.h. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mpi/bench/job.h"

#define FIRST_PAIR 4 /* among the arguments */

struct job job;

void require_right(bool right)
{
	if (right)
		return;
	warnx("rank %d received wrong data", job.rank);
	job.mpi.Abort(job.mpi.world, EXIT_FAILURE);
}

double over_all_ranks(double own, enum abi_op op)
{
	double result;

	job.mpi.Allreduce(&own, &result, 1, job.mpi.real, job.mpi.ops[op], job.mpi.world);
	return result;
}

static double take_measure(const char *name)
{
#define BENCH_TRY(function, text, ...)                                                             \
	if (!strcmp(name, text))                                                                   \
		return measure_##function();
	BENCH_MEASURES(BENCH_TRY)
	errx(EXIT_FAILURE, "unknown measure %s", name);
}

static void make_buffers(size_t blocks)
{
	const size_t count = ol_max((size_t)element_count() * blocks, 1);
	const size_t page = (size_t)getpagesize();

	free(job.sent);
	free(job.received);
	job.sent = aligned_alloc(page, ol_round_up(count * sizeof(double), page));
	job.received = aligned_alloc(page, ol_round_up(count * sizeof(double), page));
	if (!job.sent || !job.received)
		errx(EXIT_FAILURE, "there is no memory for messages of %d bytes", job.bytes);
	for (size_t i = 0; i < count; i++) {
		job.sent[i] = 1;
		job.received[i] = 0;
	}
}

int main(int count, char **arguments)
{
	if (count <= FIRST_PAIR || (count - FIRST_PAIR) % 2)
		errx(EXIT_FAILURE, "this program is started by `onload-bench --mpi`");
	job.mpi = abi_load(arguments[1]);
	job.duration = strtoull(arguments[2], NULL, 10);
	job.window = (int)ol_min(strtoull(arguments[3], NULL, 10), BENCH_WINDOW_MAX);
	job.mpi.Init(NULL, NULL);
	job.mpi.Comm_rank(job.mpi.world, &job.rank);
	job.mpi.Comm_size(job.mpi.world, &job.ranks);
	if (job.ranks < 2)
		errx(EXIT_FAILURE, "the job has one rank; give the launcher -n 2 or more");
	distance_open();
	for (int at = FIRST_PAIR; at < count; at += 2) {
		job.bytes = (int)strtol(arguments[at + 1], NULL, 10);
		make_buffers(strstr(arguments[at], "alltoall") ? (size_t)job.ranks : 1);
		const double before = distance_now();
		const double figure = take_measure(arguments[at]);
		const double after = distance_now();

		if (!job.rank)
			dprintf(STDOUT_FILENO, BENCH_MARK "%d %g %g %g\n", (at - FIRST_PAIR) / 2,
				figure, before, after);
	}
	return job.mpi.Finalize();
}
