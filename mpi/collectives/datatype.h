/* What the library needs to know of MPI's datatypes and operations. */
#ifndef ONLOAD_COLLECTIVES_DATATYPE_H
#define ONLOAD_COLLECTIVES_DATATYPE_H

#include <rdma/fi_domain.h>

#include "mpi/collectives/library.h"

struct shape {
	int64_t size;
	int64_t extent;
	bool is_plain; /* its elements lie in order from the buffer's start, with no gaps */
};

void datatypes_open(void);

/* False if it is no datatype. */
bool shape_of(handle type, struct shape *shape);

/* False unless the provider has that reduction, and MPI defines it for that type. */
bool find_reduction(handle type, handle op, enum fi_datatype *datatype, enum fi_op *operation);

#endif
