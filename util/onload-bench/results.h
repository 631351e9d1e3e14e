/* What the trials gave, and the statistics of it. */
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H

#include "options.h"

/* One contestant at one point. After its first failure it is left out of the later rounds. */
struct entry {
	const char *label;
	enum status status;
	char text[TEXT_MAX]; /* the provider's full name, or what went wrong */
	size_t rounds;
	double samples[FIGURES_MAX][ROUNDS_MAX];
	double crossings[ROUNDS_MAX]; /* of a cache line, in nanoseconds, if the point has a
					 distance */
};

/* One measure at one size. */
struct point {
	const struct measure *measure;
	size_t value;
	const char *distance; /* between the two ranks' cores; may be NULL */
	struct entry entries[CONTESTANTS_MAX];
	size_t entry_count;
};

struct summary {
	double median;
	double low;
	double high;
	double spread; /* (high - low) / median, in percent */
};

struct comparison {
	const struct entry *best_other; /* NULL if there is no ratio */
	double ratio;
};

const char *status_name(enum status status);

void entry_add(struct entry *entry, const struct note *result);

/* For an entry whose status is STATUS_OK. */
struct summary entry_summary(const struct entry *entry, size_t figure);

/* The first contestant's median over that of the best other. */
struct comparison point_compare(const struct point *point, size_t figure);

struct short_text {
	char text[32];
};

/* Such as "64 KiB" or "1000"; empty if the measure has no parameter. */
struct short_text point_value_text(const struct point *point);

/* Three significant digits, or all the whole ones. */
struct short_text figure_text(double figure);

#endif
