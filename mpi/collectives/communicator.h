/*
 * The communicators whose collectives the provider runs: MPI_COMM_WORLD, and the intracommunicators
 * that are made from those. Each has a record in an attribute, at all its ranks or at none.
 */
#ifndef ONLOAD_COLLECTIVES_COMMUNICATOR_H
#define ONLOAD_COLLECTIVES_COMMUNICATOR_H

#include "base/list.h"
#include "mpi/collectives/endpoint.h"

/* Duplicates share it. */
struct members {
	atomic_int holds;
	int count;
	int rank;
	int addresses[];
};

struct communicator {
	struct members *members;
	uint64_t key; /* the same at all its ranks, and no other's */
	uint64_t duplicates;
	struct fid_mc *_Atomic group; /* it is joined at first use */
	struct ol_list node;	      /* among those that are joined */
};

void communicators_open(int ranks);
void communicators_close(void);

/* NULL if its collectives are the MPI's. */
struct communicator *communicator_of(handle communicator);

fi_addr_t communicator_group(struct communicator *communicator);

#endif
