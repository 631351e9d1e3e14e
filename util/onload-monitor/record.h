/* Writes what the monitor knows now to its history. These need the lock. */
#ifndef ONLOAD_MONITOR_RECORD_H
#define ONLOAD_MONITOR_RECORD_H

#include "util/onload-monitor/monitor.h"

/* The rates of jobs, ranks and nodes, and the whole view of each job that has just ended. */
void record_jobs(struct monitor *monitor);

void record_ports(struct monitor *monitor, const struct fabric *fabric);

#endif
