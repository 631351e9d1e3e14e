/* The choice of onload cores. It reads nothing but its arguments, so a node's ranks all agree. */
#ifndef ONLOAD_RUN_CORES_H
#define ONLOAD_RUN_CORES_H

#include <hwloc.h>
#include <stdbool.h>

struct node {
	hwloc_topology_t topology;
	hwloc_const_cpuset_t job;     /* the CPUs that the job may use here */
	hwloc_const_cpuset_t adapter; /* those near the RDMA device; empty if there is none */
};

/*
 * Adds to `chosen` the CPUs of `count` whole cores, or with `siblings` one hardware thread from
 * each of `count` cores. They are spread over the job's sockets or NUMA nodes, the adapter's first.
 * Returns how many it found: fewer, if the ranks would be left with nothing.
 */
unsigned choose_cores(const struct node *node, unsigned count, bool siblings,
		      hwloc_cpuset_t chosen);

/*
 * `binding` is what the launcher gave a rank, and becomes where that rank is to run. `engine`
 * becomes those of the chosen CPUs that are to serve it.
 */
void place_rank(const struct node *node, hwloc_const_cpuset_t chosen, hwloc_cpuset_t binding,
		hwloc_cpuset_t engine);

#endif
