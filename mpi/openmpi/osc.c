/*
 * Chooses between Open MPI 4's two components for windows, since no setting is right for every
 * program. osc/rdma hangs on some dynamic windows over several nodes, and osc/pt2pt refuses
 * MPI_THREAD_MULTIPLE. So a window goes to osc/pt2pt unless one of its processes has that level.
 */
#include "mpi/openmpi/swap.h"

/* Above osc/pt2pt's 10 and below osc/sm's 100. */
#define PRIORITY 50

static int thread_multiple;
static const struct osc_component *rdma;
static const struct osc_component *pt2pt;
static int (*allreduce)(const void *, void *, int, void *, void *, void *);
static void *int_type;
static void *max_operation;

static int start(bool progress_threads, bool is_thread_multiple)
{
	thread_multiple = is_thread_multiple;
	rdma = open_mpi_symbol("mca_osc_rdma_component");
	pt2pt = open_mpi_symbol("mca_osc_pt2pt_component");
	allreduce = open_mpi_symbol("PMPI_Allreduce");
	int_type = open_mpi_symbol("ompi_mpi_int");
	max_operation = open_mpi_symbol("ompi_mpi_op_max");
	/* Version 5 has no osc/pt2pt, and the user may have left either out. */
	if (!rdma || !pt2pt || !allreduce || !int_type || !max_operation)
		return MCA_NOT_AVAILABLE;
	swap_locally_on_own_window();
	return MCA_SUCCESS;
}

static int query(void *window, void **base, size_t size, int unit, void *communicator, void *info,
		 int flavor)
{
	return pt2pt->query(window, base, size, unit, communicator, info, flavor) < 0 ? -1
										      : PRIORITY;
}

/* The processes of one job can have different thread levels, and must all choose alike. */
static int choose(void *window, void **base, size_t size, int unit, void *communicator, void *info,
		  int flavor, int *model)
{
	int any_multiple;
	const int error = allreduce(&thread_multiple, &any_multiple, 1, int_type, max_operation,
				    communicator);

	if (error)
		return error;
	const struct osc_component *chosen = any_multiple ? rdma : pt2pt;

	if (chosen == pt2pt)
		buffer_swap_replies(pt2pt);
	return chosen->select(window, base, size, unit, communicator, info, flavor, model);
}

static int finish(void)
{
	stop_buffering_swap_replies();
	return MCA_SUCCESS;
}

MCA_EXPORT struct osc_component mca_osc_onload_component = {
	.base = {MCA_COMPONENT("osc", 3)},
	.init = start,
	.query = query,
	.select = choose,
	.finalize = finish,
};
