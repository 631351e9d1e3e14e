/* Unpacks a message into a datatype with gaps, piece by piece and in order. */
#ifndef ONLOAD_PML_UNPACK_H
#define ONLOAD_PML_UNPACK_H

#include <rdma/fi_ext_onload.h>

#include "mpi/openmpi/pml/request.h"

/* For a request with a `datatype`. The sink may be called on the provider's engine. */
struct fi_onload_sink *pml_unpacker_open(const struct pml_request *request);
void pml_unpacker_close(struct fi_onload_sink *sink);

#endif
