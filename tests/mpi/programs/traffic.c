/*
 * A benchmark: traffic all-to-all | bandwidth
 * The first prints the seconds for first contact and an all-to-all of each of four sizes. The
 * second prints the MB/s of 1 MiB messages from rank 0 to rank 1.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST 65536
#define MESSAGE_MAX (1 << 20)
#define WINDOW 64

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

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(argc == 2);
	memset(sent, 1, sizeof(sent));
	const double figure = strcmp(argv[1], "bandwidth") ? all_to_all(rank, ranks)
							   : bandwidth(rank, MESSAGE_MAX, 0.3);

	if (!rank)
		printf("figure %.2f\n", figure);
	MPI_Finalize();
	return 0;
}
