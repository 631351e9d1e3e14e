/*
 * Open MPI overruns its stack when a fragment for a datatype with gaps ends inside a long double
 * complex. With its own btls an array of those is cut between elements, but btl/ofi's first
 * fragment has 4 KiB less a header. So that is rounded down.
 */
#ifndef ONLOAD_MPI_OPENMPI_FRAGMENTS_H
#define ONLOAD_MPI_OPENMPI_FRAGMENTS_H

/* Once the btls have started. */
void align_fragments(void);

#endif
