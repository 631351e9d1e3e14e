/* connect server|client FILE: two jobs find each other through a file, and swap a number. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments)
{
	char port[MPI_MAX_PORT_NAME] = "";
	MPI_Comm other;
	int theirs = -1;

	MPI_Init(&count, &arguments);
	const int serves = !strcmp(arguments[1], "server");
	FILE *file = fopen(arguments[2], serves ? "w" : "r");

	if (serves) {
		MPI_Open_port(MPI_INFO_NULL, port);
		fputs(port, file);
		fclose(file);
		MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
	} else {
		if (!fgets(port, sizeof(port), file))
			return 1;
		fclose(file);
		MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
	}
	MPI_Sendrecv(&serves, 1, MPI_INT, 0, 0, &theirs, 1, MPI_INT, 0, 0, other,
		     MPI_STATUS_IGNORE);
	MPI_Comm_disconnect(&other);
	MPI_Finalize();
	return serves + theirs != 1;
}
