/*
 * onload-bench: runs each measure for each contestant in turn, round after round. This process only
 * coordinates. It never starts libfabric, so that every rank forked from it starts afresh.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mpis.h"
#include "remote.h"
#include "report.h"
#include "support.h"

#define ERASE_LINE "\r\033[K"

struct run {
	struct options options;
	struct point *points;
	size_t point_count; /* finished so far */
	size_t points_planned;
	uint64_t start;
};

static void show_progress(const struct run *run, const struct point *point, size_t round,
			  const struct entry *entry)
{
	const double rounds = (double)run->options.rounds;
	const double done =
		((double)run->point_count + (double)round / rounds) / (double)run->points_planned;

	if (!run->options.progress)
		return;
	fprintf(stderr, ERASE_LINE "%3.0f%% %s %s, round %zu, %.24s", 100 * done,
		point->measure->name, point_value_text(point).text, round + 1, entry->label);
	if (done > 0)
		fprintf(stderr, ", %.0f s left",
			(double)(ol_now() - run->start) / OL_SECOND * (1 - done) / done);
}

static void run_point(struct run *run, size_t measure_index, size_t value)
{
	const struct options *const options = &run->options;
	struct point *const point = &run->points[run->point_count];
	struct trial trial = {.measure = measure_index,
			      .value = value,
			      .duration = options->duration,
			      .iterations = options->iterations,
			      .window = options->window};

	point->measure = measure_at(measure_index);
	point->value = value;
	point->entry_count = point->measure->bare ? 1 : options->contestant_count;
	for (size_t i = 0; i < point->entry_count; i++)
		point->entries[i].label =
			point->measure->bare ? "-" : options->contestants[i].label;
	for (size_t round = 0; round < options->rounds; round++) {
		for (size_t turn = 0; turn < point->entry_count; turn++) {
			/* The order rotates, so that nobody always follows the same rival. */
			trial.contestant = (round + turn) % point->entry_count;
			struct entry *const entry = &point->entries[trial.contestant];

			if (entry->status != STATUS_OK)
				continue;
			show_progress(run, point, round, entry);
			const struct note result = trial_run(options, &trial);

			entry_add(entry, &result);
		}
	}
	run->point_count++;
	if (options->progress)
		fputs(ERASE_LINE, stderr);
	if (!options->json)
		report_table_rows(options, point);
}

static void run_measure(struct run *run, size_t index)
{
	const struct values values = options_values(&run->options, measure_at(index));
	const struct point *const first = &run->points[run->point_count];

	for (size_t i = 0; i < values.count; i++)
		run_point(run, index, values.at[i]);
	if (run->options.plot_folder)
		report_plots(run->options.plot_folder, first, values.count);
}

static void compare_providers(struct run *run)
{
	run->points_planned = options_point_count(&run->options);
	run->points = allocate(run->points_planned, sizeof(*run->points));
	run->start = ol_now();
	if (!run->options.json)
		report_table_head(&run->options);
	for (size_t i = 0; measure_at(i); i++)
		if (run->options.chosen[i])
			run_measure(run, i);
}

static void compare_mpis(struct run *run)
{
	run->point_count = mpi_run_rounds(&run->options, &run->points);
	if (run->options.json)
		return;
	report_table_head(&run->options);
	for (size_t i = 0; i < run->point_count; i++)
		report_table_rows(&run->options, &run->points[i]);
}

static bool has_any_figure(const struct run *run)
{
	for (size_t i = 0; i < run->point_count; i++)
		for (size_t j = 0; j < run->points[i].entry_count; j++)
			if (run->points[i].entries[j].status == STATUS_OK)
				return true;
	return false;
}

int main(int argc, char **argv)
{
	static struct run run;
	const struct options *const options = &run.options;

	options_parse(&run.options, argc, argv);
	if (options->listen) {
		remote_serve(options);
		return EXIT_SUCCESS;
	}
	if (options->plot_folder && ((mkdir(options->plot_folder, 0777) && errno != EEXIST) ||
				     access(options->plot_folder, W_OK | X_OK)))
		errx(EXIT_FAILURE, "cannot write in %s: %m", options->plot_folder);
	if (options->mpi)
		compare_mpis(&run);
	else
		compare_providers(&run);
	if (options->json)
		report_json(options, run.points, run.point_count);
	if (fflush(stdout) || ferror(stdout))
		errx(EXIT_FAILURE, "cannot write the report: %m");
	if (options->connect)
		remote_finish(options);
	if (!has_any_figure(&run))
		errx(EXIT_FAILURE, "no contestant gave a figure");
	return EXIT_SUCCESS;
}
