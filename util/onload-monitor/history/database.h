/* What the history's files share: the connection, and statements that remember a failure. */
#ifndef ONLOAD_MONITOR_DATABASE_H
#define ONLOAD_MONITOR_DATABASE_H

#include <sqlite3.h>

#include "util/onload-monitor/history/history.h"

/* Times are stored in milliseconds. */
#define MINUTE 60000

/* The columns of a record by which it is selected, as they follow from its JSON. */
#define OWNER_OF(brief) "json_extract(" brief ", '$.user')"
#define WORDS_IN(brief)                                                                            \
	"lower(coalesce(json_extract(" brief ", '$.key'), replace(json_extract(" brief             \
	", '$.kind'), '_', ' ')) || ' ' ||"                                                        \
	" coalesce(json_extract(" brief ", '$.name'), json_extract(" brief ", '$.text')))"

struct history {
	sqlite3 *database;
	int lock_fd;
	size_t limit;
	sqlite3_stmt *insert; /* of points, at the present tick */
	bool failed;	      /* in the present transaction */
	char problem[128];
};

static inline int64_t milliseconds(double seconds)
{
	return (int64_t)(seconds * 1000);
}

void database_note_failure(struct history *history);

/* Binds ?1 and ?2, if the statement has them. SQLite takes a NULL statement as a failed one. */
sqlite3_stmt *database_prepare(struct history *history, const char *sql, int64_t first,
			       int64_t second);

/* These run a statement, and return its first value, or -1 if there is none. */
int64_t database_finish(struct history *history, sqlite3_stmt *statement);
int64_t database_run_with(struct history *history, const char *sql, int64_t first, int64_t second);
int64_t database_run(struct history *history, const char *sql);

#endif
