/* Opens the history's file, and brings its schema up to date. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/onload-monitor/history/database.h"

#define APPLICATION_ID 0x6f6e6c64

/* Step n takes a file from schema version n to the next. A new file goes through them all. */
static const char *const migrations[] = {
	/*
	 * Points are ordered by time, so that writing and trimming touch few pages even with
	 * thousands of ports. `ticks` lists the times, through which one subject's points are
	 * looked up.
	 */
	"CREATE TABLE ticks(series INT, time INT, coarse INT, PRIMARY KEY(series, time))"
	" WITHOUT ROWID;"
	"CREATE INDEX ticks_by_age ON ticks(coarse, time);"
	"CREATE TABLE points(time INT, series INT, subject TEXT, tx REAL, rx REAL, congestion REAL,"
	" errors REAL, PRIMARY KEY(time, series, subject)) WITHOUT ROWID;"
	"CREATE TABLE records(time INT, record INT, key TEXT, brief TEXT, full TEXT);"
	"CREATE INDEX records_by_key ON records(record, key);",

	/* Records are counted and searched through `records_listed` alone, since rows are large. */
	"ALTER TABLE records ADD owner TEXT;"
	"ALTER TABLE records ADD words TEXT;"
	"UPDATE records SET brief = json_set(brief, '$.user', json_extract(brief, "
	"'$.jobs[0].user'))"
	" WHERE json_extract(brief, '$.kind') IN ('stalled', 'peer_failed');"
	"UPDATE records SET owner = " OWNER_OF("brief") ", words = " WORDS_IN(
		"brief") ";"
			 "CREATE INDEX records_listed ON records(record, time, owner, words);"
			 "CREATE TABLE states(time INT, state INT, key TEXT, part TEXT, document "
			 "TEXT,"
			 " UNIQUE(state, key, part));"
			 "CREATE INDEX states_by_age ON states(state, time);",
};

#define SCHEMA_VERSION ((int)ol_count_of(migrations))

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

/* Returns the file's schema version, which is 0 for an empty file. */
static int check_schema(struct history *history, const char *path)
{
	const int64_t tables = database_run(history, "SELECT count(*) FROM sqlite_schema");
	const int64_t version = database_run(history, "PRAGMA user_version");

	if (history->failed && strcmp(history->problem, sqlite3_errstr(SQLITE_NOTADB)) != 0)
		errx(EXIT_FAILURE, "cannot read the history %s: %s", path, history->problem);
	if (history->failed ||
	    (tables && database_run(history, "PRAGMA application_id") != APPLICATION_ID))
		errx(EXIT_FAILURE,
		     "%s is not a history of onload-monitor; name another with --history", path);
	if (tables && (version < 1 || version > SCHEMA_VERSION))
		errx(EXIT_FAILURE,
		     "%s has schema version %lld, and this onload-monitor knows only 1 to %d", path,
		     (long long)version, SCHEMA_VERSION);
	return tables ? (int)version : 0;
}

/* Each step is one transaction, so a failure or a kill leaves a whole file. */
static void migrate(struct history *history, const char *path, int version)
{
	/* So that the file shrinks if it is later given a lower limit. */
	if (!version)
		database_run(history, "PRAGMA auto_vacuum = FULL");
	for (; version < SCHEMA_VERSION; version++) {
		char *sql = sqlite3_mprintf(
			"BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT",
			APPLICATION_ID, version + 1, migrations[version]);

		if (sqlite3_exec(history->database, sql, NULL, NULL, NULL) != SQLITE_OK)
			errx(EXIT_FAILURE, "cannot bring %s to schema version %d: %s", path,
			     version + 1, sqlite3_errmsg(history->database));
		sqlite3_free(sql);
	}
}

/* NFS, SMB 1 and 2, Lustre, GPFS, BeeGFS, Ceph, PanFS, AFS, 9P, and whatever FUSE serves. */
static bool is_on_network(int fd)
{
	static const uint32_t types[] = {0x6969,     0xff534d42, 0xfe534d42, 0x0bd00bd0,
					 0x47504653, 0x19830326, 0x00c36400, 0xaad7aaea,
					 0x5346414f, 0x01021997, 0x65735546};
	struct statfs system;

	if (fstatfs(fd, &system))
		return false;
	for (size_t i = 0; i < ol_count_of(types); i++)
		if ((uint32_t)system.f_type == types[i])
			return true;
	return false;
}

/* The lock is on a file of its own, because on NFS it would collide with SQLite's. */
static int lock_history(const char *path)
{
	const int created = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	char real_path[PATH_MAX];
	char lock_path[PATH_MAX + 8];

	if (created < 0 || !realpath(path, real_path))
		err(EXIT_FAILURE, "cannot open the history %s", path);
	close(created);
	snprintf(lock_path, sizeof(lock_path), "%s-lock", real_path);
	const int fd =
		open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0)
		err(EXIT_FAILURE, "cannot open the history's lock %s", lock_path);
	if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
		errx(EXIT_FAILURE, "another onload-monitor writes %s; name another with --history",
		     path);
	return fd;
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
	history->lock_fd = lock_history(path);
	if (sqlite3_open_v2(path, &history->database, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
		errx(EXIT_FAILURE, "%s: %s", path, sqlite3_errmsg(history->database));
	/*
	 * SQLite's log then needs no shared mapping, which such a file system cannot keep coherent.
	 */
	if (is_on_network(history->lock_fd))
		database_run(history, "PRAGMA locking_mode = EXCLUSIVE");
	migrate(history, path, check_schema(history, path));
	database_run(history, "PRAGMA journal_mode = WAL");
	database_run(history, "PRAGMA synchronous = NORMAL");
	database_run(history, "PRAGMA journal_size_limit = 4194304");
	return history;
}

void history_close(struct history *history)
{
	sqlite3_close(history->database);
	close(history->lock_fd);
	free(history);
}
