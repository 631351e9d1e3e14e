#include "util/onload-top/table.h"

#include <stdio.h>
#include <wchar.h>

#include "util/onload-monitor/jobs/describe.h"

#define CELL_MAX 256

const char *const view_names[VIEWS] = {"jobs", "ranks", "peers"};

/* A row is about a job, perhaps one of its ranks, and perhaps one of that rank's peers. */
typedef const json_t *row[VIEWS];

struct column {
	const char *heading;
	enum view level;
	const char *field; /* NULL: `show` is given the whole object */
	void (*show)(char *cell, const json_t *value);
};

static void show_text(char *cell, const json_t *value)
{
	snprintf(cell, CELL_MAX, "%s", json_string_value(value));
}

static void show_count(char *cell, const json_t *value)
{
	snprintf(cell, CELL_MAX, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
}

static void show_bytes(char *cell, const json_t *value)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	double size = json_number_value(value);
	unsigned unit = 0;

	for (; size >= 1024 && unit + 1 < ol_count_of(units); unit++)
		size /= 1024;
	snprintf(cell, CELL_MAX, "%.*f %s", unit ? 1 : 0, size, units[unit]);
}

static void show_share(char *cell, const json_t *value)
{
	snprintf(cell, CELL_MAX, "%.0f%%", 100 * json_number_value(value));
}

static void show_keys(char *cell, const json_t *value)
{
	const char *key;
	json_t *member;

	*cell = '\0';
	json_object_foreach((json_t *)value, key, member)
		snprintf(cell + strlen(cell), CELL_MAX - strlen(cell), "%s%s", *cell ? "," : "",
			 key);
}

/* Of a rank, which has one host. */
static void show_rails(char *cell, const json_t *hosts)
{
	const char *name;
	json_t *bytes;

	json_object_foreach(json_object_iter_value(json_object_iter((json_t *)hosts)), name,
			    bytes) {
		char amount[CELL_MAX];

		show_bytes(amount, bytes);
		snprintf(cell + strlen(cell), CELL_MAX - strlen(cell), "%s%.48s %.16s",
			 *cell ? ", " : "", name, amount);
	}
}

static void show_state(char *cell, const json_t *subject)
{
	const char *what = json_text(subject, "waits_for");
	const double stalled = json_number_value(json_object_get(subject, "stalled_seconds"));
	const char *call = json_text(json_object_get(subject, "call"), "name");

	if (!json_integer_value(json_object_get(subject, "running")))
		snprintf(cell, CELL_MAX, "ended");
	else if (stalled >= 1 && (*what || *call))
		snprintf(cell, CELL_MAX, "waits %.0f s%s%s%s%s", stalled, *call ? " in " : "", call,
			 *what ? " for " : "", what);
	else if (stalled >= 1)
		snprintf(cell, CELL_MAX, "a rank waits %.0f s", stalled);
	else
		snprintf(cell, CELL_MAX, "%s%s", *call ? call : "running",
			 json_integer_value(json_object_get(subject, "displaced_peers"))
				 ? " on a worse path"
				 : "");
}

static const struct column job_columns[] = {
	{"JOB", VIEW_JOBS, "id", show_text},
	{"USER", VIEW_JOBS, "user", show_text},
	{"NAME", VIEW_JOBS, "name", show_text},
	{"RANKS", VIEW_JOBS, "running", show_count},
	{"LINKS", VIEW_JOBS, "links", show_keys},
	{"TX", VIEW_JOBS, "tx_bytes", show_bytes},
	{"TX/s", VIEW_JOBS, "tx_rate", show_bytes},
	{"RX/s", VIEW_JOBS, "rx_rate", show_bytes},
	{"COLL", VIEW_JOBS, "collectives", show_count},
	{"RESENDS", VIEW_JOBS, "resends", show_count},
	{"STALLS", VIEW_JOBS, "stalls", show_count},
	{"BUFFERS", VIEW_JOBS, "buffer_bytes", show_bytes},
	{"PINNED", VIEW_JOBS, "pinned_bytes", show_bytes},
	{"FALLBACKS", VIEW_JOBS, "fallbacks", show_keys},
	{"STATE", VIEW_JOBS, NULL, show_state},
	{0},
};

static const struct column rank_columns[] = {
	{"JOB", VIEW_JOBS, "id", show_text},
	{"RANK", VIEW_RANKS, "rank", show_count},
	{"PID", VIEW_RANKS, "pid", show_count},
	{"TX", VIEW_RANKS, "tx_bytes", show_bytes},
	{"RX", VIEW_RANKS, "rx_bytes", show_bytes},
	{"TX/s", VIEW_RANKS, "tx_rate", show_bytes},
	{"UNEXP", VIEW_RANKS, "unexpected_messages", show_count},
	{"ENGINE", VIEW_RANKS, "engine_share", show_share},
	{"CORE", VIEW_RANKS, "engine_cpu", show_count},
	{"RAILS", VIEW_RANKS, "rails", show_rails},
	{"STATE", VIEW_RANKS, NULL, show_state},
	{0},
};

