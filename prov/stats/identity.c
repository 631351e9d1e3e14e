#include "stats/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/process.h"

/* A scheduler comes first: its job is the one that operators know. */
static const struct {
	const char *launcher;
	const char *job;
	const char *job_name;
} job_variables[] = {
	{"slurm", "SLURM_JOB_ID", "SLURM_JOB_NAME"},
	{"pbs", "PBS_JOBID", "PBS_JOBNAME"},
	{"pmix", "PMIX_NAMESPACE", NULL},
	{"openmpi", "OMPI_MCA_ess_base_jobid", NULL},
};

static const char *const size_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"};

static const char *text_of(const char *variable)
{
	const char *text = variable ? getenv(variable) : NULL;

	return text && *text ? text : NULL;
}

static int32_t first_number(const char *const *variables, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const char *text = text_of(variables[i]);
		char *end;

		if (!text)
			continue;
		const long number = strtol(text, &end, 10);
		if (!*end && number >= 0 && number <= INT32_MAX)
			return (int32_t)number;
	}
	return -1;
}

/* A long name keeps its end, which is where launchers put what tells their jobs apart. */
static void set_job(struct ol_identity *identity, const char *launcher, const char *job)
{
	const size_t length = strlen(job);
	const size_t kept = ol_min(length, sizeof(identity->job) - 1);

	snprintf(identity->launcher, sizeof(identity->launcher), "%s", launcher);
	memcpy(identity->job, job + length - kept, kept);
}

/*
 * Hydra exports no name for a job. Its proxy, which made the socket in PMI_FD, is told the address
 * of mpiexec on its command line, and that is the same on every node.
 */
static bool read_hydra_job(struct ol_identity *identity)
{
	static const char *const variable = "PMI_FD";
	static const char option[] = "--control-port";
	struct ucred proxy;
	socklen_t size = sizeof(proxy);
	char text[1024];

	if (getsockopt(first_number(&variable, 1), SOL_SOCKET, SO_PEERCRED, &proxy, &size) ||
	    !proxy.pid)
		return false;
	snprintf(text, sizeof(text), "/proc/%d/cmdline", proxy.pid);
	const int fd = open(text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	const ssize_t length = read(fd, text, sizeof(text) - 1);
	close(fd);
	if (length <= 0)
		return false;
	text[length] = '\0';
	const char *found = memmem(text, (size_t)length, option, sizeof(option));
	if (!found)
		snprintf(text, sizeof(text), "%s:%d", identity->host, proxy.pid);
	set_job(identity, "hydra", found ? found + sizeof(option) : text);
	return true;
}

void ol_identity_read(struct ol_identity *identity)
{
	const char *const rank_variable = ol_rank_variable();
	const char *job_name = NULL;

	*identity = (struct ol_identity){
		.rank = first_number(&rank_variable, 1),
		.size = first_number(size_variables, ol_count_of(size_variables)),
	};
	gethostname(identity->host, sizeof(identity->host) - 1);
	for (size_t i = 0; i < ol_count_of(job_variables) && !*identity->job; i++) {
		const char *job = text_of(job_variables[i].job);

		if (job) {
			set_job(identity, job_variables[i].launcher, job);
			job_name = text_of(job_variables[i].job_name);
		}
	}
	if (!*identity->job && !read_hydra_job(identity)) {
		char job[2 * OL_STATS_HOST_MAX];

		snprintf(job, sizeof(job), "%s:%d", identity->host, getpid());
		set_job(identity, "none", job);
	}
	snprintf(identity->job_name, sizeof(identity->job_name), "%s",
		 job_name ? job_name : program_invocation_short_name);
}
