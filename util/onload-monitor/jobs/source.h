/* Reads one published file into a rank. The file is a user's: nothing in it is trusted. */
#ifndef ONLOAD_MONITOR_SOURCE_H
#define ONLOAD_MONITOR_SOURCE_H

#include "util/onload-monitor/jobs/files.h"
#include "util/onload-monitor/jobs/ledger.h"

/* How much of a slot has been entered in the ledger. */
struct slot {
	uint64_t serial;
	struct ol_stats_totals entered;
};

struct source {
	struct published file; /* without a descriptor, if only an earlier monitor has had it */
	bool is_profile;
	struct rank *rank; /* NULL once the writer has ended */
	uint64_t started_at;
	uint64_t read_at; /* 0: never */
	struct counters entered;
	struct rails entered_rails;
	struct slot *slots;
	uint32_t slot_count;
	struct source *next; /* of the same rank */
	UT_hash_handle hh;
};

/* What one sample of one file may do. */
struct reading {
	uint64_t now;
	double per_second; /* turns growth into a rate; may be UNKNOWN */
	bool running;
	size_t records_left; /* each new slot and flow takes one */
};

void source_read(struct source *source, struct reading *reading);

#endif
