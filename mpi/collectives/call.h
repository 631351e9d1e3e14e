/*
 * Decides who runs a collective, and turns its arguments into an operation. The decision rests only
 * on what MPI requires to be the same at all ranks. Datatypes may differ, so one with gaps is
 * packed.
 */
#ifndef ONLOAD_COLLECTIVES_CALL_H
#define ONLOAD_COLLECTIVES_CALL_H

#include <rdma/fi_domain.h>

#include "mpi/collectives/library.h"

#define CALL_PASSED_ON (-1) /* no error code of MPI's */

/* A buffer as MPI describes it. Where it has a block for each rank, `count` is that of one. */
struct data {
	const void *buffer;
	int64_t count;
	handle type;
};

struct call {
	enum fi_collective_op kind;
	handle communicator;
	struct data sent;
	struct data received;
	handle op;
	int root;
};

/* `request` is NULL in a blocking call. Returns MPI's error code, or CALL_PASSED_ON. */
int call_run(struct call *call, void *request);

#endif