static const struct column peer_columns[] = {
	{"JOB", VIEW_JOBS, "id", show_text},
	{"RANK", VIEW_RANKS, "rank", show_count},
	{"PEER", VIEW_PEERS, "rank", show_count},
	{"HOST", VIEW_PEERS, "host", show_text},
	{"LINK", VIEW_PEERS, "link", show_text},
	{"TX MSGS", VIEW_PEERS, "tx_messages", show_count},
	{"TX", VIEW_PEERS, "tx_bytes", show_bytes},
	{"TX/s", VIEW_PEERS, "tx_rate", show_bytes},
	{"RX MSGS", VIEW_PEERS, "rx_messages", show_count},
	{"RX", VIEW_PEERS, "rx_bytes", show_bytes},
	{"RX/s", VIEW_PEERS, "rx_rate", show_bytes},
	{"CLASSES", VIEW_PEERS, "classes", show_keys},
	{0},
};

static const struct column *const columns_of[VIEWS] = {job_columns, rank_columns, peer_columns};

static void add_row(json_t *rows, enum view view, const row subjects)
{
	json_t *cells = json_array();

	for (const struct column *column = columns_of[view]; column->heading; column++) {
		const json_t *subject = subjects[column->level];
		const json_t *value =
			column->field ? json_object_get(subject, column->field) : subject;
		char cell[CELL_MAX] = "";

		if (!json_is_null(value))
			column->show(cell, value);
		json_array_append_new(cells, json_string(*cell ? cell : "-"));
	}
	json_array_append_new(rows, cells);
}

static void add_job(json_t *rows, enum view view, const struct ledger *ledger,
		    const struct job *job)
{
	json_t *summary = describe_job(ledger, job, FULL);
	size_t index;
	json_t *peer;

	if (view == VIEW_JOBS)
		add_row(rows, view, (row){summary});
	for_each_item(const struct rank, rank, view == VIEW_JOBS ? NULL : job->ranks) {
		json_t *described = describe_rank(ledger, rank, view == VIEW_PEERS ? FULL : BRIEF);

		if (view == VIEW_RANKS)
			add_row(rows, view, (row){summary, described});
		json_array_foreach(json_object_get(described, "peers"), index, peer)
			add_row(rows, view, (row){summary, described, peer});
		json_decref(described);
	}
	json_decref(summary);
}

static int width_of(const json_t *cell)
{
	wchar_t wide[CELL_MAX];
	const size_t length = mbstowcs(wide, json_string_value(cell), CELL_MAX);
	const int width = length < CELL_MAX ? wcswidth(wide, length) : -1;

	return width < 0 ? (int)json_string_length(cell) : width;
}

static json_t *join_cells(const json_t *cells, const struct column *columns, const int *widths)
{
	char line[ol_count_of(job_columns) * (2 * CELL_MAX + 2)];
	int length = 0;
	size_t i;
	json_t *cell;

	json_array_foreach(cells, i, cell) {
		const bool left = columns[i].show == show_text || columns[i].show == show_keys ||
				  columns[i].show == show_rails || columns[i].show == show_state;
		const int padding = widths[i] - width_of(cell);
		const int after = columns[i + 1].heading ? 2 + left * padding : 0;

		length += snprintf(line + length, sizeof(line) - (size_t)length, "%*s%s%*s",
				   left ? 0 : padding, "", json_string_value(cell), after, "");
	}
	return json_stringn(line, (size_t)length);
}

bool job_is_selected(const struct job *job, const char *selection)
{
	return !selection || !strcmp(selection, job->id) || !strcmp(selection, job->key);
}

json_t *table_lines(const struct ledger *ledger, enum view view, const char *selection)
{
	const struct column *columns = columns_of[view];
	int widths[ol_count_of(job_columns)] = {0};
	json_t *rows = json_pack("[[]]");
	json_t *lines = json_array();
	size_t index;
	json_t *cells;

	for (const struct column *column = columns; column->heading; column++)
		json_array_append_new(json_array_get(rows, 0), json_string(column->heading));
	for_each_item(const struct job, job, ledger->jobs)
		if (job_is_selected(job, selection))
			add_job(rows, view, ledger, job);
	json_array_foreach(rows, index, cells)
		for (size_t i = 0; i < json_array_size(cells); i++)
			widths[i] = (int)ol_max(widths[i], width_of(json_array_get(cells, i)));
	json_array_foreach(rows, index, cells)
		json_array_append_new(lines, join_cells(cells, columns, widths));
	json_decref(rows);
	return lines;
}
