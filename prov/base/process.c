#include "base/process.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATH_BYTES 64

/*
 * The scheduler's variable comes last: under mpirun, it numbers the launcher's daemons and not the
 * ranks.
 */
static const char *const rank_variables[] = {
	"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_ID", "SLURM_PROCID", "PBS_VNODENUM",
};

struct status {
	char state;
	pid_t parent;
};

/* All zeros if the file cannot be read. */
static struct status read_status(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[512];

	if (!file)
		return (struct status){0};
	const char *name_end = fgets(text, sizeof(text), file) ? strrchr(text, ')') : NULL;
	fclose(file);
	/* The name is followed by ") STATE PARENT". */
	if (!name_end || strlen(name_end) <= 4)
		return (struct status){0};
	return (struct status){name_end[2], (pid_t)strtol(name_end + 4, NULL, 10)};
}

pid_t ol_process_parent(pid_t process)
{
	char path[PATH_BYTES];

	snprintf(path, sizeof(path), "/proc/%d/stat", process);
	return read_status(path).parent;
}

bool ol_process_is_stopped(pid_t process)
{
	char path[PATH_BYTES];
	bool stopped = false;

	snprintf(path, sizeof(path), "/proc/%d/task", process);
	DIR *threads = opendir(path);
	if (!threads)
		return false;
	for (const struct dirent *thread; (thread = readdir(threads));) {
		if (thread->d_name[0] == '.')
			continue;
		snprintf(path, sizeof(path), "/proc/%d/task/%.16s/stat", process, thread->d_name);
		const char state = read_status(path).state;

		stopped = state == 'T' || state == 't';
		if (!stopped)
			break;
	}
	closedir(threads);
	return stopped;
}

/* Whether it was started with this value of an environment variable. */
static bool has_variable(pid_t process, const char *name, const char *value)
{
	const size_t length = strlen(name);
	char path[PATH_BYTES];
	char *entry = NULL;
	size_t size = 0;
	bool found = false;

	snprintf(path, sizeof(path), "/proc/%d/environ", process);
	FILE *file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && getdelim(&entry, &size, '\0', file) > 0)
		found = !strncmp(entry, name, length) && entry[length] == '=' &&
			!strcmp(entry + length + 1, value);
	free(entry);
	fclose(file);
	return found;
}

const char *ol_rank_variable(void)
{
	for (size_t i = 0; i < ol_count_of(rank_variables); i++) {
		const char *text = getenv(rank_variables[i]);
		char *end;

		if (!text || !*text)
			continue;
		const long number = strtol(text, &end, 10);
		if (!*end && number >= 0 && number <= INT32_MAX)
			return rank_variables[i];
	}
	return NULL;
}

pid_t ol_process_launcher(void)
{
	const char *variable = ol_rank_variable();
	const char *rank = variable ? getenv(variable) : NULL;
	pid_t ancestor = getppid();

	for (pid_t next; rank && has_variable(ancestor, variable, rank) &&
			 (next = ol_process_parent(ancestor)) > 0;)
		ancestor = next;
	return ancestor;
}

/* Slurm's counts look like "4(x2),3", of which the first is the largest. */
static unsigned first_count(const char *const *variables, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const char *text = getenv(variables[i]);

		if (text && *text >= '0' && *text <= '9')
			return (unsigned)ol_min(strtoul(text, NULL, 10), UINT16_MAX);
	}
	return 0;
}

unsigned ol_local_rank(void)
{
	static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
						"PALS_LOCAL_RANKID", "SLURM_LOCALID"};

	return first_count(variables, ol_count_of(variables));
}

unsigned ol_local_size(void)
{
	static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
						"PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"};

	return (unsigned)ol_max(first_count(variables, ol_count_of(variables)), 1);
}
