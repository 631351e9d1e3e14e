/* Keeps a ledger up to date from this machine's processes, within a budget for each user. */
#ifndef ONLOAD_MONITOR_SAMPLER_H
#define ONLOAD_MONITOR_SAMPLER_H

#include "util/onload-monitor/jobs/files.h"
#include "util/onload-monitor/jobs/ledger.h"

struct sampler {
	struct ledger ledger;
	double started; /* wall clock */
	struct source *sources;
	struct account *accounts;
	uint64_t refused; /* times that a file was malformed, of another version or past a limit */

	/* Optional: may put an earlier part of a job into the ledger, before a process joins it. */
	void (*recall)(void *context, const char *key, uid_t owner);
	void *context;
};

/* Raises the limit on descriptors, since each file takes one. */
void sampler_init(struct sampler *sampler);
void sampler_close(struct sampler *sampler);

/* A published_handler whose context is the sampler. A file that it already has is ignored. */
void sampler_adopt(void *context, const struct published *file);

/*
 * Takes over a job that was loaded into the ledger, or removes it if its user has no room. Those of
 * its files that are not adopted again before the next sample have ended unseen.
 */
void sampler_resume(struct sampler *sampler, struct job *job);

void sampler_sample(struct sampler *sampler);

/*
 * Drops the jobs that ended more than `seconds` ago or before the sampler started, and the oldest
 * of a user who needs room.
 */
void sampler_expire(struct sampler *sampler, double seconds);

#endif
