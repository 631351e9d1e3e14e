#include "engine/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

#define WRAPPERS_MAX 4 /* scripts between a launcher and its rank */

static pid_t parent_of(pid_t process)
{
	char text[512];

	snprintf(text, sizeof(text), "/proc/%d/stat", process);
	FILE *file = fopen(text, "re");
	if (!file)
		return 0;
	const char *name_end = fgets(text, sizeof(text), file) ? strrchr(text, ')') : NULL;
	fclose(file);
	/* The name is followed by ") S PARENT". */
	return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/*
 * A launcher binds its ranks but keeps the job's set itself. Asking for every CPU instead would
 * escape a job that is confined by taskset and not by a control group.
 */
static void find_job_cpus(cpu_set_t *cores)
{
	pid_t ancestor = getppid();

	CPU_ZERO(cores);
	sched_getaffinity(getpid(), sizeof(*cores), cores);
	for (int level = 0; level <= WRAPPERS_MAX && ancestor > 0; level++) {
		cpu_set_t theirs;

		if (!sched_getaffinity(ancestor, sizeof(theirs), &theirs))
			CPU_OR(cores, cores, &theirs);
		if (CPU_COUNT(cores) > 1)
			break;
		ancestor = parent_of(ancestor);
	}
}

bool ol_engine_cores(const struct ol_settings *settings, cpu_set_t *cores)
{
	if (!CPU_COUNT(&settings->cores)) {
		find_job_cpus(cores);
		return false;
	}
	*cores = settings->cores;
	return true;
}

/* From Linux 6.12, a thread with a short slice preempts a computing one when it wakes. */
static void ask_for_short_slice(void)
{
	struct {
		uint32_t size;
		uint32_t policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime;
		uint64_t deadline;
		uint64_t period;
	} attributes = {0};

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.runtime = 200 * OL_US;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

bool ol_engine_place(const cpu_set_t *cores, bool dedicated)
{
	if (sched_setaffinity(0, sizeof(*cores), cores) && dedicated) {
		cpu_set_t job;

		ol_alert(
			"FI_ONLOAD_CORES names no CPU that this job may use; the engine shares the "
			"job's CPUs instead");
		find_job_cpus(&job);
		sched_setaffinity(0, sizeof(job), &job);
		dedicated = false;
	}
	if (!dedicated)
		ask_for_short_slice();
	ol_info("the engine runs on %s", dedicated ? "the onload cores" : "any CPU of the job");
	return dedicated;
}
