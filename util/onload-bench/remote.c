#include "remote.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/parse.h"
#include "config.h"
#include "process.h"
#include "support.h"

/* Measures go by index, so both hosts must run the same release. */
#define GREETING "onload-bench " PACKAGE_VERSION
#define NO_MORE_TRIALS UINT64_MAX

struct request {
	char greeting[32];
	char provider[64];
	struct trial trial;
};

enum answer {
	ANSWER_ACCEPTED = 1,
	ANSWER_REFUSED,
};

static struct addrinfo *resolve(const char *text)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	char *const copy = copy_text(text);
	char *const colon = strrchr(copy, ':');
	char *host = copy;
	struct addrinfo *addresses;
	uint64_t port;

	if (!colon || colon == copy || !ol_parse_number(colon + 1, UINT16_MAX, &port) || !port)
		errx(EXIT_USAGE, "'%s' is not HOST:PORT", text);
	*colon = '\0';
	if (*host == '[' && colon[-1] == ']') {
		host++;
		colon[-1] = '\0';
	}
	const int error = getaddrinfo(host, colon + 1, &hints, &addresses);

	if (error)
		errx(EXIT_FAILURE, "cannot resolve '%s': %s", text, gai_strerror(error));
	free(copy);
	return addresses;
}

static void set_limit(int socket, int option, uint64_t duration)
{
	const struct timeval limit = {(time_t)(duration / OL_SECOND),
				      (suseconds_t)(duration % OL_SECOND / OL_US)};

	setsockopt(socket, SOL_SOCKET, option, &limit, sizeof(limit));
}

static void prepare(int socket, uint64_t timeout)
{
	setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
	set_limit(socket, SO_SNDTIMEO, timeout);
	set_limit(socket, SO_RCVTIMEO, timeout);
}

/* Keeps trying until the timeout, so that the two hosts can be started in either order. */
static int reach(const struct options *options)
{
	struct addrinfo *const addresses = resolve(options->connect);
	const uint64_t deadline = ol_now() + options->timeout;
	int error = 0;

	do {
		for (const struct addrinfo *to = addresses; to; to = to->ai_next) {
			const int connection = socket(to->ai_family, SOCK_STREAM, 0);

			if (connection < 0) {
				error = errno;
				continue;
			}
			prepare(connection, options->timeout);
			if (!connect(connection, to->ai_addr, to->ai_addrlen)) {
				freeaddrinfo(addresses);
				return connection;
			}
			error = errno == EINPROGRESS ? ETIMEDOUT : errno;
			close(connection);
		}
		sleep_for(20 * OL_MS);
	} while (ol_now() < deadline);
	errx(EXIT_FAILURE, "cannot reach %s: %s", options->connect, strerror(error));
}

int remote_start(const struct options *options, const struct trial *trial)
{
	struct request request = {.greeting = GREETING, .trial = *trial};
	const int connection = reach(options);
	uint8_t answer;

	snprintf(request.provider, sizeof(request.provider), "%s",
		 options->contestants[trial->contestant].provider);
	if (!control_write(connection, &request, sizeof(request)) ||
	    !control_read(connection, &answer, sizeof(answer)))
		errx(EXIT_FAILURE, "%s does not answer as onload-bench", options->connect);
	if (answer != ANSWER_ACCEPTED)
		errx(EXIT_FAILURE, "%s refuses: give it the same release and the same contestants",
		     options->connect);
	return connection;
}

void remote_finish(const struct options *options)
{
	close(remote_start(options, &(struct trial){.measure = NO_MORE_TRIALS}));
}

static bool is_in_range(const struct trial *trial)
{
	const struct measure *const measure = measure_at(trial->measure);

	if (!measure || measure->ranks != 2 || !trial->window || trial->window > WINDOW_MAX)
		return false;
	return measure->parameter == PARAMETER_NONE ||
	       (trial->value &&
		trial->value <= (measure->parameter == PARAMETER_BYTES ? BYTES_MAX : ENTRIES_MAX));
}

static const char *objection(const struct options *options, const struct request *request)
{
	const struct trial *const trial = &request->trial;

	if (strncmp(request->greeting, GREETING, sizeof(request->greeting)) != 0)
		return "it is not " GREETING;
	if (trial->contestant >= options->contestant_count ||
	    strncmp(request->provider, options->contestants[trial->contestant].provider,
		    sizeof(request->provider) - 1) != 0)
		return "its contestants differ";
	if (trial->measure != NO_MORE_TRIALS && !is_in_range(trial))
		return "its request is out of range";
	return NULL;
}

/* Runs rank 1 until it ends, or the first host gives up on it. */
static void host_rank(const struct options *options, const struct trial *trial, int connection)
{
	struct pollfd hang_up = {.fd = connection, .events = POLLRDHUP};

	set_limit(connection, SO_RCVTIMEO, 0);
	pid_t process = trial_start_rank(options, trial, 1, connection);

	while (process > 0 && poll(&hang_up, 1, 200) <= 0)
		if (waitpid(process, NULL, WNOHANG))
			process = 0;
	trial_end_ranks(&process, 1, 200 * OL_MS);
}

/* Returns whether to go on. */
static bool serve_connection(const struct options *options, int connection)
{
	struct request request;

	prepare(connection, options->timeout);
	const char *const refusal = control_read(connection, &request, sizeof(request))
					    ? objection(options, &request)
					    : "it sent no request";

	const uint8_t answer = refusal ? ANSWER_REFUSED : ANSWER_ACCEPTED;

	control_write(connection, &answer, sizeof(answer));
	if (refusal)
		fprintf(stderr, "onload-bench: refused a caller: %s\n", refusal);
	else if (request.trial.measure == NO_MORE_TRIALS)
		return false;
	else
		host_rank(options, &request.trial, connection);
	return true;
}

void remote_serve(const struct options *options)
{
	struct addrinfo *const address = resolve(options->listen);
	const int listener = socket(address->ai_family, SOCK_STREAM, 0);

	if (listener < 0 ||
	    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 4))
		errx(EXIT_FAILURE, "cannot listen on %s: %m", options->listen);
	freeaddrinfo(address);
	for (bool more = true; more;) {
		const int connection = accept(listener, NULL, NULL);

		if (connection < 0 && errno != EINTR && errno != ECONNABORTED)
			errx(EXIT_FAILURE, "cannot accept on %s: %m", options->listen);
		if (connection >= 0) {
			more = serve_connection(options, connection);
			close(connection);
		}
	}
	close(listener);
}
