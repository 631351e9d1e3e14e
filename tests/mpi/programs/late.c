/* A library that finalizes MPI from its destructor, as a Python module or a C++ global may. */
#include <mpi.h>
#include <stdio.h>

__attribute__((constructor)) static void begin(void)
{
	MPI_Init(NULL, NULL);
}

__attribute__((destructor)) static void end(void)
{
	int sum;

	MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Finalize();
	printf("finalized with %d ranks\n", sum);
}
