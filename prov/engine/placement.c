#include "engine/placement.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"

#define ANCESTORS_MAX 5 /* that are asked while only one CPU has been found */

/*
 * A launcher binds its ranks but keeps the job's set itself. Asking for every CPU instead would
 * escape a job that is confined by taskset and not by a control group.
 */
static void find_job_cpus(cpu_set_t *cores)
{
	pid_t ancestor = ol_process_launcher();

	CPU_ZERO(cores);
	sched_getaffinity(getpid(), sizeof(*cores), cores);
	for (int level = 0; level < ANCESTORS_MAX && ancestor > 0; level++) {
		cpu_set_t theirs;

		if (!sched_getaffinity(ancestor, sizeof(theirs), &theirs))
			CPU_OR(cores, cores, &theirs);
		if (CPU_COUNT(cores) > 1)
			break;
		ancestor = ol_process_parent(ancestor);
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
