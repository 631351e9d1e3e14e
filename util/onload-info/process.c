/* What the kernel lets a process of this user do: cores, locked memory, cross-process copy. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/placement.h"
#include "info.h"
#include "link/verbs/memlock.h"
#include "link/verbs/verbs.h"

#define LIST_MAX 512

static const char *cpu_list(const cpu_set_t *cpus, char list[LIST_MAX])
{
	int length = 0;

	*list = '\0';
	for (int cpu = 0; cpu < CPU_SETSIZE && length < LIST_MAX; cpu++) {
		if (!CPU_ISSET(cpu, cpus))
			continue;
		if (!cpu || !CPU_ISSET(cpu - 1, cpus))
			length += snprintf(list + length, LIST_MAX - length, "%s%d",
					   length ? "," : "", cpu);
		else if (!CPU_ISSET(cpu + 1, cpus))
			length += snprintf(list + length, LIST_MAX - length, "-%d", cpu);
	}
	return list;
}

/* Those of the CPUs that the kernel grants, found by asking for them. */
static cpu_set_t granted(const cpu_set_t *wanted)
{
	cpu_set_t before;
	cpu_set_t got;

	CPU_ZERO(&got);
	if (sched_getaffinity(0, sizeof(before), &before) ||
	    sched_setaffinity(0, sizeof(*wanted), wanted))
		return got;
	sched_getaffinity(0, sizeof(got), &got);
	sched_setaffinity(0, sizeof(before), &before);
	return got;
}

void show_cores(const struct host *host)
{
	char list[LIST_MAX];
	cpu_set_t wanted;
	cpu_set_t denied;

	heading("Engine");
	if (!host->settings.engine) {
		finding(UNUSED, "engine",
			"with FI_ONLOAD_PROGRESS=caller nothing moves between calls; unset it");
		return;
	}
	bool dedicated = ol_engine_cores(&host->settings, &wanted);
	cpu_set_t got = granted(&wanted);

	if (!dedicated) {
		finding(USED, "shared CPUs", "%s", cpu_list(&got, list));
		finding(UNUSED, "onload cores",
			"none were given: use onload-run --onload-cores N, or FI_ONLOAD_CORES");
		return;
	}
	if (CPU_COUNT(&got))
		finding(USED, "onload cores", "%s", cpu_list(&got, list));
	CPU_XOR(&denied, &wanted, &got);
	if (CPU_COUNT(&denied))
		finding(LIMITED, "onload cores",
			"%s: offline or outside this job's cpuset; change FI_ONLOAD_CORES",
			cpu_list(&denied, list));
}

/* Ranks are siblings, which Yama treats less kindly than a parent and its child. An errno value. */
static int try_copy_between_siblings(void)
{
	static char word;
	struct iovec one = {&word, 1};
	int status = 0;
	pid_t owner = fork();

	if (owner < 0)
		return errno;
	if (!owner) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(0);
	}
	pid_t reader = fork();
	if (!reader)
		_exit(process_vm_readv(owner, &one, 1, &one, 1, 0) == 1 ? 0 : errno);
	int error = reader < 0 || waitpid(reader, &status, 0) < 0 ? errno : WEXITSTATUS(status);

	kill(owner, SIGKILL);
	waitpid(owner, NULL, 0);
	/* A seccomp filter may kill the caller instead of failing the call. */
	return WIFSIGNALED(status) ? EPERM : error;
}

static void show_memlock(const struct host *host)
{
	size_t limit = ol_memlock_limit();
	struct ol_reason reason;

	if (ol_memlock_check(&reason))
		finding(UNUSED, "locked memory", "%s", reason.text);
	else if (limit == SIZE_MAX)
		finding(USED, "locked memory", "no limit");
	else if (host->device_error == -FI_ENODEV)
		finding(USED, "locked memory", "%zu KiB; only RDMA devices need any", limit / 1024);
	else
		finding(LIMITED, "locked memory",
			"%zu KiB: larger transfers and windows go in pieces; raise it with "
			"ulimit -l, or memlock in limits.conf",
			limit / 1024);
}

void show_limits(const struct host *host)
{
	int error = try_copy_between_siblings();
	struct ol_reason reason;

	heading("Limits");
	if (error)
		finding(LIMITED, "cross-process copy",
			"%s: large shm transfers are copied twice; set kernel.yama.ptrace_scope=0, "
			"or let the container call process_vm_readv",
			strerror(error));
	else
		finding(USED, "cross-process copy", "allowed");
	show_memlock(host);
	if (host->device_error)
		return;
	if (!host->settings.mr_cache_bytes)
		finding(UNUSED, "registration cache", "FI_ONLOAD_PIN_CACHE is 0");
	else if (ol_mr_cache_probe(&reason))
		finding(LIMITED, "registration cache", "%s", reason.text);
	else
		finding(USED, "registration cache", "up to %zu KiB",
			host->settings.mr_cache_bytes / 1024);
}
