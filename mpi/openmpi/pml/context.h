/*
 * The number by which each rank knows a communicator. It is the same at all, except in the
 * communicators of Open MPI 5's sessions.
 */
#ifndef ONLOAD_PML_CONTEXT_H
#define ONLOAD_PML_CONTEXT_H

#include "mpi/openmpi/pml/request.h"

/* Call it once the communicator's peers can be found. */
void pml_contexts_exchange(ompi_communicator_t *communicator);

/* For a session's communicator. Waits until that rank has told its number. */
uint32_t pml_context_await(ompi_communicator_t *communicator, int rank);

OL_INLINE uint32_t pml_own_context(ompi_communicator_t *communicator)
{
#if OMPI_MAJOR_VERSION == 4
	return ompi_comm_get_cid(communicator);
#else
	return ompi_comm_get_local_cid(communicator);
#endif
}

OL_INLINE uint32_t pml_context_at(ompi_communicator_t *communicator, int rank)
{
#if OMPI_MAJOR_VERSION > 4
	if (ol_unlikely(!OMPI_COMM_IS_GLOBAL_INDEX(communicator)))
		return pml_context_await(communicator, rank);
#endif
	return pml_own_context(communicator);
}

#endif
