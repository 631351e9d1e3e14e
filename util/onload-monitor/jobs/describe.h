/* The ledger as JSON; docs/monitoring.md lists the fields. Each returns a new reference. */
#ifndef ONLOAD_MONITOR_DESCRIBE_H
#define ONLOAD_MONITOR_DESCRIBE_H

#include "util/onload-monitor/jobs/ledger.h"
#include "util/onload-monitor/json.h"

enum detail {
	BRIEF, /* totals and state */
	FULL,  /* also links, classes, sizes and MPI functions; for a rank, its peers */
};

json_t *describe_job(const struct ledger *ledger, const struct job *job, enum detail detail);
json_t *describe_rank(const struct ledger *ledger, const struct rank *rank, enum detail detail);
json_t *describe_ranks(const struct ledger *ledger, const struct job *job, enum detail detail);

/* Just key, id, user and name. */
json_t *name_job(const struct job *job);

#endif
