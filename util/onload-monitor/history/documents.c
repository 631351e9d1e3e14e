/* Records and states, which are both stored as JSON. */
#include <stdlib.h>

#include "util/onload-monitor/history/database.h"

static void bind_text(sqlite3_stmt *statement, int index, const char *text)
{
	if (statement)
		sqlite3_bind_text(statement, index, text, -1, SQLITE_STATIC);
}

static void bind_document(sqlite3_stmt *statement, int index, const json_t *document)
{
	if (statement && document)
		sqlite3_bind_text(statement, index, json_dumps(document, JSON_COMPACT), -1, free);
}

static json_t *document_of(sqlite3_stmt *row)
{
	return json_loads((const char *)sqlite3_column_text(row, 0), 0, NULL);
}

int64_t history_keep(struct history *history, enum record record, const char *key,
		     const json_t *brief, const json_t *full)
{
	sqlite3_stmt *insert =
		database_prepare(history,
				 "INSERT INTO records VALUES(?1, ?2, ?3, ?4, ?5, " OWNER_OF(
					 "?4") ", " WORDS_IN("?4") ")",
				 milliseconds(wall_seconds()), record);

	bind_text(insert, 3, key);
	bind_document(insert, 4, brief);
	bind_document(insert, 5, full);
	database_finish(history, insert);
	return history->failed ? 0 : sqlite3_last_insert_rowid(history->database);
}

#define SELECTED                                                                                   \
	" FROM records INDEXED BY records_listed WHERE record = ?1"                                \
	" AND (?3 IS NULL OR owner IS NULL OR owner = ?3) AND instr(words, lower(?4))"             \
	" AND rowid NOT IN (SELECT value FROM json_each(?5))"

static sqlite3_stmt *select_records(struct history *history, const char *sql, enum record record,
				    const struct selection *selection)
{
	sqlite3_stmt *query = database_prepare(history, sql, record, (int64_t)selection->offset);

	bind_text(query, 3, selection->user);
	bind_text(query, 4, selection->find);
	bind_document(query, 5, selection->except);
	return query;
}

json_t *history_list(struct history *history, enum record record, const struct selection *selection,
		     size_t *total)
{
	sqlite3_stmt *count =
		select_records(history, "SELECT count(*)" SELECTED, record, selection);
	sqlite3_stmt *query = select_records(
		history, "SELECT brief" SELECTED " ORDER BY time DESC LIMIT -1 OFFSET ?2", record,
		selection);
	json_t *briefs = json_array();

	*total = sqlite3_step(count) == SQLITE_ROW ? (size_t)sqlite3_column_int64(count, 0) : 0;
	while (json_array_size(briefs) < selection->limit && sqlite3_step(query) == SQLITE_ROW)
		json_array_append_new(briefs, document_of(query));
	sqlite3_finalize(count);
	sqlite3_finalize(query);
	return briefs;
}

json_t *history_find(struct history *history, enum record record, const char *key)
{
	sqlite3_stmt *query =
		database_prepare(history,
				 "SELECT full FROM records WHERE record = ?1 AND key = ?3 "
				 "ORDER BY rowid DESC LIMIT ?2",
				 record, 1);

	bind_text(query, 3, key);
	json_t *found = sqlite3_step(query) == SQLITE_ROW ? document_of(query) : NULL;
	sqlite3_finalize(query);
	return found;
}
