#include "mpis.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mpi/bench/bench.h"
#include "support.h"
#include "util/common/program.h"

#define NEAR_NANOSECONDS 120 /* for a cache line to cross between cores that share a cache */
#define TERMINATION_GRACE (5 * OL_SECOND)

enum distance {
	UNKNOWN,
	NEAR,
	FAR,
	MOVED, /* it changed while the figure was taken */
	DISTANCES,
};

struct contest {
	const struct options *options;
	struct point *points; /* DISTANCES for each measure and size */
	size_t count;
	struct words arguments; /* of the program, after its prefix */
	struct note failures[CONTESTANTS_MAX];
};

static void plan_point(struct contest *contest, const struct measure *measure, size_t value)
{
	static const char *const names[DISTANCES] = {
		[NEAR] = "near", [FAR] = "far", [MOVED] = "moved"};

	add_word(&contest->arguments, measure->name);
	add_word(&contest->arguments, text_of("%zu", value));
	for (size_t distance = 0; distance < DISTANCES; distance++) {
		struct point *point = &contest->points[contest->count++];

		point->measure = measure;
		point->value = value;
		point->distance = names[distance];
		point->entry_count = contest->options->contestant_count;
		for (size_t i = 0; i < point->entry_count; i++)
			point->entries[i].label = contest->options->contestants[i].label;
	}
}

static void plan(struct contest *contest)
{
	const struct options *options = contest->options;

	contest->points =
		allocate(DISTANCES * options_point_count(options), sizeof(*contest->points));
	add_word(&contest->arguments, text_of("%zu", (size_t)options->duration));
	add_word(&contest->arguments, text_of("%zu", (size_t)options->window));
	for (size_t i = 0; measure_at(i); i++) {
		const struct values values = options_values(options, measure_at(i));

		for (size_t j = 0; options->chosen[i] && j < values.count; j++)
			plan_point(contest, measure_at(i), values.at[j]);
	}
}

/* Where the MPI of the command's launcher is installed. */
static const char *prefix_of(const char *command)
{
	char *rest = text_of("%s", command);

	for (const char *word; (word = strsep(&rest, " "));) {
		const char *name = strrchr(word, '/') ? strrchr(word, '/') + 1 : word;
		char *path = !strncmp(name, "mpirun", 6) || !strncmp(name, "mpiexec", 7)
				     ? find_program(word)
				     : NULL;

		if (path)
			return dirname(dirname(path));
	}
	return "/usr";
}

/* The job is a process group. Returns a descriptor for its output. */
static int start_job(const struct contest *contest, const char *command, pid_t *job)
{
	const char *const start[] = {"sh",
				     "-c",
				     text_of("%s \"$@\"", command),
				     "sh",
				     find_installed("onload-mpi/bench"),
				     prefix_of(command)};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	struct words words = {0};
	int ends[2];

	for (size_t i = 0; i < ol_count_of(start); i++)
		add_word(&words, start[i]);
	for (size_t i = 0; i < contest->arguments.count; i++)
		add_word(&words, contest->arguments.word[i]);
	if (pipe2(ends, O_CLOEXEC))
		errx(EXIT_FAILURE, "cannot make a pipe: %m");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
	const int error = posix_spawnp(job, "sh", &actions, &attributes, words.word, environ);

	if (error)
		errx(EXIT_FAILURE, "cannot run sh: %s", strerror(error));
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	free(words.word);
	close(ends[1]);
	return ends[0];
}

static enum distance distance_of(double crossing)
{
	return crossing <= 0 ? UNKNOWN : crossing < NEAR_NANOSECONDS ? NEAR : FAR;
}

