/* Peers that die, stall or are something else, and bad arguments. */
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

/* Connects twice, so that two things can be tried on one death. */
void be_victim(int port)
{
	for (int i = 0; i < 2; i++)
		if (lwrdma_connect(host, port, &client, LONG_ENOUGH) ||
		    lwrdma_expose(client, "victim", lent, LARGE, 0) || lwrdma_send(client, "x", 1))
			exit(EXIT_FAILURE);
	for (;;)
		pause();
}

static void a_peer_stops_and_then_dies(void **state)
{
	char port[16];
	char *const arguments[] = {"lwrdma", (char *)host, port, NULL};
	lwrdma *peers[2];
	lwrdma_region regions[2];
	pid_t victim;

	snprintf(port, sizeof(port), "%d", lwrdma_port(listener));
	assert_ok(posix_spawn(&victim, "/proc/self/exe", NULL, NULL, arguments, environ));
	for (int i = 0; i < 2; i++) {
		assert_ok(lwrdma_accept(listener, &peers[i], LONG_ENOUGH));
		assert_result(lwrdma_recv(peers[i], local, 1, LONG_ENOUGH), 1);
		assert_ok(lwrdma_lookup(peers[i], "victim", &regions[i]));
	}
	kill(victim, SIGSTOP);
	waitpid(victim, NULL, WUNTRACED);
	assert_ok(lwrdma_set_timeout(peers[0], 20));
	assert_result(lwrdma_fetch_add(peers[0], &regions[0], 0, 1, NULL), LWRDMA_ETIMEDOUT);
	assert_mentions(LWRDMA_ETIMEDOUT, "20 ms");
	assert_result(lwrdma_get(peers[0], &regions[0], 0, local, 1), LWRDMA_EDEAD);

	const int64_t sending = lwrdma_isend(peers[1], lent, LARGE);
	const int64_t receiving = lwrdma_irecv(peers[1], local, LARGE);

	kill(victim, SIGKILL);
	waitpid(victim, NULL, 0);
	assert_true(becomes_readable(peers[1], LONG_ENOUGH));
	assert_result(lwrdma_wait(peers[1], receiving, LONG_ENOUGH), LWRDMA_EDEAD);
	assert_result(lwrdma_wait(peers[1], sending, LONG_ENOUGH), LWRDMA_EDEAD);
	assert_result(lwrdma_await(peers[1], NULL, LONG_ENOUGH), LWRDMA_EDEAD);
	assert_result(lwrdma_put(peers[1], &regions[1], 0, local, 1), LWRDMA_EDEAD);
	lwrdma_close(peers[0]);
	lwrdma_close(peers[1]);
	assert_ok(lwrdma_get(client, &region, 0, local, 1));
}

#define CROWD_MAX 100
#define FEW_DESCRIPTORS 256

static rlim_t limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	const rlim_t before = limit.rlim_cur;

	limit.rlim_cur = count < limit.rlim_max ? count : limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return before;
}

void be_crowd(int port)
{
	lwrdma *clients[CROWD_MAX];
	int count = 0, error = 0;

	limit_descriptors(RLIM_INFINITY);
	while (count < CROWD_MAX &&
	       !(error = lwrdma_connect(host, port, &clients[count], LONG_ENOUGH)))
		count++;
	if (error != LWRDMA_EREFUSED || !strstr(lwrdma_strerror(error), "too few descriptors")) {
		fprintf(stderr, "client %d: %s\n", count, lwrdma_strerror(error));
		_exit(CROWD_MAX + 1);
	}
	for (int i = 0; i < count; i++)
		if (lwrdma_lookup(clients[i], "lent", &region))
			_exit(CROWD_MAX + 1);
	_exit(count);
}

