/* Works out what a rank waits for, from the provider's operations and the profiler's call. */
#ifndef ONLOAD_MONITOR_WAITS_H
#define ONLOAD_MONITOR_WAITS_H

#include "util/onload-monitor/jobs/ledger.h"

/* Enters an operation in a rank's list, which keeps the most telling. */
void waits_add(struct levels *levels, const struct ol_stats_waiting *waiting);

/* Sets the `wait` of each rank, once all the job's files have been read. */
void waits_explain(const struct ledger *ledger, struct job *job);

/* True for an untagged receive from anybody, which an MPI keeps posted all its life. */
bool is_standing_receive(const struct ol_stats_waiting *waiting);

/* -1 if the operation has no tag of the application's, or takes any. */
int64_t mpi_tag(const struct ol_stats_waiting *waiting);

/* Such as "a tagged receive from rank 3 with tag 99". Returns `text`. */
const char *waiting_text(const struct ol_stats_waiting *waiting, char text[WAITING_TEXT_MAX]);

#endif
