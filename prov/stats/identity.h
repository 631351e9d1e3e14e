/* Needs only the C library, since the MPI profiler is built from it too. */
#ifndef OL_STATS_IDENTITY_H
#define OL_STATS_IDENTITY_H

#include "stats/layout.h"

/* Reads the variables of Slurm, PBS, PMIx, Open MPI and Hydra. Without any, a process is a job. */
void ol_identity_read(struct ol_identity *identity);

#endif
