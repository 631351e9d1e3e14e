/* What MPI 4 added, and Open MPI 5 builds on its pml: partitioned transfers and sessions. */
#include <mpi.h>
#include <stdio.h>

#if OMPI_MAJOR_VERSION >= 5
#define PARTS 8
#define COUNT 30000 /* in each part */
#define ROUNDS 3

/* Rank 0 readies its parts from the last to the first. Returns the wrong elements. */
static int partitioned(int rank)
{
	static int numbers[PARTS * COUNT];
	MPI_Request request;
	int wrong = 0;

	if (rank)
		MPI_Precv_init(numbers, PARTS, COUNT, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_INFO_NULL,
			       &request);
	else
		MPI_Psend_init(numbers, PARTS, COUNT, MPI_INT, 1, 7, MPI_COMM_WORLD, MPI_INFO_NULL,
			       &request);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Start(&request);
		for (int part = PARTS - 1; !rank && part >= 0; part--) {
			for (int i = part * COUNT; i < (part + 1) * COUNT; i++)
				numbers[i] = i + round;
			MPI_Pready(part, request);
		}
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		for (int i = 0; i < PARTS * COUNT; i++)
			wrong += numbers[i] != i + round;
	}
	MPI_Request_free(&request);
	return wrong;
}

/* Rank 0 has one more communicator, so that the two ranks number the session's differently. */
static int in_a_session(int rank)
{
	MPI_Session session;
	MPI_Group group;
	MPI_Comm spare = MPI_COMM_NULL;
	MPI_Comm world;
	MPI_Comm copy;
	int other = -1;

	if (!rank)
		MPI_Comm_dup(MPI_COMM_SELF, &spare);
	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &world);
	MPI_Comm_dup(world, &copy);
	MPI_Sendrecv(&rank, 1, MPI_INT, !rank, 0, &other, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy,
		     MPI_STATUS_IGNORE);
	MPI_Comm_free(&copy);
	MPI_Comm_free(&world);
	MPI_Group_free(&group);
	MPI_Session_finalize(&session);
	if (!rank)
		MPI_Comm_free(&spare);
	return other != !rank;
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	int wrong = partitioned(rank);

	wrong += in_a_session(rank);
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (!rank)
		printf("%d wrong\n", wrong);
	MPI_Finalize();
	return wrong != 0;
}
#endif
