/* Rates over time. */
#include "util/onload-monitor/history/database.h"

const char *const series_names[SERIES_KINDS] = {"job", "rank", "node", "port", "adapter"};

void history_tick(struct history *history, enum series series, double time)
{
	database_run_with(history, "INSERT OR IGNORE INTO ticks VALUES(?1, ?2, 0)", series,
			  milliseconds(time));
	sqlite3_finalize(history->insert);
	history->insert =
		database_prepare(history, "REPLACE INTO points VALUES(?2, ?1, ?3, ?4, ?5, ?6, ?7)",
				 series, milliseconds(time));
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
		database_note_failure(history);
	sqlite3_reset(history->insert);
}

json_t *history_points(struct history *history, enum series series, const char *subject,
		       double from, double to, double began)
{
	sqlite3_stmt *query = database_prepare(
		history,
		"SELECT avg(at) / 1000, avg(tx), avg(rx), avg(congestion), avg(errors) FROM"
		" (SELECT iif(coarse AND ?6 > time AND ?6 <= time + ?7, ?6, time) AS at, tx, rx, "
		"congestion, errors"
		"  FROM ticks CROSS JOIN points USING(time, series)"
		"  WHERE ticks.series = ?3 AND ticks.time BETWEEN ?1 - ?7 AND ?2 AND subject = ?4)"
		" WHERE at BETWEEN ?1 AND ?2 GROUP BY (at - ?1) * ?5 / (?2 - ?1 + 1) ORDER BY 1",
		milliseconds(from), milliseconds(to));
	json_t *points = json_array();

	if (!query)
		return points;
	sqlite3_bind_int(query, 3, series);
	sqlite3_bind_text(query, 4, subject, -1, SQLITE_STATIC);
	sqlite3_bind_int(query, 5, HISTORY_POINTS_MAX);
	sqlite3_bind_int64(query, 6, milliseconds(began) + 1);
	sqlite3_bind_int(query, 7, MINUTE);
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
