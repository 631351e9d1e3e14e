/* The choice of onload cores, on machines that this one is not. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/compiler.h"
#include "util/onload-run/cores.h"

#define TWO_SOCKETS "pack:2 numa:1 core:4 pu:1"
/* As Linux numbers them on x86: CPU n and CPU n + 8 share a core. */
#define TWO_SOCKETS_SMT "pack:2 numa:1 core:4 pu:2(indexes=2*8:1*2)"
#define FOUR_NUMA_NODES "pack:1 numa:4 core:2 pu:1"

static const struct choice {
	const char *name;
	const char *topology;
	const char *job;
	const char *adapter;
	unsigned count;
	bool siblings;
	unsigned found;
	const char *chosen;
	/* One rank: the launcher's binding, and the outcome. */
	const char *bound;
	const char *moved;
	const char *engine;
} choices[] = {
	{"with no adapter, the first socket's last core", TWO_SOCKETS, "0-7", "", 1, false, 1, "3",
	 "0", "0", "3"},
	{"the adapter's socket comes first", TWO_SOCKETS, "0-7", "4-7", 1, false, 1, "7", "0", "0",
	 "7"},
	{"each socket's ranks get their own core", TWO_SOCKETS, "0-7", "4-7", 2, false, 2, "3,7",
	 "1", "1", "3"},
	{"an odd core goes near the adapter", TWO_SOCKETS, "0-7", "4-7", 3, false, 3, "3,6-7", "4",
	 "4", "6-7"},
	{"an unbound rank loses just the onload cores", TWO_SOCKETS, "0-7", "", 2, false, 2, "3,7",
	 "0-7", "0-2,4-6", "3,7"},
	{"a rank bound to an onload core moves within its socket", TWO_SOCKETS, "0-7", "", 2, false,
	 2, "3,7", "7", "4-6", "7"},
	{"the cpuset outweighs the adapter", TWO_SOCKETS, "0-2", "4-7", 2, false, 2, "1-2", "2",
	 "0", "1-2"},
	{"a cpuset with one core in each socket", TWO_SOCKETS, "1,5", "", 1, false, 1, "5", "5",
	 "1", "5"},
	{"the ranks keep a core", TWO_SOCKETS, "0-7", "", 8, false, 7, "1-7", "5", "0", "1-3"},
	{"a whole core has both its threads", TWO_SOCKETS_SMT, "0-15", "", 1, false, 1, "3,11",
	 "0-3,8-11", "0-2,8-10", "3,11"},
	{"but none outside the cpuset", TWO_SOCKETS_SMT, "0-7", "", 1, false, 1, "3", "0", "0",
	 "3"},
	{"siblings leave each rank its core", TWO_SOCKETS_SMT, "0-15", "4-7,12-15", 3, true, 3,
	 "11,14-15", "7,15", "7", "14-15"},
	{"every core can give a sibling, and only one", TWO_SOCKETS_SMT, "0-15", "", 9, true, 8,
	 "8-15", "0,8", "0", "8-11"},
	{"a sibling outside the cpuset is not idle", TWO_SOCKETS_SMT, "0-8", "", 2, true, 1, "8",
	 "4", "4", "8"},
	{"there are no siblings without SMT", TWO_SOCKETS, "0-7", "", 1, true, 0, "", "0", "0", ""},
	{"NUMA nodes within a socket count as regions", FOUR_NUMA_NODES, "0-7", "4-5", 2, false, 2,
	 "1,5", "4", "4", "5"},
	{"a machine with no sockets or cores listed", "pu:3", "0-2", "", 1, false, 1, "2", "2",
	 "0-1", "2"},
};

static hwloc_cpuset_t cpus_of(const char *list)
{
	hwloc_cpuset_t cpus = hwloc_bitmap_alloc();

	assert_int_equal(hwloc_bitmap_list_sscanf(cpus, list), 0);
	return cpus;
}

static void expect_and_free(hwloc_cpuset_t cpus, const char *expected)
{
	char list[64];

	hwloc_bitmap_list_snprintf(list, sizeof(list), cpus);
	hwloc_bitmap_free(cpus);
	assert_string_equal(list, expected);
}

static void test_choice(void **state)
{
	const struct choice *choice = *state;
	hwloc_cpuset_t job = cpus_of(choice->job);
	hwloc_cpuset_t adapter = cpus_of(choice->adapter);
	hwloc_cpuset_t binding = cpus_of(choice->bound);
	hwloc_cpuset_t chosen = hwloc_bitmap_alloc();
	hwloc_cpuset_t engine = hwloc_bitmap_alloc();
	struct node node = {.job = job, .adapter = adapter};

	assert_int_equal(hwloc_topology_init(&node.topology), 0);
	assert_int_equal(hwloc_topology_set_synthetic(node.topology, choice->topology), 0);
	assert_int_equal(hwloc_topology_load(node.topology), 0);

	assert_int_equal(choose_cores(&node, choice->count, choice->siblings, chosen),
			 choice->found);
	place_rank(&node, chosen, binding, engine);
	expect_and_free(chosen, choice->chosen);
	expect_and_free(binding, choice->moved);
	expect_and_free(engine, choice->engine);
	hwloc_bitmap_free(job);
	hwloc_bitmap_free(adapter);
	hwloc_topology_destroy(node.topology);
}

int main(void)
{
	struct CMUnitTest tests[ol_count_of(choices)];

	for (size_t i = 0; i < ol_count_of(choices); i++)
		tests[i] = (struct CMUnitTest){.name = choices[i].name,
					       .test_func = test_choice,
					       .initial_state = (void *)&choices[i]};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
