/*
 * A benchmark that prints one figure: traffic all-to-all | bandwidth
 * The first is the seconds for first contact and an all-to-all of each of four sizes. The second is
 * the MB/s of 1 MiB messages from rank 0 to rank 1.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST 65536
#define MESSAGE_BYTES (1 << 20)
#define WINDOW 16
#define WINDOWS 100

static void require(int condition)
{
	if (!condition)
		MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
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

static double bandwidth(int rank)
{
	static char buffer[MESSAGE_BYTES];
	MPI_Request requests[WINDOW];
	double start = 0;

	memset(buffer, !rank, sizeof(buffer));
	for (int window = -WINDOWS / 10; window < WINDOWS; window++) {
		if (!window)
			start = MPI_Wtime();
		for (int i = 0; i < WINDOW; i++)
			if (rank)
				MPI_Irecv(buffer, MESSAGE_BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
					  &requests[i]);
			else
				MPI_Isend(buffer, MESSAGE_BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
					  &requests[i]);
		MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
		MPI_Barrier(MPI_COMM_WORLD);
	}
	require(buffer[MESSAGE_BYTES - 1] == 1);
	return 1e-6 * WINDOWS * WINDOW * MESSAGE_BYTES / (MPI_Wtime() - start);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(argc == 2);
	const double figure =
		strcmp(argv[1], "bandwidth") ? all_to_all(rank, ranks) : bandwidth(rank);

	if (!rank)
		printf("figure %.2f\n", figure);
	MPI_Finalize();
	return 0;
}
