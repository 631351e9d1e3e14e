#include "util/onload-monitor/history.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define APPLICATION_ID 0x6f6e6c64
#define SCHEMA_VERSION 1

/* Times are stored in milliseconds. Points older than FINE_KEPT are averaged by the minute. */
#define MINUTE 60000
#define FINE_KEPT (15 * MINUTE)
#define TRIM_SHARES 64

/*
 * Points are ordered by time, so that writing and trimming touch few pages even with thousands of
 * ports. `ticks` lists the times, through which one subject's points are looked up.
 */
static const char schema[] =
	"CREATE TABLE ticks(series INT, time INT, coarse INT, PRIMARY KEY(series, time)) WITHOUT "
	"ROWID;"
	"CREATE INDEX ticks_by_age ON ticks(coarse, time);"
	"CREATE TABLE points(time INT, series INT, subject TEXT, tx REAL, rx REAL, congestion REAL,"
	" errors REAL, PRIMARY KEY(time, series, subject)) WITHOUT ROWID;"
	"CREATE TABLE records(time INT, record INT, key TEXT, brief TEXT, full TEXT);"
	"CREATE INDEX records_by_key ON records(record, key);";

const char *const series_names[SERIES_KINDS] = {"job", "rank", "node", "port", "adapter"};

struct history {
	sqlite3 *database;
	int lock_fd;
	size_t limit;
	sqlite3_stmt *insert;
	bool failed; /* in the present transaction */
	char problem[128];
};

static void note_failure(struct history *history)
{
	if (!history->failed && !*history->problem)
		warnx("cannot write the history: %s", sqlite3_errmsg(history->database));
	if (!history->failed)
		snprintf(history->problem, sizeof(history->problem), "%s",
			 sqlite3_errmsg(history->database));
	history->failed = true;
}

/* Binds ?1 and ?2, if the statement has them. SQLite takes a NULL statement as a failed one. */
static sqlite3_stmt *prepare(struct history *history, const char *sql, int64_t first,
			     int64_t second)
{
	sqlite3_stmt *statement = NULL;

	if (sqlite3_prepare_v2(history->database, sql, -1, &statement, NULL) == SQLITE_OK) {
		if (sqlite3_bind_parameter_count(statement) >= 1)
			sqlite3_bind_int64(statement, 1, first);
		if (sqlite3_bind_parameter_count(statement) >= 2)
			sqlite3_bind_int64(statement, 2, second);
	}
	return statement;
}

/* Returns the first value, or -1 if there is none. */
static int64_t finish(struct history *history, sqlite3_stmt *statement)
{
	const int result = history->failed ? SQLITE_DONE : sqlite3_step(statement);
	const bool has_value =
		result == SQLITE_ROW && sqlite3_column_type(statement, 0) != SQLITE_NULL;
	const int64_t value = has_value ? sqlite3_column_int64(statement, 0) : -1;

	if (result != SQLITE_ROW && result != SQLITE_DONE)
		note_failure(history);
	sqlite3_finalize(statement);
	return value;
}

static int64_t run_with(struct history *history, const char *sql, int64_t first, int64_t second)
{
	return finish(history, prepare(history, sql, first, second));
}

static int64_t run(struct history *history, const char *sql)
{
	return run_with(history, sql, 0, 0);
}

static void make_default_path(char path[PATH_MAX], const char *host)
{
	const char *service = getenv("STATE_DIRECTORY");
	const char *state = getenv("XDG_STATE_HOME");
	const char *home = getenv("HOME");

	/* Homes are often shared between nodes, hence the host's name. */
	if (service && *service)
		snprintf(path, PATH_MAX, "%s/%s.sqlite", service, host);
	else if (state && *state)
		snprintf(path, PATH_MAX, "%s/onload-monitor/%s.sqlite", state, host);
	else if (home && *home)
		snprintf(path, PATH_MAX, "%s/.local/state/onload-monitor/%s.sqlite", home, host);
	else
		errx(EXIT_FAILURE, "HOME is not set; name a file with --history");
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, S_IRWXU);
		*slash = '/';
	}
}

