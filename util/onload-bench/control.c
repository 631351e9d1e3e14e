#include "control.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"

bool control_write(int socket, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		const ssize_t sent =
			send(socket, (const char *)bytes + done, size - done, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR)
			return false;
		done += sent > 0 ? sent : 0;
	}
	return true;
}

bool control_read(int socket, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		const ssize_t got = recv(socket, (char *)bytes + done, size - done, 0);

		if (!got || (got < 0 && errno != EINTR))
			return false;
		done += got > 0 ? got : 0;
	}
	return true;
}

bool control_wait(int socket, uint64_t duration)
{
	const struct timespec limit = ol_timespec(duration);

	return ppoll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, &limit, NULL) > 0;
}
