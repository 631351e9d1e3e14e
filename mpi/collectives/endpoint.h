/* The library's own libfabric endpoint. A rank's address is its number in MPI_COMM_WORLD. */
#ifndef ONLOAD_COLLECTIVES_ENDPOINT_H
#define ONLOAD_COLLECTIVES_ENDPOINT_H

#include <rdma/fi_collective.h>

#include "mpi/collectives/library.h"

extern struct endpoint {
	struct fid_ep *ep;
	struct fid_cq *cq;
	__typeof__(fi_strerror) *strerror;
} endpoint;

/* All ranks call it. These end the job if they fail. */
void endpoint_open(int ranks);
void endpoint_close(void);

/* It involves no other rank. One thread at a time may call it. */
struct fid_mc *endpoint_join(const int *addresses, int count, uint64_t key);

#endif
