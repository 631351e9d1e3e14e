/* Statements and transactions. Each commit also averages old points, and keeps to the limit. */
#include "util/onload-monitor/history/database.h"

#include <err.h>
#include <stdio.h>

/* Points older than this are averaged by the minute. */
#define FINE_KEPT (15 * MINUTE)
#define TRIM_SHARES 64

void database_note_failure(struct history *history)
{
	if (!history->failed && !*history->problem)
		warnx("cannot write the history: %s", sqlite3_errmsg(history->database));
	if (!history->failed)
		snprintf(history->problem, sizeof(history->problem), "%s",
			 sqlite3_errmsg(history->database));
	history->failed = true;
}

sqlite3_stmt *database_prepare(struct history *history, const char *sql, int64_t first,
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

int64_t database_finish(struct history *history, sqlite3_stmt *statement)
{
	const int result = history->failed ? SQLITE_DONE : sqlite3_step(statement);
	const bool has_value =
		result == SQLITE_ROW && sqlite3_column_type(statement, 0) != SQLITE_NULL;
	const int64_t value = has_value ? sqlite3_column_int64(statement, 0) : -1;

	if (result != SQLITE_ROW && result != SQLITE_DONE)
		database_note_failure(history);
	sqlite3_finalize(statement);
	return value;
}

int64_t database_run_with(struct history *history, const char *sql, int64_t first, int64_t second)
{
	return database_finish(history, database_prepare(history, sql, first, second));
}

int64_t database_run(struct history *history, const char *sql)
{
	return database_run_with(history, sql, 0, 0);
}

const char *history_problem(const struct history *history)
{
	return history->problem;
}

void history_begin(struct history *history)
{
	history->failed = false;
	database_run(history, "BEGIN IMMEDIATE");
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
	const int64_t oldest =
		database_run(history, "SELECT min(time) FROM ticks WHERE coarse = 0");
	const int64_t start = oldest - oldest % MINUTE;

	if (oldest < 0 || (double)(start + MINUTE + FINE_KEPT) > wall_seconds() * 1000)
		return;
	for (size_t i = 0; i < ol_count_of(steps); i++)
		database_run_with(history, steps[i], start, start + MINUTE);
}

static bool is_too_large(struct history *history)
{
	const int64_t pages = database_run(history, "PRAGMA page_count") -
			      database_run(history, "PRAGMA freelist_count");

	return pages * database_run(history, "PRAGMA page_size") > (int64_t)history->limit;
}

/* Each step takes a small share of the time span, so few are needed even after a lower limit. */
static void trim(struct history *history)
{
	static const char find_oldest[] =
		"SELECT min(time) FROM (SELECT min(time) AS time FROM ticks WHERE coarse = 0"
		" UNION ALL SELECT min(time) FROM ticks WHERE coarse = 1"
		" UNION ALL SELECT min(time) FROM records INDEXED BY records_listed"
		" UNION ALL SELECT min(time) FROM states WHERE state = ?1)";
	const int64_t now = milliseconds(wall_seconds());

	while (is_too_large(history) && !history->failed) {
		const int64_t oldest = database_run_with(history, find_oldest, STATE_RANK, 0);
		const int64_t cut = oldest + (now > oldest ? (now - oldest) / TRIM_SHARES : 0);

		if (oldest < 0)
			return;
		database_run_with(history, "DELETE FROM points WHERE time <= ?1", cut, 0);
		database_run_with(
			history, "DELETE FROM ticks WHERE coarse IN (0, 1) AND time <= ?1", cut, 0);
		database_run_with(history, "DELETE FROM records WHERE time <= ?1", cut, 0);
		database_run_with(history, "DELETE FROM states WHERE state = ?2 AND time <= ?1",
				  cut, STATE_RANK);
	}
}

void history_commit(struct history *history)
{
	sqlite3_finalize(history->insert);
	history->insert = NULL;
	coarsen(history);
	trim(history);
	database_run(history, "COMMIT");
	if (history->failed)
		sqlite3_exec(history->database, "ROLLBACK", NULL, NULL, NULL);
	else
		*history->problem = '\0';
}
