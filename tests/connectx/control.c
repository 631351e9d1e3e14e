#include "tests/connectx/control.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int cx_connect(void)
{
	const struct sockaddr_un address = {AF_UNIX, CX_SOCKET};
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 || !connect(fd, (const struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

int cx_call(int socket, const struct cx_request *request, struct cx_reply *reply, int *fd)
{
	_Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
	struct iovec part = {reply, sizeof(*reply)};
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = rights,
				 .msg_controllen = sizeof(rights)};

	*reply = (struct cx_reply){0};
	if (TEMP_FAILURE_RETRY(send(socket, request, sizeof(*request), MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) <= 0)
		return EIO;
	if (message.msg_flags & MSG_CTRUNC)
		return EMFILE;
	if (fd && CMSG_FIRSTHDR(&message))
		memcpy(fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(*fd));
	return reply->error;
}

bool cx_control(const char *line, struct cx_reply *reply)
{
	struct cx_request request = {.kind = CX_CONTROL};

	if (snprintf(request.body, sizeof(request.body), "%s", line) >= (int)sizeof(request.body)) {
		strcpy(reply->body, "the line is too long");
		return false;
	}
	const int socket = cx_connect();
	if (socket < 0) {
		strcpy(reply->body, "no adapter is running; use tests/connectx/run");
		return false;
	}
	const int error = cx_call(socket, &request, reply, NULL);
	close(socket);
	return !error;
}
