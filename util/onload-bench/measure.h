/* The table of measures. Each family is one file in measures/. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "control.h"

#define MEASURES_MAX 64
#define ONE_RANK_PER_CPU 0

struct rank;

enum parameter {
	PARAMETER_NONE,
	PARAMETER_BYTES,
	PARAMETER_ENTRIES,
};

enum better {
	LOWER,
	HIGHER,
};

enum placement {
	PLACE_APART,	   /* rank 0 on the first CPU, the rest on the second */
	PLACE_WITH_ONLOAD, /* likewise, and the second CPU is the onload core */
	PLACE_CROWDED,	   /* all on the first CPU, and the second is the onload core */
	PLACE_EVERYWHERE,  /* each on a CPU of its own, and no onload core */
};

struct figure {
	const char *name;
	const char *unit;
	enum better better;
};

struct measure {
	const char *name;
	const char *summary;
	void (*run)(struct rank *rank); /* on every rank; rank 0 leaves the figures */
	int variant;			/* for a function that serves several measures */
	unsigned ranks;
	enum placement placement;
	enum parameter parameter;
	const char *defaults;
	bool bare; /* of the machine, with no provider */
	struct figure figures[FIGURES_MAX];
};

/* Each ends with an entry that has no name. */
extern const struct measure message_measures[], onesided_measures[], matching_measures[],
	overlap_measures[], idle_measures[], scale_measures[], thread_measures[],
	counted_measures[], light_measures[];

/* From now on the measures are those of mpi/bench. */
void measures_switch_to_mpi(void);

/* NULL past the last. */
const struct measure *measure_at(size_t index);
const char *measure_family(size_t index);

size_t measure_figure_count(const struct measure *measure);

#endif
