#include "trial.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process.h"
#include "remote.h"
#include "support.h"

struct team {
	size_t count;
	int sockets[RANKS_MAX];
	pid_t processes[RANKS_MAX]; /* 0 for one that is on the other host, or gone */
	struct note notes[RANKS_MAX];
};

static OL_PRINTF(2, 3) struct note verdict(enum status status, const char *format, ...)
{
	struct note note = {.kind = NOTE_RESULT, .status = status};
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(note.text, sizeof(note.text), format, arguments);
	va_end(arguments);
	return note;
}

static void start_team(struct team *team, const struct options *options, const struct trial *trial)
{
	for (size_t i = 0; i < team->count; i++) {
		int pair[2];

		if (options->connect && i == 1) {
			team->sockets[i] = remote_start(options, trial);
			continue;
		}
		if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
			errx(EXIT_FAILURE, "cannot make a socket: %m");
		team->processes[i] = trial_start_rank(options, trial, i, pair[1]);
		if (team->processes[i] < 0)
			errx(EXIT_FAILURE, "cannot start a process: %m");
		close(pair[1]);
		team->sockets[i] = pair[0];
	}
}

static struct note explain_loss(struct team *team, size_t index)
{
	const pid_t process = team->processes[index];
	int status;

	for (int tries = 0; process && tries < 1000; tries++, sleep_for(OL_MS)) {
		if (waitpid(process, &status, WNOHANG) != process)
			continue;
		team->processes[index] = 0;
		if (WIFSIGNALED(status))
			return verdict(STATUS_FAILED, "rank %zu died: %s", index,
				       strsignal(WTERMSIG(status)));
		return verdict(STATUS_FAILED, "rank %zu exited with status %d", index,
			       WEXITSTATUS(status));
	}
	return verdict(STATUS_FAILED, "rank %zu went away", index);
}

/* The text may come from another host, and goes to a terminal. */
static struct note cleaned(struct note note)
{
	note.text[TEXT_MAX - 1] = '\0';
	for (char *letter = note.text; *letter; letter++)
		if (!isprint((unsigned char)*letter))
			*letter = '?';
	if (note.status > STATUS_HUNG)
		note.status = STATUS_FAILED;
	return note;
}

/* Takes one note from every rank, unless one fails first. */
static struct note gather(struct team *team, uint64_t silence)
{
	const struct timespec limit = ol_timespec(silence);
	struct pollfd awaited[RANKS_MAX];

	for (size_t i = 0; i < team->count; i++)
		awaited[i] = (struct pollfd){.fd = team->sockets[i], .events = POLLIN};
	for (size_t missing = team->count; missing;) {
		const int ready = ppoll(awaited, team->count, &limit, NULL);

		if (ready < 0 && errno != EINTR)
			errx(EXIT_FAILURE, "cannot wait for the ranks: %m");
		if (!ready)
			return verdict(STATUS_HUNG, "silent for %.3g s",
				       (double)silence / OL_SECOND);
		for (size_t i = 0; ready > 0 && i < team->count; i++) {
			if (!awaited[i].revents)
				continue;
			if (!control_read(team->sockets[i], &team->notes[i], sizeof(struct note)))
				return explain_loss(team, i);
			if (team->notes[i].status != STATUS_OK)
				return team->notes[i];
			awaited[i].fd = -1;
			missing--;
		}
	}
	return team->notes[0];
}

struct note trial_run(const struct options *options, const struct trial *trial)
{
	static struct team team;
	struct note note;

	team.count = trial_rank_count(options, trial);
	if (options->connect && team.count > 1 && measure_at(trial->measure)->ranks != 2)
		return verdict(STATUS_UNSUPPORTED, "this measure needs all its ranks on one host");
	start_team(&team, options, trial);
	for (;;) {
		/* The longest pause in any measure is a few times the duration. */
		note = gather(&team, options->timeout + 10 * trial->duration);
		if (note.status != STATUS_OK || note.kind != NOTE_SHARE)
			break;
		/* A rank that cannot be reached shows in the next gathering. */
		for (size_t i = 0; i < team.count; i++)
			control_write(team.sockets[i], team.notes, team.count * sizeof(note));
	}
	trial_end_ranks(team.processes, team.count,
			note.status == STATUS_OK ? options->timeout : 0);
	for (size_t i = 0; i < team.count; i++)
		close(team.sockets[i]);
	return cleaned(note);
}
