#ifndef ONLOAD_MPI_OPENMPI_MRECV_H
#define ONLOAD_MPI_OPENMPI_MRECV_H

/* For Open MPI 5 under pml/cm, once the pml is chosen. */
void mend_matched_receives(void);

#endif
