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

static size_t count_of(sqlite3_stmt *query)
{
	const int64_t count =
		sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int64(query, 0) : 0;

	sqlite3_finalize(query);
	return (size_t)count;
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
	sqlite3_stmt *query = select_records(
		history, "SELECT brief" SELECTED " ORDER BY time DESC LIMIT -1 OFFSET ?2", record,
		selection);
	json_t *briefs = json_array();

	*total = count_of(select_records(history, "SELECT count(*)" SELECTED, record, selection));
	while (json_array_size(briefs) < selection->limit && sqlite3_step(query) == SQLITE_ROW)
		json_array_append_new(briefs, document_of(query));
	sqlite3_finalize(query);
	return briefs;
}

json_t *history_find(struct history *history, enum record record, const char *key, double time,
		     int64_t *row)
{
	/* Both the stored time and the one that a client was given are rounded. */
	sqlite3_stmt *query = database_prepare(history,
					       "SELECT full, rowid FROM records INDEXED BY "
					       "records_by_key WHERE record = ?1 AND key = ?3"
					       " ORDER BY time < ?2, abs(time - ?2) LIMIT 1",
					       record, milliseconds(time) - 2);
	json_t *found = NULL;

	bind_text(query, 3, key);
	if (sqlite3_step(query) == SQLITE_ROW) {
		found = document_of(query);
		if (row)
			*row = sqlite3_column_int64(query, 1);
	}
	sqlite3_finalize(query);
	return found;
}

/* The key guards against a row that was trimmed, and whose number has been used again. */
void history_forget(struct history *history, int64_t row, const char *key)
{
	sqlite3_stmt *removal = database_prepare(
		history, "DELETE FROM records WHERE rowid = ?1 AND key = ?3", row, 0);

	bind_text(removal, 3, key);
	database_finish(history, removal);
}

void history_save(struct history *history, enum state state, const char *key, const char *part,
		  json_t *document)
{
	/*
	 * Only a rank is trimmed by its time, so other states are not written unless they differ.
	 */
	sqlite3_stmt *insert = database_prepare(
		history,
		"INSERT INTO states VALUES(?1, ?2, ?3, ?4, ?5) ON CONFLICT(state, key, part)"
		" DO UPDATE SET time = ?1, document = ?5 WHERE ?6 OR document != ?5",
		milliseconds(wall_seconds()), state);

	bind_text(insert, 3, key);
	bind_text(insert, 4, part);
	bind_document(insert, 5, document);
	if (insert)
		sqlite3_bind_int(insert, 6, state == STATE_RANK);
	database_finish(history, insert);
	json_decref(document);
}

void history_drop(struct history *history, enum state state, const char *key)
{
	sqlite3_stmt *removal = database_prepare(
		history, "DELETE FROM states WHERE state = ?1 AND key = ?3", state, 0);

	bind_text(removal, 3, key);
	database_finish(history, removal);
}

size_t history_count(struct history *history, enum state state, const char *key)
{
	sqlite3_stmt *query = database_prepare(
		history, "SELECT count(*) FROM states WHERE state = ?1 AND key = ?3", state, 0);

	bind_text(query, 3, key);
	return count_of(query);
}

json_t *history_load(struct history *history, enum state state, const char *key, const char *part)
{
	sqlite3_stmt *query = database_prepare(history,
					       key ? "SELECT document FROM states WHERE state = ?1 "
						     "AND key = ?3 AND (?4 IS NULL OR part = ?4)"
						   : "SELECT document FROM states WHERE state = ?1",
					       state, 0);
	json_t *documents = json_array();

	if (key) {
		bind_text(query, 3, key);
		bind_text(query, 4, part);
	}
	while (sqlite3_step(query) == SQLITE_ROW)
		json_array_append_new(documents, document_of(query));
	sqlite3_finalize(query);
	return documents;
}
