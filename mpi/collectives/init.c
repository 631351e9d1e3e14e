/* Starts the library after MPI_Init, and stops it within MPI_Finalize. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/parse.h"
#include "mpi/collectives/communicator.h"
#include "mpi/collectives/datatype.h"
#include "mpi/collectives/operation.h"

static void report(void)
{
	const char *setting = getenv("FI_ONLOAD_REPORT");
	bool wanted = false;

	if (setting && ol_parse_bool(setting, &wanted) && wanted)
		dprintf(STDERR_FILENO,
			"onload: rank=%d pid=%d mpi_collectives_run=%" PRIu64 " passed_on=%" PRIu64
			"\n",
			library.rank, getpid(), (uint64_t)library.ran, (uint64_t)library.passed_on);
}

/*
 * MPI_Finalize deletes the attributes of MPI_COMM_SELF first, and the oldest of those last. So the
 * callbacks of other libraries can still use collectives.
 */
static int stop(handle self, int key, void *value, void *state)
{
	operations_close();
	library.active = false;
	communicators_close();
	endpoint_close();
	report();
	return 0;
}

static int copy_nothing(handle self, int key, void *state, void *value, void **copy, int *copied)
{
	*copied = 0;
	return 0;
}

static int start(int error)
{
	int ranks = 0;
	int level = 0;
	int key;

	if (error || library.active || mpi.Comm_size(mpi.world, &ranks) || ranks == 1)
		return error;
	mpi.Comm_rank(mpi.world, &library.rank);
	mpi.Query_thread(&level);
	library.threads = level == ABI_THREAD_MULTIPLE;
	endpoint_open(ranks);
	datatypes_open();
	operations_open();
	communicators_open(ranks);
	if (mpi.Comm_create_keyval(copy_nothing, stop, &key, NULL) ||
	    mpi.Comm_set_attr(mpi.self, key, NULL))
		give_up("--collectives cannot keep an attribute");
	library.active = true;
	return 0;
}

WRAPPER(Init, (int *count, char ***arguments))
{
	static void *_Atomic own;

	return start(CALL_OWN(Init, (count, arguments)));
}

WRAPPER(Init_thread, (int *count, char ***arguments, int wanted, int *given))
{
	static void *_Atomic own;

	return start(CALL_OWN(Init_thread, (count, arguments, wanted, given)));
}
