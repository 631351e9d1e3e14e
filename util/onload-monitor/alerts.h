/* Compares what the monitor knows with its thresholds. */
#ifndef ONLOAD_MONITOR_ALERTS_H
#define ONLOAD_MONITOR_ALERTS_H

#include "util/onload-monitor/monitor.h"

/* At the start: takes over the alerts that were active when the last monitor stopped. */
void alerts_restore(struct monitor *monitor);

/* Replaces monitor->alerts, and moves those that have cleared to the history. Needs the lock. */
void alerts_update(struct monitor *monitor);

#endif
