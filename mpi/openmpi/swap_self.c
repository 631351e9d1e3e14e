/*
 * Before 4.1.5, osc/rdma hands a swap on the caller's own window to the network with no key, and
 * crashes. The provider runs other ranks' swaps as CPU atomics, so this one can be a CPU atomic
 * too.
 */
#include <string.h>

#include "mpi/openmpi/swap.h"

/* Keys of MPI_Win_get_attr. */
#define WIN_BASE 7
#define WIN_DISP_UNIT 9

static osc_swap_function *usual_swap;
static int (*type_size)(void *type, int *size);
static int (*get_attribute)(void *window, int key, void *value, int *found);
static int (*get_group)(void *window, void **group);
static int (*group_rank)(void *group, int *rank);
static int (*free_group)(void **group);

static int own_rank(void *window)
{
	void *group;
	int rank = -1;

	if (!get_group(window, &group)) {
		group_rank(group, &rank);
		free_group(&group);
	}
	return rank;
}

/* A dynamic window has base 0 and unit 1. */
static void *own_address(void *window, ptrdiff_t displacement)
{
	uintptr_t base = 0;
	const int *unit;
	int found;

	get_attribute(window, WIN_BASE, &base, &found);
	get_attribute(window, WIN_DISP_UNIT, &unit, &found);
	return (void *)(base + (uintptr_t)(displacement * *unit));
}

#define SWAP(type)                                                                                 \
	do {                                                                                       \
		type seen, wanted;                                                                 \
                                                                                                   \
		memcpy(&seen, compare, sizeof(seen));                                              \
		memcpy(&wanted, value, sizeof(wanted));                                            \
		seen = __sync_val_compare_and_swap((type *)address, seen, wanted);                 \
		memcpy(result, &seen, sizeof(seen));                                               \
	} while (0)

static int swap(const void *value, const void *compare, void *result, void *type, int target,
		ptrdiff_t displacement, void *window)
{
	int size = 0;

	/* osc/rdma gives only these two sizes to the network. */
	type_size(type, &size);
	if ((size != sizeof(uint32_t) && size != sizeof(uint64_t)) || target != own_rank(window))
		return usual_swap(value, compare, result, type, target, displacement, window);
	void *address = own_address(window, displacement);

	if (size == sizeof(uint32_t))
		SWAP(uint32_t);
	else
		SWAP(uint64_t);
	return MCA_SUCCESS;
}

void swap_locally_on_own_window(void)
{
	/* Each new window copies its operations from here. */
	struct osc_module *template = open_mpi_symbol("ompi_osc_rdma_module_rdma_template");

	if (!template)
		return;
	type_size = open_mpi_symbol("PMPI_Type_size");
	get_attribute = open_mpi_symbol("PMPI_Win_get_attr");
	get_group = open_mpi_symbol("PMPI_Win_get_group");
	group_rank = open_mpi_symbol("PMPI_Group_rank");
	free_group = open_mpi_symbol("PMPI_Group_free");
	usual_swap = template->compare_and_swap;
	template->compare_and_swap = swap;
}
