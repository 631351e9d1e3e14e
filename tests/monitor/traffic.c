/*
 * An MPI job of known volume: traffic MESSAGES BYTES ENDING. Rank r sends MESSAGES messages of
 * (r + 1) * BYTES to the next rank. What follows is one of:
 *   exit     nothing
 *   hold     it sleeps until it is killed
 *   beat     it makes a barrier every 20 ms until it is killed
 *   hang     rank 1 waits for tag 99 from rank 0, which sends tag 98
 *   stuck    rank 2 sleeps, 3 and 4 wait for it in a probe and a receive, the rest in a barrier
 *   profile  known calls of each kind
 * A rank prints "ready" when only its sleeping or hanging remains.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void call_each_kind(int rank, int size)
{
	static double values[1000];
	int *each = calloc((size_t)size, sizeof(int));
	double *exposed;
	MPI_Win window;

	MPI_Allreduce(MPI_IN_PLACE, values, 1000, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	/* The types that these calls ignore must not be asked about. */
	MPI_Allgather(MPI_IN_PLACE, 7, MPI_DATATYPE_NULL, each, 1, MPI_INT, MPI_COMM_WORLD);
	MPI_Gather(rank ? &rank : MPI_IN_PLACE, 1, rank ? MPI_INT : MPI_DATATYPE_NULL, each, 1,
		   MPI_INT, 0, MPI_COMM_WORLD);
	MPI_Send(values, 5, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
	MPI_Win_allocate(sizeof(values), sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed,
			 &window);
	MPI_Win_fence(0, window);
	MPI_Put(values, 100, MPI_DOUBLE, (rank + 1) % size, 0, 100, MPI_DOUBLE, window);
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);
	free(each);
}

/* Nothing has been sent, so no rank has heard from another. Rank 2 is the one at fault. */
static void get_stuck(int rank)
{
	MPI_Request request;
	int values[2] = {0};

	switch (rank) {
	case 2:
		break;
	case 3:
		MPI_Probe(2, 33, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		break;
	case 4:
		MPI_Irecv(values, 1, MPI_INT, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &request);
		MPI_Recv(values + 1, 1, MPI_INT, 2, 44, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		break;
	default:
		MPI_Barrier(MPI_COMM_WORLD);
	}
	pause();
}

int main(int argc, char **argv)
{
	int rank;
	int size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	const int messages = (int)strtol(argv[1], NULL, 10);
	const int bytes = (int)strtol(argv[2], NULL, 10);
	const char *ending = argv[3];
	char *out = calloc((size_t)size, (size_t)bytes);
	char *in = calloc((size_t)size, (size_t)bytes);

	for (int i = 0; i < messages; i++)
		MPI_Sendrecv(out, (rank + 1) * bytes, MPI_BYTE, (rank + 1) % size, 1, in,
			     size * bytes, MPI_BYTE, (rank + size - 1) % size, 1, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
	if (!strcmp(ending, "profile"))
		call_each_kind(rank, size);
	if (!strcmp(ending, "hang") && rank == 0)
		MPI_Send(out, 0, MPI_BYTE, 1, 98, MPI_COMM_WORLD);
	fputs("ready\n", stdout);
	fflush(stdout);
	if (!strcmp(ending, "hang") && rank == 1)
		MPI_Recv(in, 1, MPI_BYTE, 0, 99, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (!strcmp(ending, "stuck"))
		get_stuck(rank);
	while (!strcmp(ending, "beat") && !usleep(20000))
		MPI_Barrier(MPI_COMM_WORLD);
	while (!strcmp(ending, "hang") || !strcmp(ending, "hold"))
		pause();
	free(out);
	free(in);
	return MPI_Finalize();
}
