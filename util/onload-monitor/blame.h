/* Names in an alert the jobs that its fault has touched. A job that is named stays named. */
#ifndef ONLOAD_MONITOR_BLAME_H
#define ONLOAD_MONITOR_BLAME_H

#include "util/onload-monitor/monitor.h"

/* `hosts` is an array of those that the job talks to through the fault, or NULL. */
void blame_job(json_t *alert, const struct job *job, json_t *hosts);

/* `alerts` has an entry for each port: an array of its alerts, or NULL. Needs the lock. */
void blame_crossing_jobs(const struct monitor *monitor, const struct fabric *fabric,
			 json_t *const *alerts);

#endif
