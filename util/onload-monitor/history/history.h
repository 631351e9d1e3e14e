/*
 * Past rates, jobs and alerts, and the monitor's state, in SQLite. The oldest go when the file
 * reaches its limit. A failure to write is reported and otherwise ignored: the present matters
 * more. Use it under one lock.
 */
#ifndef ONLOAD_MONITOR_HISTORY_H
#define ONLOAD_MONITOR_HISTORY_H

#include "util/onload-monitor/json.h"

#define HISTORY_POINTS_MAX 600
#define HISTORY_RANGE_MAX (366 * 86400)

/* The numbers of these three are stored. */
enum series {
	SERIES_JOB,
	SERIES_RANK,
	SERIES_NODE,
	SERIES_PORT,
	SERIES_ADAPTER,
	SERIES_KINDS,
};

enum record {
	RECORD_JOB,
	RECORD_ALERT,
};

/* What a monitor needs to go on where the last one stopped. */
enum state {
	STATE_JOB,  /* one that runs */
	STATE_RANK, /* stays when its job has ended, until it is the oldest data */
	STATE_FABRIC,
	STATE_ALERTS,
};

extern const char *const series_names[SERIES_KINDS];

/* Each is per second, and may be UNKNOWN. */
struct point {
	double tx;
	double rx;
	double congestion;
	double errors;
};

/* NULL `path`: the default place. Exits if the file cannot be used, leaving it as it was. */
struct history *history_open(const char *path, const char *host, size_t limit);
void history_close(struct history *history);

/* The last failure to write, or "" if the last write worked. */
const char *history_problem(const struct history *history);

/* All writing goes between these two, and is stored together or not at all. */
void history_begin(struct history *history);
void history_commit(struct history *history);

/* Points are added to the series and the time of the latest tick. */
void history_tick(struct history *history, enum series series, double time);
void history_add(struct history *history, const char *subject, struct point point);

/*
 * Rows of [time, tx, rx, congestion, errors], averaged down to HISTORY_POINTS_MAX. A minute's
 * average lies at its start, or at `began` if that falls within it.
 */
json_t *history_points(struct history *history, enum series series, const char *subject,
		       double from, double to, double began);

/*
 * Stores something that is over, as it is listed and, unless NULL, as it is shown alone. The `user`
 * of its brief form owns it. Returns its row, or 0.
 */
int64_t history_keep(struct history *history, enum record record, const char *key,
		     const json_t *brief, const json_t *full);

struct selection {
	const char *user;     /* leaves out what others own; NULL: nothing */
	const char *find;     /* part of a job's key or name, or of an alert's kind or text */
	const json_t *except; /* an array of rows to leave out, or NULL */
	size_t offset;
	size_t limit;
};

/* Brief forms, newest first. `total` counts all that match, whatever the offset and the limit. */
json_t *history_list(struct history *history, enum record record, const struct selection *selection,
		     size_t *total);

/* The full form of the first record with this key at or after `time`, else of the last, or NULL. */
json_t *history_find(struct history *history, enum record record, const char *key, double time,
		     int64_t *row);

void history_forget(struct history *history, int64_t row, const char *key);

/* Takes `document`, which replaces the one of this state, key and part. */
void history_save(struct history *history, enum state state, const char *key, const char *part,
		  json_t *document);
void history_drop(struct history *history, enum state state, const char *key);

size_t history_count(struct history *history, enum state state, const char *key);

/* An array of documents. A NULL `key` or `part` selects all. */
json_t *history_load(struct history *history, enum state state, const char *key, const char *part);

#endif
