/* The provider counts only what it carries, so what the MPI keeps from it is told from settings. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

static bool is_one_of(const char *variable, const char *values)
{
	const char *given = getenv(variable);

	return given && strcasestr(values, text_of(" %s ", given));
}

static void report(const char *mpi, const char *traffic)
{
	warnx("not on the provider under %s: %s", mpi, traffic);
}

void report_other_routes(enum mpi mpi)
{
	static const char inside_nodes[] =
		"all traffic inside a node, which goes through the MPI's own shared memory";

	if (mpi & OPEN_MPI) {
		report("Open MPI", "shared windows, and windows from MPI_Win_allocate whose ranks "
				   "are all on one node, which are the MPI's own shared memory");
		if (!is_one_of("OMPI_MCA_btl", " self,ofi ofi,self ") ||
		    !is_one_of("OMPI_MCA_osc", " ^ucx "))
			report("Open MPI", "any windows that your OMPI_MCA_btl or OMPI_MCA_osc "
					   "sends elsewhere");
	}
	if ((mpi & MPICH) && !is_one_of("MPIR_CVAR_NOLOCAL", " 1 yes true on "))
		report("MPICH", inside_nodes);
	if (mpi & INTEL_MPI)
		report("Intel MPI",
		       is_one_of("I_MPI_FABRICS", " ofi ofi:ofi ")
			       ? "shared windows, which are the MPI's own shared memory"
			       : inside_nodes);
}
