/*
 * A benchmark: traffic all-to-all | bandwidth | sizes
 * The first prints the seconds for first contact and an all-to-all of each of four sizes. The
 * second prints the MB/s of 1 MiB messages from rank 0 to rank 1, and the third that and the
 * latency for many sizes.
 */
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST 65536
#define MESSAGE_MAX (4 << 20)
#define WINDOW 64
#define CROSSINGS 4000
#define NEAR_SECONDS 0.12e-6 /* for a cache line to cross */

static char sent[MESSAGE_MAX], received[MESSAGE_MAX];

static void require(int condition)
{
	if (condition)
		return;
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	exit(EXIT_FAILURE);
}

static double all_to_all(int rank, int ranks)
{
	static const int sizes[] = {8, 1024, 8000, LONGEST};
	char *out = malloc((size_t)ranks * LONGEST), *in = malloc((size_t)ranks * LONGEST);

	require(out && in);
	memset(out, rank, (size_t)ranks * LONGEST);
	memset(in, -1, (size_t)ranks * LONGEST);
	MPI_Barrier(MPI_COMM_WORLD);
	const double start = MPI_Wtime();

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		MPI_Alltoall(out, sizes[i], MPI_BYTE, in, sizes[i], MPI_BYTE, MPI_COMM_WORLD);
		for (size_t from = 0; from < (size_t)ranks; from++)
			require(in[(from + 1) * sizes[i] - 1] == (char)from);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	free(out);
	free(in);
	return MPI_Wtime() - start;
}

static void send_window(int rank, int size)
{
	MPI_Request requests[WINDOW];

	for (int i = 0; i < WINDOW; i++)
		if (rank)
			MPI_Irecv(received, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Isend(sent, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	if (rank)
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
	else
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ping_pong(int rank, int size)
{
	if (!rank)
		MPI_Send(sent, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(received, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(sent, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* The seconds of one step, from the first run that lasts long enough. The runs double in length. */
static double time_step(void (*step)(int rank, int size), int rank, int size, double least)
{
	for (long steps = 1;; steps *= 2) {
		memset(received, 0, (size_t)size);
		MPI_Barrier(MPI_COMM_WORLD);
		double taken = -MPI_Wtime();

		for (long i = 0; i < steps; i++)
			step(rank, size);
		taken += MPI_Wtime();
		require(!rank || received[size - 1] == 1);
		MPI_Bcast(&taken, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
		if (taken > least && steps > 1)
			return taken / (double)steps;
	}
}

static double bandwidth(int rank, int size, double least)
{
	return 1e-6 * WINDOW * size / time_step(send_window, rank, size, least);
}

/* The host of a virtual machine may move two cores apart at any time, which changes every figure.
 */
static const char *distance(atomic_long *line, int rank)
{
	static long turn;
	double taken;

	MPI_Barrier(MPI_COMM_WORLD);
	taken = -MPI_Wtime();
	for (int i = 0; i < CROSSINGS; i++, turn++) {
		if (turn % 2 != rank)
			continue;
		while (atomic_load(line) != turn)
			continue;
		atomic_store_explicit(line, turn + 1, memory_order_release);
	}
	taken += MPI_Wtime();
	return taken < CROSSINGS * NEAR_SECONDS ? "near" : "far";
}

/* A figure is left out if the distance has changed meanwhile. */
static void print_sizes(int rank)
{
	static const int sizes[] = {8,	   200,	  512,	  2048,	  4096,	   10000,      16384,
				    32768, 65536, 131072, 262144, 1 << 20, MESSAGE_MAX};
	atomic_long *line;
	MPI_Win window;

	MPI_Win_allocate_shared(sizeof(*line), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &line, &window);
	MPI_Win_shared_query(window, 0, &(MPI_Aint){0}, &(int){0}, &line);
	if (!rank)
		atomic_init(line, 0);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		const char *before = distance(line, rank);
		const double latency = 0.5e6 * time_step(ping_pong, rank, sizes[i], 0.005);
		const double rate = bandwidth(rank, sizes[i], 0.005);

		if (!strcmp(distance(line, rank), before) && !rank)
			printf("size %s %d %.3f %.1f\n", before, sizes[i], latency, rate);
	}
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(argc == 2);
	memset(sent, 1, sizeof(sent));
	if (!strcmp(argv[1], "sizes")) {
		print_sizes(rank);
	} else {
		const double figure = strcmp(argv[1], "bandwidth") ? all_to_all(rank, ranks)
								   : bandwidth(rank, 1 << 20, 0.3);

		if (!rank)
			printf("figure %.2f\n", figure);
	}
	MPI_Finalize();
	return 0;
}
