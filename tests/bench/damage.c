/* Preloaded under libfabric's tcp provider, this damages large messages as they are sent. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LARGE 32768

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (size_t i = 0; i < message->msg_iovlen; i++)
		if (message->msg_iov[i].iov_len >= LARGE)
			((char *)message->msg_iov[i].iov_base)[LARGE / 2] = 0;
	return syscall(SYS_sendmsg, fd, message, flags);
}
