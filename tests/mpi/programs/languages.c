/* Even ranks call from C what odd ones call from Fortran. */
#include <mpi.h>
#include <stdio.h>

void sum_in_fortran(int *total);

static void sum_in_c(int *total)
{
	MPI_Request request;
	MPI_Comm copy;

	MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &copy);
	MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, copy, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Comm_free(&copy);
}

int main(void)
{
	int rank;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	int total = rank + 1;

	(rank % 2 ? sum_in_fortran : sum_in_c)(&total);
	printf("total %d\n", total);
	return MPI_Finalize();
}
