/* A job's traffic from each rank to each other. */
#include <stdio.h>

#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/join.h"

#define SIDE_MAX 128
#define LABEL_MAX (OL_STATS_HOST_MAX + 16)

struct matrix {
	json_t *positions; /* by label */
	size_t group;	   /* neighbours that share a row and a column */
	uint64_t (*cells)[SIDE_MAX];
};

static const char *label_of(const struct place *place, char label[LABEL_MAX])
{
	if (place->rank >= 0)
		snprintf(label, LABEL_MAX, "%d", place->rank);
	else
		snprintf(label, LABEL_MAX, "%s", place->host);
	return label;
}

static void note_labels(void *context, const struct stream *stream)
{
	const struct matrix *matrix = context;
	char label[LABEL_MAX];

	json_object_set_new(matrix->positions, label_of(&stream->from, label), json_null());
	json_object_set_new(matrix->positions, label_of(&stream->to, label), json_null());
}

static size_t line_of(const struct matrix *matrix, const struct place *place)
{
	char label[LABEL_MAX];

	return (size_t)json_integer_value(
		       json_object_get(matrix->positions, label_of(place, label))) /
	       matrix->group;
}

static void add_stream(void *context, const struct stream *stream)
{
	const struct matrix *matrix = context;

	matrix->cells[line_of(matrix, &stream->from)][line_of(matrix, &stream->to)] +=
		stream->bytes;
}

static int compare_labels(const void *left, const void *right)
{
	return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

/* Gives each label its position, and returns the labels of the lines. */
static json_t *order_labels(struct matrix *matrix)
{
	const char **sorted = allocate(json_object_size(matrix->positions), sizeof(*sorted));
	json_t *lines = json_array();
	size_t count = 0;
	const char *label;
	json_t *unset;

	json_object_foreach(matrix->positions, label, unset)
		sorted[count++] = label;
	qsort(sorted, count, sizeof(*sorted), compare_labels);
	matrix->group = ol_max((count + SIDE_MAX - 1) / SIDE_MAX, 1);
	for (size_t i = 0; i < count; i++) {
		const size_t last = ol_min(i + matrix->group, count) - 1;

		json_object_iter_set_new(matrix->positions, json_object_key_to_iter(sorted[i]),
					 json_integer((json_int_t)i));
		if (i % matrix->group == 0)
			json_array_append_new(lines, last == i ? json_string(sorted[i])
							       : json_sprintf("%s to %s", sorted[i],
									      sorted[last]));
	}
	free(sorted);
	return lines;
}

json_t *view_matrix(const struct ledger *ledger, const struct job *job)
{
	struct matrix matrix = {json_object(), 1, allocate(SIDE_MAX, sizeof(*matrix.cells))};
	json_t *rows = json_array();

	visit_streams(job, note_labels, &matrix);
	json_t *labels = order_labels(&matrix);
	visit_streams(job, add_stream, &matrix);
	for (size_t from = 0; from < json_array_size(labels); from++) {
		json_t *row = json_array();

		for (size_t to = 0; to < json_array_size(labels); to++)
			json_array_append_new(row,
					      json_integer(json_count(matrix.cells[from][to])));
		json_array_append_new(rows, row);
	}
	free(matrix.cells);
	json_decref(matrix.positions);
	return json_pack("{ss so so}", "unit", ledger->by_node ? "node" : "rank", "labels", labels,
			 "bytes", rows);
}
