#include "stats/publish.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

socklen_t ol_stats_monitor_address(uid_t user, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	const int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
				    "onload-monitor.%u", user);

	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static void send_descriptor(int connection, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {0};
	char version = OL_STATS_VERSION;
	struct iovec data = {&version, 1};
	const struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);

	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	rights->cmsg_len = CMSG_LEN(sizeof(fd));
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
	sendmsg(connection, &message, MSG_NOSIGNAL);
}

static void hand_over(int fd, uid_t user)
{
	const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	struct ucred listener;
	socklen_t size = sizeof(listener);

	if (connection < 0)
		return;
	const socklen_t length = ol_stats_monitor_address(user, &address);
	/* Anybody can bind an abstract name, so the kernel is asked whose socket it is. */
	if (!connect(connection, (struct sockaddr *)&address, length) &&
	    !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &listener, &size) &&
	    listener.uid == user)
		send_descriptor(connection, fd);
	close(connection);
}

void ol_stats_publish(int fd, struct ol_stats_preamble *preamble, uint64_t magic,
		      const struct ol_identity *identity)
{
	const struct flock lock = {.l_type = F_WRLCK};

	preamble->version = OL_STATS_VERSION;
	preamble->pid = getpid();
	preamble->started_at = ol_now();
	preamble->identity = *identity;
	fcntl(fd, F_SETLK, &lock);
	/* A reader that sees the magic sees the rest. */
	__atomic_store_n(&preamble->magic, magic, __ATOMIC_RELEASE);
	hand_over(fd, 0);
	if (geteuid())
		hand_over(fd, geteuid());
}