/* Returns how many clients were served. */
static int meet_crowd(void)
{
	char port[16];
	char *const arguments[] = {"lwrdma", (char *)host, port, "crowd", NULL};
	pid_t crowd;
	int status;

	snprintf(port, sizeof(port), "%d", lwrdma_port(listener));
	assert_ok(posix_spawn(&crowd, "/proc/self/exe", NULL, NULL, arguments, environ));
	waitpid(crowd, &status, 0);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void a_server_short_of_descriptors_says_so(void **state)
{
	const rlim_t usual = limit_descriptors(FEW_DESCRIPTORS);
	int taken[FEW_DESCRIPTORS], count = 0;
	lwrdma *gone;

	while ((taken[count] = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
		count++;
	const int served_with_none = meet_crowd();

	while (count--)
		close(taken[count]);
	const int served = meet_crowd();

	limit_descriptors(usual);
	assert_int_equal(served_with_none, 0);
	assert_in_range(served, 8, CROWD_MAX - 1);
	for (int i = 0; i < served; i++) {
		assert_ok(lwrdma_accept(listener, &gone, LONG_ENOUGH));
		lwrdma_close(gone);
	}
	close_pair();
	connect_pair();
}

static void *expose_late(void *unused)
{
	usleep(20000);
	lwrdma_expose(server, "late", lent, 8, 0);
	return NULL;
}

static void a_name_that_comes_just_late_is_found(void **state)
{
	lwrdma_region late;
	pthread_t thread;

	close_pair();
	connect_pair();
	assert_ok(pthread_create(&thread, NULL, expose_late, NULL));
	const int error = lwrdma_lookup(client, "late", &late);

	pthread_join(thread, NULL);
	assert_ok(error);
	assert_int_equal(late.size, 8);
}

static void ports_that_are_taken_or_deaf(void **state)
{
	lwrdma *other;

	assert_result(lwrdma_listen(host, lwrdma_port(listener), &other), LWRDMA_EINUSE);
	assert_result(lwrdma_accept(listener, &other, 1), LWRDMA_ETIMEDOUT);
	assert_ok(lwrdma_listen(host, 0, &other));
	const int port = lwrdma_port(other);

	lwrdma_close(other);
	assert_result(lwrdma_connect(host, port, &other, LONG_ENOUGH), LWRDMA_EREFUSED);
	assert_mentions(LWRDMA_EREFUSED, "nobody listens");
	assert_null(other);
	assert_result(lwrdma_connect("", port, &other, LONG_ENOUGH), LWRDMA_EHOST);
}

/* A plain socket that is connected to the listener, or else bound to a free port. */
static int plain_socket(bool connected)
{
	struct addrinfo *address;
	char port[16];

	snprintf(port, sizeof(port), "%d", connected ? lwrdma_port(listener) : 0);
	assert_ok(
		getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address));
	const int plain = socket(address->ai_family, SOCK_STREAM, 0);

	assert_ok(connected ? connect(plain, address->ai_addr, address->ai_addrlen)
			    : bind(plain, address->ai_addr, address->ai_addrlen));
	freeaddrinfo(address);
	return plain;
}

static void strangers_hold_nobody_up(void **state)
{
	const int silent = plain_socket(true);
	const int talkative = plain_socket(true);
	char text[64] = "GET / HTTP/1.1\r\n";

	assert_result(write(talkative, text, sizeof(text)), sizeof(text));
	assert_true(read(talkative, text, sizeof(text)) <= 0);
	close_pair();
	connect_pair();
	assert_false(becomes_readable(listener, 0));
	close(silent);
	close(talkative);
}

static void a_mute_server_times_out(void **state)
{
	const int mute = plain_socket(false);
	struct sockaddr_in6 address = {0}; /* the port lies alike in both families */
	lwrdma *other;

	assert_ok(listen(mute, 1));
	assert_ok(getsockname(mute, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
	assert_result(lwrdma_connect(host, ntohs(address.sin6_port), &other, 20), LWRDMA_ETIMEDOUT);
	close(mute);
}

static void bad_arguments(void **state)
{
	lwrdma *other;

	assert_result(lwrdma_listen(host, 65536, &other), LWRDMA_EINVAL);
	assert_result(lwrdma_listen(host, 0, NULL), LWRDMA_EINVAL);
	assert_result(lwrdma_connect(NULL, 1, &other, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_accept(client, &other, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_port(client), LWRDMA_EINVAL);
	assert_result(lwrdma_fd(NULL), LWRDMA_EINVAL);
	assert_result(lwrdma_send(listener, "x", 1), LWRDMA_EINVAL);
	assert_mentions(LWRDMA_EINVAL, "not a connection");
	assert_result(lwrdma_send(client, NULL, 1), LWRDMA_EINVAL);
	assert_result(lwrdma_recv(client, local, (size_t)-1, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_put(NULL, &region, 0, local, 1), LWRDMA_EINVAL);
	assert_result(lwrdma_put(client, NULL, 0, local, 1), LWRDMA_EINVAL);
	assert_result(lwrdma_get(client, &(lwrdma_region){.size = 8}, 0, local, 1), LWRDMA_EINVAL);
	assert_result(lwrdma_expose(listener, "", local, 1, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_expose(listener, "x", NULL, 1, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_expose(listener, "x", local, 1, 2), LWRDMA_EINVAL);
	assert_result(lwrdma_lookup(client, "lent", NULL), LWRDMA_EINVAL);
	assert_result(lwrdma_wait(client, 0, 0), LWRDMA_EINVAL);
	assert_result(lwrdma_set_timeout(client, 0), LWRDMA_EINVAL);
	lwrdma_close(NULL);
	for (int error = LWRDMA_ESYSTEM; error < 0; error++)
		for (int another = error + 1; another <= 0; another++)
			assert_string_not_equal(lwrdma_strerror(error), lwrdma_strerror(another));
	assert_string_equal(lwrdma_strerror(INT64_MIN), "unknown error");
}

static void connections_outlive_their_listener(void **state)
{
	char got;

	lwrdma_close(listener);
	listener = NULL;
	assert_ok(lwrdma_send(client, "x", 1));
	assert_result(lwrdma_recv(server, &got, 1, LONG_ENOUGH), 1);
	assert_result(lwrdma_get(client, &region, 0, &got, 1), LWRDMA_EACCESS);
	assert_result(lwrdma_lookup(client, "lent", &region), LWRDMA_ENAME);
}

int run_failure_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_peer_stops_and_then_dies),
		cmocka_unit_test(a_server_short_of_descriptors_says_so),
		cmocka_unit_test(a_name_that_comes_just_late_is_found),
		cmocka_unit_test(ports_that_are_taken_or_deaf),
		cmocka_unit_test(strangers_hold_nobody_up),
		cmocka_unit_test(a_mute_server_times_out),
		cmocka_unit_test(bad_arguments),
		cmocka_unit_test(connections_outlive_their_listener),
	};

	return cmocka_run_group_tests_name("failures", tests, set_up, tear_down);
}
