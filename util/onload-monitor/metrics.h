/* Prometheus's text format. No series is per rank, so their number grows with nodes alone. */
#ifndef ONLOAD_MONITOR_METRICS_H
#define ONLOAD_MONITOR_METRICS_H

#include <stdio.h>

#include "util/onload-monitor/monitor.h"
#include "util/onload-monitor/viewer.h"

/* Needs the lock. */
void metrics_write(FILE *out, const struct monitor *monitor, const struct viewer *viewer);

/* Writes text in double quotes, as a label's value and a string of PromQL both are. */
void metrics_quote(FILE *out, const char *text);

/* The counters and levels of a job on a node that are single numbers. */
struct job_metric {
	const char *name;
	const char *help;
	bool is_level;
	size_t offset; /* of a uint64_t in struct counters or struct levels */
};

/* Ends with a NULL name. */
extern const struct job_metric job_metrics[];

uint64_t *job_metric_in(struct rank *rank, const struct job_metric *metric);

#endif
