#include "cores.h"

/* A region is a socket, or a NUMA node where those are smaller. */
static hwloc_obj_type_t region_type(const struct node *node)
{
	return hwloc_get_nbobjs_by_type(node->topology, HWLOC_OBJ_NUMANODE) >
			       hwloc_get_nbobjs_by_type(node->topology, HWLOC_OBJ_PACKAGE)
		       ? HWLOC_OBJ_NUMANODE
		       : HWLOC_OBJ_PACKAGE;
}

static hwloc_obj_t next_region(const struct node *node, hwloc_obj_t region)
{
	return hwloc_get_next_obj_by_type(node->topology, region_type(node), region);
}

/*
 * Takes the last core within `area` that is free, since launchers fill a socket from its start.
 * The ranks keep at least one core there, or with `siblings` a thread of each core.
 */
static bool take_core(const struct node *node, hwloc_const_cpuset_t area, bool siblings,
		      hwloc_cpuset_t chosen)
{
	int depth = hwloc_get_type_or_below_depth(node->topology, HWLOC_OBJ_CORE);
	hwloc_cpuset_t threads = hwloc_bitmap_alloc();
	hwloc_obj_t core = NULL;
	hwloc_obj_t last = NULL;
	unsigned free_cores = 0;

	while ((core = hwloc_get_next_obj_covering_cpuset_by_depth(node->topology, area, depth,
								   core))) {
		hwloc_bitmap_and(threads, core->cpuset, node->job);
		if (hwloc_bitmap_weight(threads) > (siblings ? 1 : 0) &&
		    !hwloc_bitmap_intersects(threads, chosen)) {
			last = core;
			free_cores++;
		}
	}
	bool found = free_cores > (siblings ? 0 : 1);
	if (found) {
		hwloc_bitmap_and(threads, last->cpuset, node->job);
		if (siblings)
			hwloc_bitmap_only(threads, (unsigned)hwloc_bitmap_last(threads));
		hwloc_bitmap_or(chosen, chosen, threads);
	}
	hwloc_bitmap_free(threads);
	return found;
}

/* At most one core from each region that is near the adapter, or from each that is not. */
static unsigned take_round(const struct node *node, bool near, unsigned count, bool siblings,
			   hwloc_cpuset_t chosen)
{
	unsigned taken = 0;

	for (hwloc_obj_t region = NULL; taken < count && (region = next_region(node, region));)
		if (hwloc_bitmap_intersects(region->cpuset, node->adapter) == near)
			taken += take_core(node, region->cpuset, siblings, chosen);
	return taken;
}

unsigned choose_cores(const struct node *node, unsigned count, bool siblings, hwloc_cpuset_t chosen)
{
	unsigned taken = 0;

	while (taken < count) {
		unsigned before = taken;

		taken += take_round(node, true, count - taken, siblings, chosen);
		taken += take_round(node, false, count - taken, siblings, chosen);
		/* Each region is down to its last core. */
		if (taken == before && !take_core(node, node->job, siblings, chosen))
			break;
		taken += taken == before;
	}
	return taken;
}

/* `result` becomes the part of `cpus` in the regions that `binding` touches, or else all of it. */
static void keep_near(const struct node *node, hwloc_const_cpuset_t binding,
		      hwloc_const_cpuset_t cpus, hwloc_cpuset_t result)
{
	hwloc_cpuset_t near = hwloc_bitmap_alloc();

	for (hwloc_obj_t region = NULL; (region = next_region(node, region));)
		if (hwloc_bitmap_intersects(region->cpuset, binding))
			hwloc_bitmap_or(near, near, region->cpuset);
	hwloc_bitmap_and(near, near, cpus);
	hwloc_bitmap_copy(result, hwloc_bitmap_iszero(near) ? cpus : near);
	hwloc_bitmap_free(near);
}

void place_rank(const struct node *node, hwloc_const_cpuset_t chosen, hwloc_cpuset_t binding,
		hwloc_cpuset_t engine)
{
	if (hwloc_bitmap_isincluded(binding, chosen)) {
		hwloc_cpuset_t others = hwloc_bitmap_alloc();

		hwloc_bitmap_andnot(others, node->job, chosen);
		keep_near(node, binding, others, binding);
		hwloc_bitmap_free(others);
	} else {
		hwloc_bitmap_andnot(binding, binding, chosen);
	}
	keep_near(node, binding, chosen, engine);
}
