#include "util/onload-monitor/handover.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "stats/publish.h"

/* Connections that have not sent their file yet. When there are more, the oldest is dropped. */
#define WAITING_MAX 64
#define RETRY_MS 100

int handover_listen(void)
{
	struct sockaddr_un address;
	const socklen_t length = ol_stats_monitor_address(geteuid(), &address);
	const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (listener < 0 ||
	    (!bind(listener, (struct sockaddr *)&address, length) && !listen(listener, SOMAXCONN)))
		return listener;
	const int error = errno;
	close(listener);
	errno = error;
	return -1;
}

/* Returns the first descriptor of the message, or -1. */
static int receive_descriptor(int connection)
{
	/* Room for exactly one: the kernel discards any others. */
	_Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
	char version;
	struct iovec data = {&version, 1};
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	int fd = -1;

	if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) < 0)
		return -1;
	const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == sizeof(control))
		memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
	return fd;
}

static void finish_connection(struct pollfd *connection, published_handler *handler, void *context)
{
	struct published file = {.fd = receive_descriptor(connection->fd)};
	struct ucred sender;
	socklen_t size = sizeof(sender);

	if (file.fd >= 0 && files_check(&file) &&
	    !getsockopt(connection->fd, SOL_SOCKET, SO_PEERCRED, &sender, &size) &&
	    sender.uid == file.owner) {
		file.pid = sender.pid;
		handler(context, &file);
	} else if (file.fd >= 0) {
		close(file.fd);
	}
	close(connection->fd);
	connection->fd = -1;
}

void handover_serve(int listener, int stop_fd, published_handler *handler, void *context)
{
	struct pollfd watched[WAITING_MAX + 2];
	struct pollfd *stop = &watched[WAITING_MAX];
	struct pollfd *arrivals = stop + 1;
	unsigned next = 0;

	for (size_t i = 0; i < ol_count_of(watched); i++)
		watched[i] = (struct pollfd){.fd = -1, .events = POLLIN};
	stop->fd = stop_fd;
	arrivals->fd = listener;
	while (!stop->revents) {
		if (poll(watched, ol_count_of(watched), -1) < 0)
			continue;
		for (unsigned i = 0; i < WAITING_MAX; i++)
			if (watched[i].revents)
				finish_connection(&watched[i], handler, context);
		if (!arrivals->revents)
			continue;
		for (unsigned tried = 0; tried < WAITING_MAX && watched[next].fd >= 0; tried++)
			next = (next + 1) % WAITING_MAX;
		if (watched[next].fd >= 0)
			finish_connection(&watched[next], handler, context);
		watched[next].fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (watched[next].fd < 0 && errno != EAGAIN)
			poll(stop, 1, RETRY_MS);
		next = (next + 1) % WAITING_MAX;
	}
	for (unsigned i = 0; i < WAITING_MAX; i++)
		if (watched[i].fd >= 0)
			close(watched[i].fd);
}
