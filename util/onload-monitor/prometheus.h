/* Reads back what Prometheus has scraped from every monitor. None of this needs the lock. */
#ifndef ONLOAD_MONITOR_PROMETHEUS_H
#define ONLOAD_MONITOR_PROMETHEUS_H

#include "util/onload-monitor/history/history.h"
#include "util/onload-monitor/json.h"
#include "util/onload-monitor/monitor.h"

/* Fills a zeroed cluster, or its `problem`. */
void prometheus_read(const char *url, struct cluster *cluster);

/* After a failure to read: nobody knows any longer whether the jobs still run. */
void prometheus_doubt(struct cluster *cluster);

/*
 * Like history_points, for a job's key or a host. Only the jobs of `only_user` count, unless that
 * is NULL. Returns NULL on failure, with `problem` filled.
 */
json_t *prometheus_points(const char *url, enum series series, const char *subject,
			  const char *only_user, double from, double to, char problem[PROBLEM_MAX]);

#endif
