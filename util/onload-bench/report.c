#include "report.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

#define JSON_FORMAT_VERSION 1
#define ROW_START "%-18s %8s  %-26s %-*s "

static struct short_text libfabric_version(void)
{
	struct short_text version;

	snprintf(version.text, sizeof(version.text), "%u.%u", FI_MAJOR(fi_version()),
		 FI_MINOR(fi_version()));
	return version;
}

static int label_width(const struct options *options)
{
	size_t width = strlen("contestant");

	for (size_t i = 0; i < options->contestant_count; i++)
		width = ol_max(width, strlen(options->contestants[i].label));
	return (int)width;
}

void report_table_head(const struct options *options)
{
	if (options->mpi)
		printf("# %zu rounds. Near and far cores are kept apart, with their rounds in "
		       "brackets. ",
		       (size_t)options->rounds);
	else
		printf("# libfabric %s, %zu rounds, CPUs %d and %d%s. ", libfabric_version().text,
		       (size_t)options->rounds, options->cpus[0],
		       options->cpus[options->cpu_count > 1],
		       options->connect ? ", rank 1 on the other host" : "");
	puts("Spread is (max - min) / median.");
	printf(ROW_START "%9s %7s  %s\n", "measure", "at", "figure", label_width(options),
	       "contestant", "median", "spread", "first / best other");
}

static void print_row(const struct options *options, const struct point *point, size_t figure,
		      const struct entry *entry)
{
	const struct figure *const what = &point->measure->figures[figure];
	const struct comparison comparison = point_compare(point, figure);
	char title[64];

	if (point->distance)
		snprintf(title, sizeof(title), "%s, %s, %s (%zu)", what->name, what->unit,
			 point->distance, entry->rounds);
	else
		snprintf(title, sizeof(title), "%s, %s", what->name, what->unit);
	printf(ROW_START, point->measure->name, point_value_text(point).text, title,
	       label_width(options), entry->label);
	if (entry->status != STATUS_OK) {
		printf("%s: %s\n", status_name(entry->status), entry->text);
		return;
	}
	const struct summary summary = entry_summary(entry, figure);

	printf("%9s %6.0f%%", figure_text(summary.median).text, summary.spread);
	if (entry == point->entries && comparison.best_other)
		printf("  %sx %s", figure_text(comparison.ratio).text,
		       comparison.best_other->label);
	putchar('\n');
}

void report_table_rows(const struct options *options, const struct point *point)
{
	for (size_t figure = 0; figure < measure_figure_count(point->measure); figure++)
		for (size_t i = 0; i < point->entry_count; i++)
			if (!figure || point->entries[i].status == STATUS_OK)
				print_row(options, point, figure, &point->entries[i]);
	fflush(stdout);
}

static json_t *number(double value)
{
	return isfinite(value) ? json_real(value) : json_null();
}

static json_t *numbers(const double *values, size_t count)
{
	json_t *const array = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(array, number(values[i]));
	return array;
}

static json_t *describe_entry(const struct entry *entry, size_t figure)
{
	if (entry->status != STATUS_OK)
		return json_pack("{ss ss ss}", "contestant", entry->label, "status",
				 status_name(entry->status), "reason", entry->text);

	const struct summary summary = entry_summary(entry, figure);

	return json_pack("{ss ss ss so so so so so}", "contestant", entry->label, "status", "ok",
			 "provider", entry->text, "median", number(summary.median), "min",
			 number(summary.low), "max", number(summary.high), "spread_percent",
			 number(summary.spread), "samples",
			 numbers(entry->samples[figure], entry->rounds));
}

static json_t *describe_figure(const struct point *point, size_t figure)
{
	const struct measure *const measure = point->measure;
	const struct figure *const what = &measure->figures[figure];
	const struct comparison comparison = point_compare(point, figure);
	json_t *const entries = json_array();

	for (size_t i = 0; i < point->entry_count; i++) {
		const struct entry *entry = &point->entries[i];
		json_t *const described = describe_entry(entry, figure);

		if (point->distance)
			json_object_set_new(described, "cache_line_ns",
					    numbers(entry->crossings, entry->rounds));
		json_array_append_new(entries, described);
	}
	json_t *const result = json_pack(
		"{ss ss ss ss so so ss?}", "measure", measure->name, "figure", what->name, "unit",
		what->unit, "better", what->better == HIGHER ? "higher" : "lower", "contestants",
		entries, "ratio", number(comparison.best_other ? comparison.ratio : NAN),
		"best_other", comparison.best_other ? comparison.best_other->label : NULL);

	if (point->distance)
		json_object_set_new(result, "distance", json_string(point->distance));
	if (measure->parameter != PARAMETER_NONE)
		json_object_set_new(result,
				    measure->parameter == PARAMETER_BYTES ? "bytes" : "entries",
				    json_integer((json_int_t)point->value));
	return result;
}

void report_json(const struct options *options, const struct point *points, size_t count)
{
	json_t *const results = json_array();
	json_t *const cpus = json_array();

	for (size_t i = 0; i < options->cpu_count; i++)
		json_array_append_new(cpus, json_integer(options->cpus[i]));
	for (size_t i = 0; i < count; i++)
		for (size_t figure = 0; figure < measure_figure_count(points[i].measure); figure++)
			json_array_append_new(results, describe_figure(&points[i], figure));
	json_t *const report =
		json_pack("{si ss si si so so}", "format", JSON_FORMAT_VERSION, "libfabric",
			  libfabric_version().text, "rounds", (int)options->rounds, "hosts",
			  options->connect ? 2 : 1, "cpus", cpus, "results", results);

	if (!report || json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6)))
		errx(EXIT_FAILURE, "cannot write the report");
	putchar('\n');
	json_decref(report);
}
