/* Writes what the monitor knows to its history. These need the lock. */
#ifndef ONLOAD_MONITOR_RECORD_H
#define ONLOAD_MONITOR_RECORD_H

#include "util/onload-monitor/monitor.h"

/*
 * The rates of jobs, ranks and nodes at the sample that began at `time`, a checkpoint, and the
 * whole view of each job that has just ended. The `last` checkpoint is complete.
 */
void record_jobs(struct monitor *monitor, double time, bool last);

/* The rates of its ports, and what must be remembered of it after a restart. */
void record_fabric(struct monitor *monitor, const struct fabric *fabric);

/* What an earlier monitor remembered, or NULL. */
struct fabric *recall_fabric(struct monitor *monitor, enum fabric_kind kind);

#endif
