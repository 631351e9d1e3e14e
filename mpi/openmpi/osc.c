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

static void *(*start_cm)(int *priority, bool progress_threads, bool thread_multiple);
static int (*start_btls)(bool progress_threads, bool thread_multiple);

static void *start_btls_and_cm(int *priority, bool progress_threads, bool is_thread_multiple)
{
	start_btls(progress_threads, is_thread_multiple);
	return start_cm(priority, progress_threads, is_thread_multiple);
}

/*
 * From 5.0.0 to 5.0.8 only pml/ob1 starts the btls, so under pml/cm no window can be made. They
 * must start before the ranks exchange their addresses, and a second start does nothing.
 */
static int provide_btls(void)
{
	struct pml_component *cm = open_mpi_symbol("mca_pml_cm_component");

	start_btls = open_mpi_symbol("mca_bml_base_init");
	if (open_mpi_major_version() == 5 && cm && start_btls && cm->init != start_btls_and_cm) {
		start_cm = cm->init;
		cm->init = start_btls_and_cm;
	}
	return MCA_SUCCESS;
}

/* Open MPI unloads this component, but may keep pml/cm for a later session. */
static int restore_cm(void)
{
	struct pml_component *cm = open_mpi_symbol("mca_pml_cm_component");

	if (cm && cm->init == start_btls_and_cm)
		cm->init = start_cm;
	return MCA_SUCCESS;
}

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
	.base = {MCA_COMPONENT("osc", 3), .open = provide_btls, .close = restore_cm},
	.init = start,
	.query = query,
	.select = choose,
	.finalize = finish,
};
