/* Applies the choice of onload cores to the node that this process is on. */
#include <err.h>
#include <glob.h>
#include <hwloc/linux.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "cores.h"
#include "run.h"

static bool is_active(const char *state_path)
{
	FILE *file = fopen(state_path, "re");
	char state[32] = "";

	if (!file)
		return false;
	bool active = fgets(state, sizeof(state), file) && strstr(state, ": ACTIVE");
	fclose(file);
	return active;
}

/* The CPUs near FI_ONLOAD_DEVICE, or else near any device with an active port. */
static hwloc_cpuset_t adapter_cpus(void)
{
	const char *given = getenv("FI_ONLOAD_DEVICE");
	const char *name = given ? given + strspn(given, " ") : "";
	int length = (int)strcspn(name, ": ");
	hwloc_cpuset_t all = hwloc_bitmap_alloc();
	hwloc_cpuset_t one = hwloc_bitmap_alloc();
	glob_t ports;

	if (glob(text_of("/sys/class/infiniband/%.*s%s/ports/*/state", length, name,
			 length ? "" : "*"),
		 0, NULL, &ports))
		return all;
	for (char **state = ports.gl_pathv; *state; state++) {
		if (!is_active(*state))
			continue;
		const char *path = text_of("%s/../../device/local_cpus", dirname(*state));
		if (!hwloc_linux_read_path_as_cpumask(path, one))
			hwloc_bitmap_or(all, all, one);
	}
	globfree(&ports);
	return all;
}

static hwloc_cpuset_t binding_of(hwloc_topology_t topology, pid_t process)
{
	hwloc_cpuset_t cpus = hwloc_bitmap_alloc();

	if (hwloc_get_proc_cpubind(topology, process, cpus, 0))
		err(EXIT_REFUSED, "cannot read the CPUs of process %d", (int)process);
	hwloc_bitmap_and(cpus, cpus, hwloc_topology_get_allowed_cpuset(topology));
	return cpus;
}

static char *cpu_list(hwloc_const_cpuset_t cpus)
{
	char *list;

	if (hwloc_bitmap_list_asprintf(&list, cpus) < 0)
		refuse("out of memory");
	return list;
}

void take_onload_cores(const struct options *options)
{
	struct node node = {.adapter = adapter_cpus()};

	if (hwloc_topology_init(&node.topology) || hwloc_topology_load(node.topology))
		err(EXIT_REFUSED, "cannot read this node's topology");
	/* A rank is bound already; the launcher's daemon still has the job's CPUs. */
	node.job = binding_of(node.topology, options->rank ? ol_process_launcher() : getpid());

	hwloc_cpuset_t chosen = hwloc_bitmap_alloc();
	unsigned found = choose_cores(&node, options->cores, options->siblings, chosen);
	if (found < options->cores)
		refuse("--onload-cores %u: the job's CPUs on this node (%s) have only %u %s",
		       options->cores, cpu_list(node.job), found,
		       options->siblings ? "cores with a second hardware thread"
					 : "cores to spare beside one for the ranks");

	hwloc_cpuset_t engine = hwloc_bitmap_dup(chosen);
	if (options->rank) {
		hwloc_cpuset_t binding = binding_of(node.topology, getpid());

		place_rank(&node, chosen, binding, engine);
		if (hwloc_set_cpubind(node.topology, binding, HWLOC_CPUBIND_PROCESS))
			err(EXIT_REFUSED, "cannot move to CPUs %s", cpu_list(binding));
	}
	set_variable(options, "FI_ONLOAD_CORES", cpu_list(engine));
}
