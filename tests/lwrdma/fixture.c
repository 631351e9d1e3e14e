/* lwrdma HOST: tests liblwrdma over the link that the environment allows. */
#include "fixture.h"

#include <poll.h>
#include <stdalign.h>
#include <stdlib.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 300

const char *host;
lwrdma *listener, *client, *server;
alignas(8) uint8_t lent[LARGE], local[LARGE];
lwrdma_region region;

void check_result(int64_t result, int64_t expected, const char *call, const char *file, int line)
{
	if (result == expected)
		return;
	print_error("%s gave %lld (%s), not %lld\n", call, (long long)result,
		    lwrdma_strerror(result), (long long)expected);
	_fail(file, line);
}

void assert_mentions(int64_t error, const char *text)
{
	if (!strstr(lwrdma_strerror(error), text))
		fail_msg("\"%s\" lacks \"%s\"", lwrdma_strerror(error), text);
}

void fill(uint8_t *buffer, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		buffer[i] = (uint8_t)(i % 251 + seed);
}

bool becomes_readable(lwrdma *handle, int timeout)
{
	struct pollfd source = {.fd = lwrdma_fd(handle), .events = POLLIN};

	assert_true(source.fd >= 0);
	return poll(&source, 1, timeout) == 1;
}

void connect_pair(void)
{
	assert_ok(lwrdma_connect(host, lwrdma_port(listener), &client, LONG_ENOUGH));
	assert_ok(lwrdma_accept(listener, &server, 0));
	assert_ok(lwrdma_lookup(client, "lent", &region));
}

void close_pair(void)
{
	lwrdma_close(client);
	lwrdma_close(server);
	client = server = NULL;
}

int set_up(void **state)
{
	assert_ok(lwrdma_listen(host, 0, &listener));
	assert_ok(lwrdma_expose(listener, "lent", lent, sizeof(lent), 0));
	connect_pair();
	return 0;
}

int tear_down(void **state)
{
	close_pair();
	lwrdma_close(listener);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return EXIT_FAILURE;
	alarm(WATCHDOG_SECONDS);
	host = argv[1];
	if (argc == 3)
		be_victim(atoi(argv[2]));
	if (argc == 4)
		be_crowd(atoi(argv[2]));
	return run_memory_tests() + run_message_tests() + run_failure_tests() != 0;
}
