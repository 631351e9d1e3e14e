/* Small things that the coordinator and the ranks both use. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <err.h>

#include "base/clock.h"
#include "base/compiler.h"

#define EXIT_USAGE 2

/* Zeroed memory, or the end of the program. */
void *allocate(size_t count, size_t size);
char *copy_text(const char *text);

/* Sorts the values, of which there is at least one. */
double median(double *values, size_t count);

void sleep_for(uint64_t duration);

/* A chain of dependent multiplications: the same work every time, on no memory. */
void compute(uint64_t steps);

/* How many steps of compute() last that long on this CPU. */
uint64_t steps_lasting(uint64_t duration);

#endif
