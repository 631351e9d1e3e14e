/*
 * Keeps jobs in the history as they run, so that a job is one job across its steps and the
 * monitor's restarts, and a past job still has its ranks. These need the lock.
 */
#ifndef ONLOAD_MONITOR_CHECKPOINT_H
#define ONLOAD_MONITOR_CHECKPOINT_H

#include "util/onload-monitor/monitor.h"

/* At the start: loads the jobs that were running, and lets the sampler recall earlier steps. */
void checkpoint_restore(struct monitor *monitor);

/* These two write, in the caller's transaction. Unless `all`, ranks take turns if time is short. */
void checkpoint_running(struct monitor *monitor, bool all);
void checkpoint_ended(struct monitor *monitor, struct job *job);

/* The full view of a past job's rank, from their brief views. NULL if it is no longer kept. */
json_t *checkpoint_view_rank(struct monitor *monitor, const json_t *job_view,
			     const json_t *rank_view);

#endif
