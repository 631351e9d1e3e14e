/* Compares MPIs: each contestant is a launcher's command, which starts mpi/bench. */
#ifndef BENCH_MPIS_H
#define BENCH_MPIS_H

#include "results.h"

/*
 * Runs all rounds, and returns the number of points. Rounds between near cores and between far ones
 * give separate points.
 */
size_t mpi_run_rounds(const struct options *options, struct point **points);

#endif
