/* A collective that the provider runs, from its start until the MPI is told of its end. */
#ifndef ONLOAD_COLLECTIVES_OPERATION_H
#define ONLOAD_COLLECTIVES_OPERATION_H

#include "mpi/collectives/endpoint.h"

struct operation {
	enum fi_collective_op kind;
	fi_addr_t group;
	fi_addr_t root;
	enum fi_datatype datatype;
	enum fi_op reduction;
	size_t count;
	const void *input;
	void *result;
	/* Packed copies, from malloc; may be NULL. */
	void *packed_input;
	void *packed_result;
	/* Where the packed result goes, unless `count` is 0. */
	struct {
		void *buffer;
		int count;
		int bytes;
		handle type;
	} unpack;

	/* The rest is operation.c's. */
	handle request; /* 0 in a blocking call */
	atomic_bool ended;
	int error; /* MPI's */
};

/* Nonblocking collectives that the MPI does not know to have ended. */
extern atomic_uint operations_pending;

void operations_open(void);
/* Waits for those that are pending. */
void operations_close(void);

/* Returns when it has ended, with MPI's error code. */
int operation_run(struct operation *operation);

/* Starts a copy of it, and writes a generalized request to `request`. */
void operation_start(const struct operation *operation, void *request);

/* Ends the collectives that the provider has completed. Only an application's thread may tell the
 * MPI. */
void operations_poll(void);

#endif
