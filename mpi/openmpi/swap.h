/* Mends MPI_Compare_and_swap in Open MPI 4's two components for windows. */
#ifndef ONLOAD_MPI_OPENMPI_SWAP_H
#define ONLOAD_MPI_OPENMPI_SWAP_H

#include "mpi/openmpi/mca.h"

/* swap_self.c. Call it once, before any window. */
void swap_locally_on_own_window(void);

/* swap_reply.c. Call it before each window of osc/pt2pt. */
void buffer_swap_replies(const struct osc_component *pt2pt);

/* Before the component is unloaded. */
void stop_buffering_swap_replies(void);

#endif
