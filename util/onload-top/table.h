/* Turns the JSON of jobs into lines of text, for the screen and for --once. */
#ifndef ONLOAD_TOP_TABLE_H
#define ONLOAD_TOP_TABLE_H

#include "util/onload-monitor/jobs/ledger.h"
#include "util/onload-monitor/json.h"

enum view {
	VIEW_JOBS,
	VIEW_RANKS,
	VIEW_PEERS,
	VIEWS,
};

extern const char *const view_names[VIEWS];

/* Whether `job` has this id or key; NULL selects all. */
bool job_is_selected(const struct job *job, const char *selection);

/* An array of strings: the heading, then the rows. */
json_t *table_lines(const struct ledger *ledger, enum view view, const char *selection);

#endif
