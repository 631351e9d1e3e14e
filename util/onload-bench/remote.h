/*
 * Two hosts. The first coordinates and runs rank 0; for each trial it connects to the second, which
 * runs rank 1. Only numbers cross: the second host takes the contestants from its own command line.
 */
#ifndef BENCH_REMOTE_H
#define BENCH_REMOTE_H

#include "trial.h"

/* Returns the socket of rank 1, or ends the program. */
int remote_start(const struct options *options, const struct trial *trial);

/* Tells the second host that the run is over. */
void remote_finish(const struct options *options);

/* The second host's whole run. */
void remote_serve(const struct options *options);

#endif
