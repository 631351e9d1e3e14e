/* Starts mpi/probe under a launcher, with and without onload-run, and shows what it found. */
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "info.h"
#include "mpi/probe/probe.h"
#include "util/common/program.h"

/* Returns what the command prints on both of its streams. */
static FILE *start(char *const *command, pid_t *child)
{
	posix_spawn_file_actions_t actions;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		err(2, "cannot make a pipe");
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	const int error = posix_spawnp(child, *command, &actions, NULL, command, environ);
	if (error)
		errx(2, "cannot run %s: %s", *command, strerror(error));
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	return fdopen(ends[0], "r");
}

/* `line` is KIND=RESULT. Returns whether the provider carried that traffic. */
static bool show_result(char *line)
{
	const char *kind = strsep(&line, "=");

	if (!line || !*line) {
		finding(UNUSED, kind, "the MPI's own transport");
		return false;
	}
	if (!strcmp(kind, PROBE_LIBRARY)) {
		printf("  ");
		show_text(line);
		return false;
	}
	finding(USED, kind, "the provider, over %s", line);
	return true;
}

static bool show_job(struct words command, char *const *launcher, const char *prefix)
{
	struct words other_lines = {0};
	bool carried = false;
	char *line = NULL;
	size_t size = 0;
	int status = 0;
	pid_t child;

	for (; *launcher; launcher++)
		add_word(&command, *launcher);
	add_word(&command, "-n");
	add_word(&command, "2");
	add_word(&command, find_installed("onload-mpi/probe"));
	add_word(&command, prefix);
	fflush(stdout);

	FILE *output = start(command.word, &child);
	while (output && getline(&line, &size, output) > 0) {
		char *result = strstr(line, PROBE_MARK);

		line[strcspn(line, "\n")] = '\0';
		if (result)
			carried |= show_result(result + strlen(PROBE_MARK));
		else if (*line)
			add_word(&other_lines, text_of("%s", line));
	}
	free(line);
	waitpid(child, &status, 0);
	if (!status)
		return carried;
	finding(BROKEN, "job", "it failed, and said:");
	for (size_t i = 0; i < other_lines.count; i++) {
		printf("    ");
		show_text(other_lines.word[i]);
	}
	return false;
}

bool show_mpi(char *const *launcher)
{
	char *path = find_program(*launcher);
	struct words wrapper = {0};

	if (!path)
		errx(2, "%s: no such program", *launcher);
	const char *prefix = dirname(dirname(path));

	heading("The launcher alone, in this environment");
	const bool alone = show_job((struct words){0}, launcher, prefix);

	heading("Through onload-run");
	add_word(&wrapper, text_of("%s/onload-run", dirname(own_path())));
	return show_job(wrapper, launcher, prefix) || alone;
}
