#include "measure.h"

#include "mpi/bench/bench.h"

static const struct family {
	const char *name;
	const struct measure *measures;
} families[] = {
	{"messages", message_measures},	 {"one-sided", onesided_measures},
	{"matching", matching_measures}, {"overlap", overlap_measures},
	{"idle", idle_measures},	 {"scale", scale_measures},
	{"cores", thread_measures},	 {"counted", counted_measures},
	{"light", light_measures},
};

#define MPI_MEASURE(function, text, sizes, figure, unit, better, what)                             \
	{text, what, .parameter = sizeof(sizes) > 1 ? PARAMETER_BYTES : PARAMETER_NONE,            \
	 .defaults = (sizes), .figures = {{figure, unit, better}}},

static const struct measure mpi_measures[] = {BENCH_MEASURES(MPI_MEASURE)};
static bool of_mpi;

void measures_switch_to_mpi(void)
{
	of_mpi = true;
}

static const struct measure *find(size_t index, const char **family)
{
	if (of_mpi) {
		*family = "mpi";
		return index < ol_count_of(mpi_measures) ? &mpi_measures[index] : NULL;
	}
	for (size_t i = 0; i < ol_count_of(families); i++) {
		*family = families[i].name;
		for (const struct measure *measure = families[i].measures; measure->name; measure++)
			if (!index--)
				return measure;
	}
	return NULL;
}

const struct measure *measure_at(size_t index)
{
	const char *family;

	return index < MEASURES_MAX ? find(index, &family) : NULL;
}

const char *measure_family(size_t index)
{
	const char *family;

	find(index, &family);
	return family;
}

size_t measure_figure_count(const struct measure *measure)
{
	size_t count = 0;

	while (count < FIGURES_MAX && measure->figures[count].name)
		count++;
	return count;
}
