/* The measures that repeat one step. Messages go between ranks 0 and 1. */
#include <string.h>

#include "mpi/bench/job.h"

#define WINDOW_BYTES_MAX (64 * OL_MIB)

/* The microseconds of one step at the slowest rank. Runs double in length until one lasts long
 * enough. */
static double time_steps(void (*step)(long number))
{
	for (long steps = 1;; steps *= 2) {
		job.mpi.Barrier(job.mpi.world);
		const uint64_t start = ol_now();

		for (long i = 0; i < steps; i++)
			step(i);
		const double taken = over_all_ranks((double)(ol_now() - start), ABI_MAX);

		if (steps > 2 && 2 * taken > (double)job.duration)
			return taken / OL_US / (double)steps;
	}
}

static double time_transfers(void (*step)(long number))
{
	const double time = time_steps(step);

	require_right(job.rank != 1 || !memcmp(job.received, job.sent, (size_t)job.bytes));
	return time;
}

static void ping_pong(long number)
{
	if (job.rank == 0)
		job.mpi.Send(job.sent, job.bytes, job.mpi.byte, 1, 0, job.mpi.world);
	if (job.rank <= 1)
		job.mpi.Recv(job.received, job.bytes, job.mpi.byte, !job.rank, 0, job.mpi.world,
			     job.mpi.no_status);
	if (job.rank == 1)
		job.mpi.Send(job.sent, job.bytes, job.mpi.byte, 0, 0, job.mpi.world);
}

double measure_latency(void)
{
	return time_transfers(ping_pong) / 2;
}

static int window(void)
{
	return (int)ol_min((size_t)job.window, ol_max(WINDOW_BYTES_MAX / (size_t)job.bytes, 2));
}

static void send_window(long number)
{
	static handle requests[BENCH_WINDOW_MAX];
	const int count = job.rank <= 1 ? window() : 0;

	for (int i = 0; i < count; i++) {
		void *request = (char *)requests + (size_t)i * job.mpi.handle_size;

		if (job.rank)
			job.mpi.Irecv(job.received, job.bytes, job.mpi.byte, 0, 0, job.mpi.world,
				      request);
		else
			job.mpi.Isend(job.sent, job.bytes, job.mpi.byte, 1, 0, job.mpi.world,
				      request);
	}
	job.mpi.Waitall(count, requests, job.mpi.no_status);
	if (job.rank == 1)
		job.mpi.Send(NULL, 0, job.mpi.byte, 0, 1, job.mpi.world);
	else if (job.rank == 0)
		job.mpi.Recv(NULL, 0, job.mpi.byte, 1, 1, job.mpi.world, job.mpi.no_status);
}

double measure_rate(void)
{
	return window() / time_transfers(send_window);
}

double measure_bandwidth(void)
{
	return measure_rate() * job.bytes / 1e3;
}

static void barrier(long number)
{
	job.mpi.Barrier(job.mpi.world);
}

double measure_barrier(void)
{
	return time_steps(barrier);
}

static void allreduce(long number)
{
	job.mpi.Allreduce(job.sent, job.received, element_count(), job.mpi.real,
			  job.mpi.ops[ABI_SUM], job.mpi.world);
}

double measure_allreduce(void)
{
	const double time = time_steps(allreduce);

	for (int i = 0; i < element_count(); i++)
		require_right(job.received[i] == job.ranks);
	return time;
}

static void broadcast(long number)
{
	const int root = (int)(number % job.ranks);

	job.mpi.Bcast(job.rank == root ? job.sent : job.received, job.bytes, job.mpi.byte, root,
		      job.mpi.world);
}

double measure_broadcast(void)
{
	return time_transfers(broadcast);
}

static void alltoall(long number)
{
	job.mpi.Alltoall(job.sent, job.bytes, job.mpi.byte, job.received, job.bytes, job.mpi.byte,
			 job.mpi.world);
}

double measure_alltoall(void)
{
	const double time = time_steps(alltoall);

	for (size_t from = 0; from < (size_t)job.ranks; from++)
		require_right(!memcmp((char *)job.received + from * (size_t)job.bytes,
				      (char *)job.sent + (size_t)job.rank * (size_t)job.bytes,
				      (size_t)job.bytes));
	return time;
}
