/* The measures of nonblocking collectives that go on outside the MPI. */
#include <string.h>
#include <time.h>

#include "mpi/bench/job.h"

#define SAMPLE_STRIDE (4 * OL_KIB / sizeof(double))
#define TRIES 5
#define AWAY_FACTOR 3	       /* times the collective's own time */
#define AWAY_EXTRA (3 * OL_MS) /* for the engines to take over */

struct collective {
	void (*start)(handle *request);
	size_t count;	 /* of the doubles that this rank receives */
	double expected; /* in each of them */
};

static void start_allreduce(handle *request)
{
	job.mpi.Iallreduce(job.sent, job.received, element_count(), job.mpi.real,
			   job.mpi.ops[ABI_SUM], job.mpi.world, request);
}

static void start_broadcast(handle *request)
{
	job.mpi.Ibcast(job.rank ? job.received : job.sent, element_count(), job.mpi.real, 0,
		       job.mpi.world, request);
}

static void start_alltoall(handle *request)
{
	job.mpi.Ialltoall(job.sent, element_count(), job.mpi.real, job.received, element_count(),
			  job.mpi.real, job.mpi.world, request);
}

static void pause_for(uint64_t duration)
{
	const struct timespec time = ol_timespec(duration);

	nanosleep(&time, NULL);
}

/* It looks at one element of each page. */
static double percent_done(const struct collective *collective)
{
	size_t samples = 0;
	size_t done = 0;

	for (size_t i = 0; i < collective->count; i += SAMPLE_STRIDE, samples++)
		done += ((volatile double *)job.received)[i] == collective->expected;
	return samples ? 100.0 * (double)done / (double)samples : 100;
}

static handle start(const struct collective *collective, uint64_t *began)
{
	handle request = 0;

	memset(job.received, 0, collective->count * sizeof(double));
	job.mpi.Barrier(job.mpi.world);
	*began = ol_now();
	collective->start(&request);
	return request;
}

static uint64_t finish(const struct collective *collective, handle request)
{
	job.mpi.Wait(&request, job.mpi.no_status);
	const uint64_t ended = ol_now();

	require_right(percent_done(collective) == 100);
	return ended;
}

/* With every rank waiting for it. The first run makes the connections. */
static uint64_t polled_time(const struct collective *collective)
{
	uint64_t began;
	uint64_t taken = 0;

	for (int run = 0; run < 2; run++) {
		const handle request = start(collective, &began);

		taken = finish(collective, request) - began;
	}
	return (uint64_t)over_all_ranks((double)taken, ABI_MAX);
}

static double done_while_away(struct collective collective)
{
	const uint64_t away = AWAY_FACTOR * polled_time(&collective) + AWAY_EXTRA;
	uint64_t began;
	const handle request = start(&collective, &began);

	pause_for(away);
	const double done = percent_done(&collective);

	/* No rank may help another that has not looked yet. */
	pause_for(away / 2);
	finish(&collective, request);
	return over_all_ranks(done, ABI_MIN);
}

double measure_allreduce_away(void)
{
	return done_while_away(
		(struct collective){start_allreduce, (size_t)element_count(), job.ranks});
}

double measure_broadcast_away(void)
{
	return done_while_away(
		(struct collective){start_broadcast, job.rank ? (size_t)element_count() : 0, 1});
}

double measure_alltoall_away(void)
{
	return done_while_away((struct collective){start_alltoall,
						   (size_t)element_count() * (size_t)job.ranks, 1});
}

/* Computes for that long, and returns the time for which the thread did not run. */
static uint64_t compute_for(uint64_t duration)
{
	const uint64_t began = ol_now();
	const uint64_t used = ol_read_clock(CLOCK_THREAD_CPUTIME_ID);

	while (ol_now() < began + duration)
		ol_cpu_relax();
	const uint64_t ran = ol_read_clock(CLOCK_THREAD_CPUTIME_ID) - used;

	return ol_max(ol_now() - began, ran) - ran;
}

/* Rank 0 computes, and the others sleep. Its overhead is its time in the two calls, and off its
 * core. */
double measure_available(void)
{
	const struct collective collective = {start_allreduce, (size_t)element_count(), job.ranks};
	const uint64_t polled = polled_time(&collective);
	const uint64_t away = AWAY_FACTOR * polled + AWAY_EXTRA;
	uint64_t overhead = 0;

	for (int i = 0; i < TRIES; i++) {
		uint64_t began;
		const handle request = start(&collective, &began);

		overhead += ol_now() - began;
		if (job.rank)
			pause_for(3 * away / 2);
		else
			overhead += compute_for(away);
		began = ol_now();
		overhead += finish(&collective, request) - began;
	}
	return 100 - 100.0 * (double)ol_min(overhead / TRIES, polled) / (double)polled;
}
