/* Rank 0 revokes a communicator, which must end the others' receives. For Open MPI 5 alone. */
#include <mpi.h>
#include <stdio.h>

/* mpi-ext.h has it, but only where Open MPI has it too. */
int MPIX_Comm_revoke(MPI_Comm communicator);

int main(int argc, char **argv)
{
	MPI_Comm copy;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_dup(MPI_COMM_WORLD, &copy);
	MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
	MPI_Comm_rank(copy, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		MPIX_Comm_revoke(copy);
	else if (MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, copy, MPI_STATUS_IGNORE) != MPI_SUCCESS)
		puts("revoked");
	return MPI_Finalize();
}
