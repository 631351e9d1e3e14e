#include "process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rank.h"
#include "support.h"

#define TERMINATION_GRACE (300 * OL_MS)

size_t trial_rank_count(const struct options *options, const struct trial *trial)
{
	const size_t ranks = measure_at(trial->measure)->ranks;
	const size_t in_pairs = ol_min(options->cpu_count, RANKS_MAX) / 2 * 2;

	return ranks == ONE_RANK_PER_CPU ? ol_max(in_pairs, 2) : ranks;
}

static void name_onload_core(const struct rank *rank)
{
	char cpu[16];

	snprintf(cpu, sizeof(cpu), "%d", rank_cpu(rank, 1));
	if (rank->measure->placement == PLACE_EVERYWHERE)
		unsetenv("FI_ONLOAD_CORES");
	else if (rank->measure->placement != PLACE_APART)
		setenv("FI_ONLOAD_CORES", cpu, 1);
}

static void allow_many_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static _Noreturn void rank_main(const struct options *options, const struct trial *trial,
				size_t index, int socket)
{
	static struct note shared[RANKS_MAX];
	struct rank rank = {.options = options,
			    .trial = trial,
			    .measure = measure_at(trial->measure),
			    .contestant = &options->contestants[trial->contestant],
			    .index = index,
			    .count = trial_rank_count(options, trial),
			    .shared = shared};
	struct note result = {.kind = NOTE_RESULT};

	coordinator = socket;
	rank_take_cpu(&rank);
	name_onload_core(&rank);
	allow_many_descriptors();
	contestant_set_environment(rank.contestant);
	rank.measure->run(&rank);
	rank.asleep = false;
	rank_barrier(&rank);
	endpoint_close(&rank.endpoint);
	memcpy(result.figures, rank.figures, sizeof(result.figures));
	memcpy(result.text, rank.provider, sizeof(result.text));
	control_write(coordinator, &result, sizeof(result));
	exit(EXIT_SUCCESS);
}

pid_t trial_start_rank(const struct options *options, const struct trial *trial, size_t index,
		       int socket)
{
	const pid_t parent = getpid();

	fflush(NULL);
	const pid_t process = fork();

	if (process)
		return process;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(EXIT_FAILURE);
	/* What a provider prints must stay out of the report. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	rank_main(options, trial, index, socket);
}

static bool reap(pid_t *processes, size_t count, uint64_t patience)
{
	const uint64_t deadline = ol_now() + patience;

	for (size_t i = 0; i < count; i++) {
		while (processes[i] > 0 && !waitpid(processes[i], NULL, WNOHANG)) {
			if (ol_now() >= deadline)
				return false;
			sleep_for(OL_MS / 2);
		}
		processes[i] = 0;
	}
	return true;
}

void trial_end_ranks(pid_t *processes, size_t count, uint64_t patience)
{
	/* SIGTERM comes first because some providers then remove their files in /dev/shm. */
	static const int signals[] = {SIGTERM, SIGKILL};

	for (size_t step = 0; !reap(processes, count, patience) && step < ol_count_of(signals);
	     step++) {
		for (size_t i = 0; i < count; i++)
			if (processes[i] > 0)
				kill(processes[i], signals[step]);
		patience = signals[step] == SIGTERM ? TERMINATION_GRACE : 10 * OL_SECOND;
	}
}