static void check_schema(struct history *history, const char *path)
{
	const int64_t tables = run(history, "SELECT count(*) FROM sqlite_schema");
	const int64_t version = run(history, "PRAGMA user_version");

	if (history->failed || (tables && run(history, "PRAGMA application_id") != APPLICATION_ID))
		errx(EXIT_FAILURE,
		     "%s is not a history of onload-monitor; name another with --history", path);
	if (tables && version != SCHEMA_VERSION)
		errx(EXIT_FAILURE,
		     "%s has schema version %lld, and this onload-monitor knows only %d", path,
		     (long long)version, SCHEMA_VERSION);
	if (tables)
		return;
	/* So that the file shrinks if it is later given a lower limit. */
	run(history, "PRAGMA auto_vacuum = FULL");
	char *sql = sqlite3_mprintf(
		"BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT",
		APPLICATION_ID, SCHEMA_VERSION, schema);
	if (sqlite3_exec(history->database, sql, NULL, NULL, NULL) != SQLITE_OK)
		errx(EXIT_FAILURE, "%s: %s", path, sqlite3_errmsg(history->database));
	sqlite3_free(sql);
}

struct history *history_open(const char *path, const char *host, size_t limit)
{
	struct history *history = allocate(1, sizeof(*history));
	char default_path[PATH_MAX];

