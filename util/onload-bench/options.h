/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <sched.h>

#include "contestant.h"
#include "measure.h"

#define CONTESTANTS_MAX 16
#define VALUES_MAX 64
#define ROUNDS_MAX 101
#define BYTES_MAX (1024 * OL_MIB)
#define ENTRIES_MAX 1000000
#define WINDOW_MAX 1024

struct values {
	size_t at[VALUES_MAX];
	size_t count;
};

struct options {
	struct contestant contestants[CONTESTANTS_MAX];
	size_t contestant_count;
	bool chosen[MEASURES_MAX]; /* by index in the table of measures */
	struct values sizes;
	struct values entries;
	int cpus[CPU_SETSIZE];
	size_t cpu_count;
	uint64_t rounds;
	uint64_t duration;   /* of one timed run */
	uint64_t iterations; /* if not 0, takes the place of the duration */
	uint64_t window;
	uint64_t timeout;
	bool mpi;
	bool json;
	bool progress;
	const char *plot_folder;
	const char *listen;
	const char *connect;
};

/* Ends the program after --help, --list or a mistake. */
void options_parse(struct options *options, int argc, char **argv);

/* The sizes or numbers of entries at which to take a measure. */
struct values options_values(const struct options *options, const struct measure *measure);

/* Of all chosen measures. */
size_t options_point_count(const struct options *options);

#endif
