/* Uses the functions of MPI 4 if the process has them, as mpi4py does. Run it on two ranks. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

static void *find(const char *name)
{
	return dlsym(dlopen(NULL, RTLD_NOW), name);
}

static int broadcast_alone(void)
{
	int (*broadcast)(void *, int64_t, MPI_Datatype, int, MPI_Comm) = find("MPI_Bcast_c");
	int value = 7;

	return broadcast(&value, 1, MPI_INT, 0, MPI_COMM_SELF) || value != 7;
}

/* Of a null request, an inactive one and a barrier, only the last is ever reported. */
static int look_at_requests(void)
{
	int (*all)(int, const MPI_Request *, int *, MPI_Status *) =
		find("MPI_Request_get_status_all");
	int (*any)(int, const MPI_Request *, int *, int *, MPI_Status *) =
		find("MPI_Request_get_status_any");
	int (*some)(int, const MPI_Request *, int *, int *, MPI_Status *) =
		find("MPI_Request_get_status_some");
	MPI_Request requests[3] = {MPI_REQUEST_NULL};
	MPI_Status statuses[3];
	int indices[3];
	int flag = 0;
	int count;
	int wrong = 0;

	MPI_Recv_init(&count, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[1]);
	MPI_Ibarrier(MPI_COMM_WORLD, &requests[2]);
	while (!flag)
		any(3, requests, indices, &flag, statuses);
	wrong += indices[0] != 2;
	wrong += all(3, requests, &flag, statuses) || !flag || statuses[1].MPI_TAG != MPI_ANY_TAG;
	wrong += some(3, requests, &count, indices, statuses) || count != 1 || indices[0] != 2;
	MPI_Test(&requests[2], &flag, MPI_STATUS_IGNORE);
	wrong += any(3, requests, indices, &flag, statuses) || !flag || indices[0] != MPI_UNDEFINED;
	wrong += some(3, requests, &count, indices, statuses) || count != MPI_UNDEFINED;
	MPI_Request_free(&requests[1]);
	return wrong;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	const int wrong = broadcast_alone() + look_at_requests();

	printf("%d wrong\n", wrong);
	MPI_Finalize();
	return wrong;
}
