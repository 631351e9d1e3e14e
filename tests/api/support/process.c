#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/api/support/support.h"

bool at_full_scale(void)
{
	const char *setting = getenv("ONLOAD_LONG");

	return setting && *setting;
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void pause_us(unsigned microseconds)
{
	if (microseconds)
		usleep(microseconds);
}

pid_t fork_dependent(void)
{
	const pid_t parent = getpid();
	const pid_t pid = fork();

	assert_true(pid >= 0);
	if (!pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(1);
	return pid;
}

struct child spawn(void (*body)(int socket))
{
	int ends[2];

	assert_code(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	const pid_t pid = fork_dependent();
	close(ends[!pid]);
	if (pid)
		return (struct child){pid, ends[1]};
	body(ends[0]);
	close_peers();
	free_buffers();
	_exit(0);
}

void join(struct child child)
{
	int status = 0;

	while (!waitpid(child.pid, &status, WNOHANG)) {
		progress();
		pause_us(200);
	}
	assert_int_equal(status, 0);
	close(child.socket);
}

static void carry(int socket, char *data, size_t size, short direction)
{
	while (size) {
		const ssize_t moved =
			direction == POLLIN ? recv(socket, data, size, MSG_DONTWAIT)
					    : send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (moved > 0) {
			data += moved;
			size -= (size_t)moved;
		} else if (moved && errno == EAGAIN) {
			progress();
			poll(&(struct pollfd){socket, direction, 0}, 1, configuration.engine);
		} else {
			fail_msg("%s", "the other process has gone");
		}
	}
}

void tell(int socket, const void *data, size_t size)
{
	carry(socket, (char *)data, size, POLLOUT);
}

void hear(int socket, void *data, size_t size)
{
	carry(socket, data, size, POLLIN);
}

void meet(int socket)
{
	char token = 0;

	tell(socket, &token, 1);
	hear(socket, &token, 1);
}

fi_addr_t swap_names(struct peer *peer, int socket)
{
	char name[NAME_BYTES] = {0};
	size_t length = sizeof(name);

	assert_code(fi_getname(&peer->ep->fid, name, &length), 0);
	tell(socket, name, sizeof(name));
	hear(socket, name, sizeof(name));
	return insert_name(peer->av, name);
}