	if (!path) {
		make_default_path(default_path, host);
		path = default_path;
	}
	history->limit = limit;
	history->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (history->lock_fd < 0)
		err(EXIT_FAILURE, "cannot open the history %s", path);
	if (flock(history->lock_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		errx(EXIT_FAILURE, "another onload-monitor writes %s; name another with --history",
		     path);
	if (sqlite3_open_v2(path, &history->database, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
		errx(EXIT_FAILURE, "%s: %s", path, sqlite3_errmsg(history->database));
	check_schema(history, path);
	run(history, "PRAGMA journal_mode = WAL");
	run(history, "PRAGMA synchronous = NORMAL");
	run(history, "PRAGMA journal_size_limit = 4194304");
	return history;
}

void history_close(struct history *history)
{
	sqlite3_close(history->database);
	close(history->lock_fd);
	free(history);
}

const char *history_problem(const struct history *history)
{
	return history->problem;
}

static void begin(struct history *history)
{
	history->failed = false;
	run(history, "BEGIN IMMEDIATE");
}

void history_begin(struct history *history, enum series series, double time)
{
	const int64_t tick = (int64_t)(time * 1000);

	begin(history);
	run_with(history, "INSERT OR IGNORE INTO ticks VALUES(?1, ?2, 0)", series, tick);
	history->insert = prepare(history, "REPLACE INTO points VALUES(?2, ?1, ?3, ?4, ?5, ?6, ?7)",
				  series, tick);
}

void history_add(struct history *history, const char *subject, struct point point)
{
	const double values[] = {point.tx, point.rx, point.congestion, point.errors};

	if (history->failed || !history->insert)
		return;
	sqlite3_bind_text(history->insert, 3, subject, -1, SQLITE_TRANSIENT);
	/* SQLite stores NaN as NULL, and whole numbers in few bytes. */
	for (int i = 0; i < (int)ol_count_of(values); i++)
		sqlite3_bind_double(history->insert, 4 + i,
				    values[i] > 100 ? round(values[i]) : values[i]);
	if (sqlite3_step(history->insert) != SQLITE_DONE)
		note_failure(history);
	sqlite3_reset(history->insert);
}

/* Replaces the oldest minute of fine points, if it is due, with averages at its start. */
static void coarsen(struct history *history)
{
	static const char *const steps[] = {
		("REPLACE INTO points SELECT ?1, series, subject, avg(tx), avg(rx), "
		 "avg(congestion),"
		 " avg(errors) FROM points WHERE time >= ?1 AND time < ?2 GROUP BY series, "
		 "subject"),
		"DELETE FROM points WHERE time > ?1 AND time < ?2",
		"DELETE FROM ticks WHERE coarse = 0 AND time >= ?1 AND time < ?2",
		"REPLACE INTO ticks SELECT DISTINCT series, ?1, 1 FROM points WHERE time = ?1",
	};
	const int64_t oldest = run(history, "SELECT min(time) FROM ticks WHERE coarse = 0");
	const int64_t start = oldest - oldest % MINUTE;

	if (oldest < 0 || (double)(start + MINUTE + FINE_KEPT) > wall_seconds() * 1000)
		return;
	for (size_t i = 0; i < ol_count_of(steps); i++)
		run_with(history, steps[i], start, start + MINUTE);
}

static bool is_too_large(struct history *history)
{
	const int64_t pages =
		run(history, "PRAGMA page_count") - run(history, "PRAGMA freelist_count");

	return pages * run(history, "PRAGMA page_size") > (int64_t)history->limit;
}

/* Each step takes a small share of the time span, so few are needed even after a lower limit. */
static void trim(struct history *history)
{
	static const char find_oldest[] =
		"SELECT min(time) FROM (SELECT min(time) AS time FROM ticks WHERE coarse = 0"
		" UNION ALL SELECT min(time) FROM ticks WHERE coarse = 1"
		" UNION ALL SELECT min(time) FROM records)";
	const int64_t now = (int64_t)(wall_seconds() * 1000);

	while (is_too_large(history) && !history->failed) {
		const int64_t oldest = run(history, find_oldest);
		const int64_t cut = oldest + (now > oldest ? (now - oldest) / TRIM_SHARES : 0);

		if (oldest < 0)
			return;
		run_with(history, "DELETE FROM points WHERE time <= ?1", cut, 0);
		run_with(history, "DELETE FROM ticks WHERE coarse IN (0, 1) AND time <= ?1", cut,
			 0);
		run_with(history, "DELETE FROM records WHERE time <= ?1", cut, 0);
	}
}

void history_commit(struct history *history)
{
	sqlite3_finalize(history->insert);
	history->insert = NULL;
	coarsen(history);
	trim(history);
	run(history, "COMMIT");
	if (history->failed)
		sqlite3_exec(history->database, "ROLLBACK", NULL, NULL, NULL);
	else
		*history->problem = '\0';
}

json_t *history_points(struct history *history, enum series series, const char *subject,
		       double from, double to)
{
	sqlite3_stmt *query =
		prepare(history,
			"SELECT avg(time) / 1000, avg(tx), avg(rx), avg(congestion), avg(errors)"
			" FROM ticks CROSS JOIN points USING(time, series)"
			" WHERE ticks.series = ?3 AND ticks.time BETWEEN ?1 AND ?2 AND subject = ?4"
			" GROUP BY (time - ?1) * ?5 / (?2 - ?1 + 1) ORDER BY 1",
			(int64_t)(from * 1000), (int64_t)(to * 1000));
	json_t *points = json_array();

	if (!query)
		return points;
	sqlite3_bind_int(query, 3, series);
	sqlite3_bind_text(query, 4, subject, -1, SQLITE_STATIC);
	sqlite3_bind_int(query, 5, HISTORY_POINTS_MAX);
	while (sqlite3_step(query) == SQLITE_ROW) {
		json_t *point = json_array();

		for (int i = 0; i < sqlite3_column_count(query); i++)
			json_array_append_new(
				point, json_measure(sqlite3_column_type(query, i) == SQLITE_NULL
							    ? UNKNOWN
							    : sqlite3_column_double(query, i)));
		json_array_append_new(points, point);
	}
	sqlite3_finalize(query);
	return points;
}

void history_keep(struct history *history, enum record record, const char *key, const json_t *brief,
		  const json_t *full)
{
	begin(history);
	sqlite3_stmt *insert = prepare(history, "INSERT INTO records VALUES(?1, ?2, ?3, ?4, ?5)",
				       (int64_t)(wall_seconds() * 1000), record);
	if (insert) {
		sqlite3_bind_text(insert, 3, key, -1, SQLITE_STATIC);
		sqlite3_bind_text(insert, 4, json_dumps(brief, JSON_COMPACT), -1, free);
		sqlite3_bind_text(insert, 5, full ? json_dumps(full, JSON_COMPACT) : NULL, -1,
				  free);
	}
	finish(history, insert);
	history_commit(history);
}

static json_t *load_documents(sqlite3_stmt *query)
{
	json_t *documents = json_array();

	while (sqlite3_step(query) == SQLITE_ROW)
		json_array_append_new(
			documents,
			json_loads((const char *)sqlite3_column_text(query, 0), 0, NULL));
	sqlite3_finalize(query);
	return documents;
}

json_t *history_list(struct history *history, enum record record, int limit)
{
	/* The plus keeps SQLite off the index, through which it would sort every record. */
	return load_documents(
		prepare(history,
			"SELECT brief FROM records WHERE +record = ?1 ORDER BY rowid DESC LIMIT ?2",
			record, limit));
}

json_t *history_find(struct history *history, enum record record, const char *key)
{
	sqlite3_stmt *query = prepare(history,
				      "SELECT full FROM records WHERE record = ?1 AND key = ?3 "
				      "ORDER BY rowid DESC LIMIT ?2",
				      record, 1);

	if (query)
		sqlite3_bind_text(query, 3, key, -1, SQLITE_STATIC);
	json_t *documents = load_documents(query);
	json_t *found = json_incref(json_array_get(documents, 0));
	json_decref(documents);
	return found;
}
