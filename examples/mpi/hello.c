/* Two ranks pass a greeting and then a megabyte, and check what arrives. */
#include <mpi.h>
#include <stdio.h>

#define COUNT (1 << 18)

static int numbers[COUNT];

static void greet(void)
{
	const char greeting[] = "hello from rank 0";

	for (int i = 0; i < COUNT; i++)
		numbers[i] = i;
	MPI_Send(greeting, sizeof(greeting), MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	MPI_Send(numbers, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static int count_wrong_numbers(void)
{
	char greeting[32];
	int wrong = 0;

	MPI_Recv(greeting, sizeof(greeting), MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Recv(numbers, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < COUNT; i++)
		wrong += numbers[i] != i;
	printf("rank 1 received \"%s\" and %d numbers, %d of them wrong\n", greeting, COUNT, wrong);
	return wrong;
}

int main(int argc, char **argv)
{
	int wrong = 0;
	int ranks;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks != 2) {
		fprintf(stderr, "hello needs two ranks, not %d\n", ranks);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}
	if (rank == 0)
		greet();
	else
		wrong = count_wrong_numbers();
	MPI_Bcast(&wrong, 1, MPI_INT, 1, MPI_COMM_WORLD);
	MPI_Finalize();
	return wrong != 0;
}
