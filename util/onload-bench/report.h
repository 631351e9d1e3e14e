/* The results as a table, as JSON and as plots. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "results.h"

void report_table_head(const struct options *options);
void report_table_rows(const struct options *options, const struct point *point);

void report_json(const struct options *options, const struct point *points, size_t count);

/* Writes FOLDER/MEASURE-FIGURE.svg for each figure. The points are of one measure. */
void report_plots(const char *folder, const struct point *points, size_t count);

#endif