/* False if the line has no figure. */
static bool take_line(struct contest *contest, size_t contestant, char *line)
{
	char *at = strstr(line, BENCH_MARK);

	if (!at)
		return false;
	const size_t index = strtoul(at + strlen(BENCH_MARK), &at, 10);
	const struct note result = {.figures = {strtod(at, &at)}};
	const double before = strtod(at, &at);
	const double after = strtod(at, &at);

	if (index >= contest->count / DISTANCES)
		return false;
	const enum distance distance =
		distance_of(before) == distance_of(after) ? distance_of(before) : MOVED;
	struct entry *entry = &contest->points[index * DISTANCES + distance].entries[contestant];

	if (entry->rounds < ROUNDS_MAX) {
		entry->crossings[entry->rounds] = (before + after) / 2;
		entry_add(entry, &result);
	}
	return true;
}

static bool is_readable_within(int fd, uint64_t patience)
{
	const struct timespec limit = ol_timespec(patience);

	return ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &limit, NULL);
}

static void run_job(struct contest *contest, size_t contestant)
{
	const struct options *options = contest->options;
	const uint64_t patience = options->timeout + 10 * options->duration;
	struct note *failure = &contest->failures[contestant];
	pid_t job;
	FILE *output =
		fdopen(start_job(contest, options->contestants[contestant].command, &job), "r");
	size_t figures = 0;
	bool hung;
	char line[256];
	int status = 0;

	if (!output)
		errx(EXIT_FAILURE, "cannot read a job's output: %m");
	/* Unbuffered, so that the descriptor shows all that is left to read. */
	setvbuf(output, NULL, _IONBF, 0);
	while (!(hung = !is_readable_within(fileno(output), patience)) &&
	       fgets(line, sizeof(line), output))
		figures += take_line(contest, contestant, line);
	if (hung && !kill(-job, SIGTERM) && !is_readable_within(fileno(output), TERMINATION_GRACE))
		kill(-job, SIGKILL);
	fclose(output);
	waitpid(job, &status, 0);
	if (!hung && !status && figures == contest->count / DISTANCES)
		return;
	failure->status = hung ? STATUS_HUNG : STATUS_FAILED;
	snprintf(failure->text, sizeof(failure->text), "its job gave %zu of %zu figures", figures,
		 contest->count / DISTANCES);
}

static bool has_figure(const struct point *point)
{
	for (size_t i = 0; i < point->entry_count; i++)
		if (point->entries[i].rounds)
			return true;
	return false;
}

/* A measure shows MOVED only if it has nothing better, and UNKNOWN if it has no figure at all. */
static void choose_points(const struct point *points, bool shown[DISTANCES])
{
	for (size_t distance = 0; distance < DISTANCES; distance++)
		shown[distance] = has_figure(&points[distance]);
	shown[MOVED] &= !shown[NEAR] && !shown[FAR];
	shown[UNKNOWN] |= !shown[NEAR] && !shown[FAR] && !shown[MOVED];
}

static size_t conclude(struct contest *contest)
{
	static const struct note absent = {.status = STATUS_UNSUPPORTED,
					   .text = "no round at this distance"};
	bool shown[DISTANCES];
	size_t kept = 0;

	for (size_t at = 0; at < contest->count; at++) {
		struct point *point = &contest->points[at];

		if (at % DISTANCES == 0)
			choose_points(point, shown);
		if (!shown[at % DISTANCES])
			continue;
		for (size_t i = 0; i < point->entry_count; i++)
			if (contest->failures[i].status != STATUS_OK)
				entry_add(&point->entries[i], &contest->failures[i]);
			else if (!point->entries[i].rounds)
				entry_add(&point->entries[i], &absent);
		memmove(&contest->points[kept++], point, sizeof(*point));
	}
	return kept;
}

size_t mpi_run_rounds(const struct options *options, struct point **points)
{
	static struct contest contest;

	contest.options = options;
	plan(&contest);
	for (size_t round = 0; round < options->rounds; round++) {
		for (size_t turn = 0; turn < options->contestant_count; turn++) {
			const size_t contestant = (round + turn) % options->contestant_count;

			if (options->progress)
				fprintf(stderr, "round %zu, %s\n", round + 1,
					options->contestants[contestant].label);
			if (contest.failures[contestant].status == STATUS_OK)
				run_job(&contest, contestant);
		}
	}
	*points = contest.points;
	return conclude(&contest);
}
