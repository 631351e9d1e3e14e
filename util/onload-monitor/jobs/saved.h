/*
 * Jobs and ranks as JSON that can be read back. Counters are saved by name, so the documents
 * outlive changes to the structures.
 */
#ifndef ONLOAD_MONITOR_SAVED_H
#define ONLOAD_MONITOR_SAVED_H

#include "util/onload-monitor/jobs/ledger.h"
#include "util/onload-monitor/json.h"

/* Without its ranks, and as if it ended now. */
json_t *save_job(const struct job *job);

/* Also reads a job's view, which has the same fields but no owner. */
struct job *load_job(struct ledger *ledger, const json_t *saved);

/*
 * With how much of each of its files has been counted, so that nothing is counted twice. Its peers
 * are left out unless the caller `has_room`, and if they are very many.
 */
json_t *save_rank(const struct rank *rank, bool has_room);

/* Only the key, which a rank's view has too. */
struct rank_key load_rank_key(const json_t *saved);

struct rank *load_rank(struct job *job, const json_t *saved);

/* The job must then go to sampler_resume, which owns what this allocates. */
void load_sources(struct rank *rank, const json_t *saved);

#endif
