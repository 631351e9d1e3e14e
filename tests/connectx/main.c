/* `connectx serve` starts the adapter's process. Any other words are a command to it. */
#include <err.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/connectx/adapter.h"

/* No event tells of a doorbell. So the process looks often after work, and seldom when idle. */
#define NAP_MIN (15 * OL_US)
#define NAP_MAX OL_MS

static int epoll_fd;

static void watch(int fd, struct context *context)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd,
		  &(struct epoll_event){.events = EPOLLIN, .data.ptr = context});
}

static void admit(int listener)
{
	const int socket = accept(listener, NULL, NULL);
	struct ucred peer;

	if (socket < 0 ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
		err(1, "cannot accept a client");
	struct context *context = calloc(1, sizeof(*context));
	context->socket = socket;
	context->pid = peer.pid;
	context->pidfd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
	ol_list_init(&context->event_files);
	ol_list_init(&context->objects);
	ol_list_init(&context->qps);
	ol_list_init(&context->cqs);
	ol_list_append(&contexts, &context->node);
	watch(socket, context);
	watch(context->pidfd, context);
}

static void dismiss(struct context *context)
{
	context_clear(context);
	close(context->socket);
	close(context->pidfd);
	ol_list_remove(&context->node);
	free(context);
}

static int run(struct context *context, struct cx_request *request, struct cx_reply *reply, int *fd)
{
	context->memlock = request->memlock;
	if (request->kind == CX_CONTROL)
		return devices_control(request->body, reply->body, sizeof(reply->body)) ? 0
											: EINVAL;
	if (request->kind == CX_OPEN)
		return command_open(context, request, reply);
	if (!context->device || context->device->removed)
		return EIO;
	if (request->kind == CX_COMMAND)
		return command_run(context, request, reply, fd);
	if (request->kind == CX_MAP) {
		*fd = context->uar_fd;
		return command_map(context, request->argument, reply);
	}
	context->async = event_file_new(context, sizeof(struct ib_uverbs_async_event_desc));
	*fd = context->async->theirs;
	return 0;
}

static void answer(struct context *context)
{
	_Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))] = {0};
	struct cx_reply reply = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof(reply)},
				 .msg_iovlen = 1};
	struct cx_request request;
	uint64_t deadline = OL_NEVER;
	int fd = -1;

	/* With nothing to read, it was the process that ended. */
	if (recv(context->socket, &request, sizeof(request), MSG_DONTWAIT) != sizeof(request)) {
		dismiss(context);
		return;
	}
	/* An adapter is quicker than a system call, so work goes before and after a command. */
	requester_turn(&deadline);
	reply.error = run(context, &request, &reply, &fd);
	requester_turn(&deadline);
	if (fd >= 0 && !reply.error) {
		struct cmsghdr *header = message.msg_control = rights;

		message.msg_controllen = sizeof(rights);
		*header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(fd)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS};
		memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	}
	sendmsg(context->socket, &message, MSG_NOSIGNAL);
}

static int listen_for_clients(void)
{
	const struct sockaddr_un address = {AF_UNIX, CX_SOCKET};
	const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	if (bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    chmod(CX_SOCKET, 0666) || listen(listener, SOMAXCONN))
		err(1, "cannot listen on " CX_SOCKET);
	return listener;
}

/* It ends with the PID namespace that tests/connectx/run made. */
static _Noreturn void serve(void)
{
	const int listener = listen_for_clients();
	struct rlimit files;

	if (daemon(0, 0))
		err(1, "cannot start");
	umask(022);
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	/* Clients spin on their queues, and there may be no spare core. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
	prctl(PR_SET_TIMERSLACK, 1);
	epoll_fd = epoll_create1(0);
	watch(listener, NULL);
	for (uint64_t worked_at = 0;;) {
		uint64_t deadline = OL_NEVER;
		const bool worked = requester_turn(&deadline);
		const uint64_t now = ol_now();
		struct epoll_event event;

		worked_at = worked ? now : worked_at;
		const uint64_t nap = ol_min(ol_min((now - worked_at) / 8, NAP_MAX),
					    deadline - ol_min(deadline, now));
		const struct timespec timeout = {0, worked ? 0 : (long)ol_max(nap, NAP_MIN)};

		if (epoll_pwait2(epoll_fd, &event, 1, &timeout, NULL) != 1)
			continue;
		if (event.data.ptr)
			answer(event.data.ptr);
		else
			admit(listener);
	}
}

int main(int argc, char **argv)
{
	char line[1024] = "";
	struct cx_reply reply;

	if (argc == 2 && !strcmp(argv[1], "serve"))
		serve();
	for (int i = 1; i < argc; i++)
		snprintf(line + strlen(line), sizeof(line) - strlen(line), "%s ", argv[i]);
	if (!cx_control(line, &reply))
		errx(1, "%s", reply.body);
	if (*reply.body)
		puts(reply.body);
	return 0;
}
