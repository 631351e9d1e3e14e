/* One SVG for each figure: medians joined by lines, with whiskers from the least to the most. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "report.h"
#include "support.h"

#define WIDTH 760
#define LEFT 70
#define RIGHT (WIDTH - 30)
#define TOP 50
#define BOTTOM 370
#define LEGEND_TOP (BOTTOM + 50)
#define LEGEND_LINE 18
#define LABELS_MAX 10

/* Okabe and Ito's, which people with colour blindness can tell apart. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
				      "#e69f00", "#56b4e9", "#000000", "#999999"};

struct plot {
	FILE *file;
	const struct point *points;
	size_t count;
	size_t figure;
	bool logarithmic;
	double low; /* the axis, in exponents if it is logarithmic */
	double high;
	double step;
};

static void choose_axis(struct plot *plot)
{
	double least = INFINITY;
	double most = 0;

	for (const struct point *point = plot->points; point < plot->points + plot->count;
	     point++) {
		for (size_t i = 0; i < point->entry_count; i++) {
			if (point->entries[i].status != STATUS_OK)
				continue;
			least = fmin(least, entry_summary(&point->entries[i], plot->figure).low);
			most = fmax(most, entry_summary(&point->entries[i], plot->figure).high);
		}
	}
	plot->logarithmic = least > 0 && most > 30 * least;
	if (plot->logarithmic) {
		plot->low = floor(log10(least));
		plot->high = ceil(log10(most));
		plot->step = 1;
		return;
	}
	most = most > 0 ? most : 1;
	plot->step = pow(10, floor(log10(most)));
	plot->step /= most < 2 * plot->step ? 5 : most < 5 * plot->step ? 2 : 1;
	plot->high = ceil(most / plot->step) * plot->step;
}

static double y_on_axis(const struct plot *plot, double position)
{
	return BOTTOM - (BOTTOM - TOP) * (position - plot->low) / (plot->high - plot->low);
}

static double y_of(const struct plot *plot, double value)
{
	return y_on_axis(plot, plot->logarithmic ? log10(value) : fmax(value, 0));
}

static double x_of(const struct plot *plot, size_t nth_point)
{
	return LEFT + (RIGHT - LEFT) * ((double)nth_point + 0.5) / (double)plot->count;
}

static void write_text(const struct plot *plot, double x, double y, const char *anchor,
		       const char *text)
{
	fprintf(plot->file, "<text x='%.1f' y='%.1f' text-anchor='%s'>", x, y, anchor);
	for (; *text; text++) {
		if (*text == '<' || *text == '>' || *text == '&')
			fprintf(plot->file, "&#%d;", *text);
		else
			fputc(*text, plot->file);
	}
	fputs("</text>\n", plot->file);
}

static void draw_line(const struct plot *plot, double x1, double y1, double x2, double y2,
		      const char *colour)
{
	fprintf(plot->file, "<line x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f' stroke='%s'/>\n", x1, y1,
		x2, y2, colour);
}

static void draw_dot(const struct plot *plot, double x, double y, const char *colour)
{
	fprintf(plot->file, "<circle cx='%.1f' cy='%.1f' r='3.5' fill='%s'/>\n", x, y, colour);
}

static void draw_axes(const struct plot *plot)
{
	const struct measure *const measure = plot->points->measure;
	const struct figure *const figure = &measure->figures[plot->figure];
	const long ticks = lround((plot->high - plot->low) / plot->step);
	char title[160];

	snprintf(title, sizeof(title), "%s: %s, %s (%s is better)", measure->name, figure->name,
		 figure->unit, figure->better == HIGHER ? "higher" : "lower");
	write_text(plot, LEFT, TOP - 22, "start", title);
	for (long tick = 0; tick <= ticks; tick++) {
		const double position = plot->low + (double)tick * plot->step;
		const double y = y_on_axis(plot, position);

		draw_line(plot, LEFT, y, RIGHT, y, "#dddddd");
		write_text(plot, LEFT - 8, y + 4, "end",
			   figure_text(plot->logarithmic ? pow(10, position) : position).text);
	}
	for (size_t i = 0; i < plot->count; i += (plot->count - 1) / LABELS_MAX + 1)
		write_text(plot, x_of(plot, i), BOTTOM + 20, "middle",
			   point_value_text(&plot->points[i]).text);
}

static void draw_contestant(const struct plot *plot, size_t index)
{
	const char *const colour = colours[index % ol_count_of(colours)];
	const double centre = (double)(plot->points->entry_count - 1) / 2;
	const double shift = plot->count == 1 ? 36 * ((double)index - centre) : 0;
	const double legend_y = LEGEND_TOP + LEGEND_LINE * (double)index;
	enum status trouble = STATUS_OK;
	double previous_y = NAN;

	for (size_t i = 0; i < plot->count; i++) {
		const struct entry *const entry = &plot->points[i].entries[index];

		if (entry->status != STATUS_OK) {
			trouble = entry->status;
			previous_y = NAN;
			continue;
		}
		const struct summary summary = entry_summary(entry, plot->figure);
		const double x = x_of(plot, i) + shift;
		const double y = y_of(plot, summary.median);

		if (!isnan(previous_y))
			draw_line(plot, x_of(plot, i - 1), previous_y, x, y, colour);
		draw_line(plot, x, y_of(plot, summary.low), x, y_of(plot, summary.high), colour);
		draw_dot(plot, x, y, colour);
		previous_y = y;
	}
	draw_dot(plot, LEFT, legend_y - 4, colour);
	write_text(plot, LEFT + 10, legend_y, "start", plot->points->entries[index].label);
	if (trouble != STATUS_OK)
		write_text(plot, RIGHT, legend_y, "end", status_name(trouble));
}

void report_plots(const char *folder, const struct point *points, size_t count)
{
	const struct measure *const measure = points->measure;

	for (size_t figure = 0; figure < measure_figure_count(measure); figure++) {
		struct plot plot = {.points = points, .count = count, .figure = figure};
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s-%s.svg", folder, measure->name,
			 measure->figures[figure].name);
		plot.file = fopen(path, "we");
		if (!plot.file)
			errx(EXIT_FAILURE, "cannot write %s: %m", path);
		fprintf(plot.file,
			"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' "
			"font-family='sans-serif' font-size='13'>\n"
			"<rect width='100%%' height='100%%' fill='white'/>\n",
			WIDTH, LEGEND_TOP + LEGEND_LINE * points->entry_count);
		choose_axis(&plot);
		draw_axes(&plot);
		for (size_t i = 0; i < points->entry_count; i++)
			draw_contestant(&plot, i);
		fputs("</svg>\n", plot.file);
		if (ferror(plot.file) | fclose(plot.file))
			errx(EXIT_FAILURE, "cannot write %s: %m", path);
	}
}
