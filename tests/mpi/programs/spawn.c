/* Spawns two children, and each sends back a long message that it was given. */
#include <mpi.h>
#include <stdio.h>

#define CHILDREN 2
#define COUNT 100000

int main(int argc, char **argv)
{
	static int numbers[COUNT];
	MPI_Comm other;
	int answered = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&other);
	if (other != MPI_COMM_NULL) {
		MPI_Recv(numbers, COUNT, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
		numbers[COUNT - 1]++;
		MPI_Send(numbers, COUNT, MPI_INT, 0, 0, other);
	} else {
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_SELF,
			       &other, MPI_ERRCODES_IGNORE);
		for (int child = 0; child < CHILDREN; child++) {
			MPI_Status status;

			MPI_Send(numbers, COUNT, MPI_INT, child, 0, other);
			MPI_Recv(numbers, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, other, &status);
			answered += status.MPI_SOURCE == child && numbers[COUNT - 1] == child + 1;
		}
		printf("%d children answered\n", answered);
	}
	MPI_Comm_disconnect(&other);
	MPI_Finalize();
	return 0;
}
