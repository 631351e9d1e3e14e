/*
 * Three Unix sockets. The first carries CM messages with their descriptors, and rings the doorbell.
 * The second, the alive socket, shows that this endpoint lives and checks others'. The third is
 * connected to the first, and is handed to peers in the handshake. So a connected peer costs no
 * descriptor. The addresses are abstract: they are visible only in this network namespace, and go
 * with the process.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/system.h"
#include "link/shm/private.h"

#define RECEIVE_BATCH 32
#define RING_RETRY OL_MS

#define FDS_MAX (1 + OL_CONN_FDS) /* the reply socket comes first */

union control {
	struct cmsghdr align;
	char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(FDS_MAX * sizeof(int))];
};

/* A server holds its UDP port, so within the namespace no other has the same address. */
static socklen_t address_of(const struct ol_name *name, struct sockaddr_un *address)
{
	static const char prefix[] = "\0onload/";
	char *at = mempcpy(address->sun_path, prefix, sizeof(prefix) - 1);

	address->sun_family = AF_UNIX;
	if (name->flags & (OL_NAME_SERVER | OL_NAME_SOCKET)) {
		at = mempcpy(at, name->ip, sizeof(name->ip));
		at = mempcpy(at, &name->port, sizeof(name->port));
	} else {
		at = mempcpy(at, &name->incarnation, sizeof(name->incarnation));
	}
	return (socklen_t)(at - (char *)address);
}

static int open_socket(void)
{
	return ol_fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
			   "open the shm link's socket");
}

static int send_from(int fd, const struct msghdr *header)
{
	if (sendmsg(fd, header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return 0;
	/* A reply socket is disconnected once a send has found its owner gone. */
	return errno == ECONNREFUSED || errno == ENOTCONN || errno == ECONNRESET ? -FI_ECONNREFUSED
										 : -FI_EAGAIN;
}

/* Unread datagrams count against their sender's socket, so stopped peers can fill ours. */
static int send_past_backlog(int fd, const struct msghdr *header)
{
	int result = send_from(fd, header);

	if (result != -FI_EAGAIN || poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0))
		return result;
	int fresh = open_socket();
	if (fresh >= 0)
		result = send_from(fresh, header);
	ol_fd_close(&fresh);
	return result;
}

int ol_shm_send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	struct sockaddr_un address;
	union control control = {0};
	struct iovec data = {(void *)message, length};
	struct msghdr header = {
		.msg_name = &address,
		.msg_namelen = address_of(to, &address),
		.msg_iov = &data,
		.msg_iovlen = 1,
	};

	const struct ol_shm_link *own = ol_shm_link(link);

	if (!fds)
		return send_past_backlog(own->socket.fd, &header);
	const bool shares_memory = fds->fd[0] >= 0;
	const int passed[FDS_MAX] = {own->reply_fd, fds->fd[0], fds->fd[1]};
	const size_t size = shares_memory ? sizeof(passed) : sizeof(*passed);

	header.msg_control = &control;
	header.msg_controllen = CMSG_SPACE(size);
	control.align = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(&control.align), passed, size);
	if (!shares_memory)
		return send_past_backlog(own->socket.fd, &header);
	header.msg_name = NULL;
	header.msg_namelen = 0;
	return fds->reply < 0 ? -FI_EAGAIN : send_from(fds->reply, &header);
}

static int send_doorbell(struct ol_shm_channel *channel)
{
	return ol_shm_send_cm_msg(&channel->link->base, &channel->peer, NULL, 0, NULL);
}

/* The alive socket is not named after the UDP port, which another process may take over. */
static socklen_t alive_address_of(uint64_t proof, struct sockaddr_un *address)
{
	static const char prefix[] = "\0onload:";
	char *at = mempcpy(address->sun_path, prefix, sizeof(prefix) - 1);

	address->sun_family = AF_UNIX;
	at = mempcpy(at, &proof, sizeof(proof));
	return (socklen_t)(at - (char *)address);
}

bool ol_shm_alive(struct ol_channel *base)
{
	const struct ol_shm_channel *channel = ol_shm_channel(base);
	struct sockaddr_un address;
	const socklen_t length = alive_address_of(channel->peer_proof, &address);

	/*
	 * Connecting sends nothing. An alive socket that is itself connected elsewhere gives EPERM.
	 */
	return !connect(channel->link->alive_fd, (void *)&address, length) || errno != ECONNREFUSED;
}

static void ring_or_owe(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;

	/* The queue that is full may be ours, and then the peer has not been woken. */
	channel->ring_owed = send_doorbell(channel) == -FI_EAGAIN;
	if (channel->ring_owed && !ol_timer_armed(&link->ring_again))
		ol_timer_arm(&link->base.host->progress->timers, &link->ring_again,
			     ol_now() + RING_RETRY);
}

static void ring_again(struct ol_timer *timer)
{
	struct ol_shm_link *link = ol_container_of(timer, struct ol_shm_link, ring_again);

	for (unsigned bit = 0; bit < link->channel_limit; bit++)
		if (link->started[bit] && link->started[bit]->ring_owed)
			ring_or_owe(link->started[bit]);
}

void ol_shm_ring_doorbell(struct ol_shm_channel *channel)
{
	/*
	 * Only the owner disarms its doorbell, when it reads the datagram: a sender that did so and
	 * was then killed would leave it asleep for good. The count of sleeps keeps a sender from
	 * ringing twice for one.
	 */
	const uint32_t sleeps = atomic_load(&channel->peer_segment->sleeps);

	if (!atomic_load(&channel->peer_segment->doorbell) || sleeps == channel->rung_sleep)
		return;
	channel->rung_sleep = sleeps;
	ring_or_owe(channel);
}

/* Takes the descriptors and the sender out of a message. False if it is another user's. */
static bool read_control(struct msghdr *header, struct ol_conn_fds *fds)
{
	int *const places[FDS_MAX] = {&fds->reply, &fds->fd[0], &fds->fd[1]};
	bool same_user = false;
	size_t count = 0;

	for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
		struct ucred sender;

		if (part->cmsg_type == SCM_CREDENTIALS) {
			memcpy(&sender, CMSG_DATA(part), sizeof(sender));
			fds->sender = sender.pid;
			same_user = sender.uid == getuid();
		}
		for (size_t at = 0; part->cmsg_type == SCM_RIGHTS && CMSG_LEN(at) < part->cmsg_len;
		     at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			if (count < FDS_MAX)
				*places[count++] = ol_fd_adopt(fd, "receive shared memory");
			else
				close(fd);
		}
	}
	return same_user;
}

static void receive(struct ol_fd_handler *handler)
{
	struct ol_shm_link *link = ol_container_of(handler, struct ol_shm_link, socket);

	for (int i = 0; i < RECEIVE_BATCH; i++) {
		_Alignas(8) char message[OL_CM_MSG_MAX];
		union control control;
		struct iovec data = {message, sizeof(message)};
		struct msghdr header = {.msg_iov = &data,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = sizeof(control)};
		struct ol_conn_fds fds = OL_NO_FDS;
		const ssize_t length =
			recvmsg(handler->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (length < 0)
			return;
		/*
		 * Any datagram wakes the poller, since a full socket has no room for the doorbell.
		 */
		if (link->channel_limit)
			ol_progress_wake_poller(link->base.host->progress, &link->poller);
		fds.foreign = !read_control(&header, &fds);
		if (header.msg_flags & MSG_CTRUNC)
			ol_fail_system(EMFILE, "receive a peer's shared memory");
		/*
		 * A message that has lost its descriptors is still passed on, to be refused;
		 * dropped, it would be repeated for ever.
		 */
		if (length) {
			link->base.host->cm_msg_arrived(link->base.host, &link->base, message,
							(size_t)length, &fds);
			continue;
		}
		ol_conn_fds_close(&fds);
		/*
		 * An empty datagram is the doorbell. Whoever reads it arms it again afterwards, or
		 * holds a lease.
		 */
		atomic_store(&link->segment->doorbell, OL_SHM_DOORBELL_OFF);
	}
}

int ol_shm_socket_open(struct ol_shm_link *link)
{
	struct sockaddr_un address;
	const int on = 1;
	const int fd = open_socket();

	ol_timer_init(&link->ring_again, ring_again);
	link->socket = (struct ol_fd_handler){.fd = fd, .ready = receive};
	if (fd < 0)
		return fd;
	link->alive_fd = open_socket();
	if (link->alive_fd < 0)
		return link->alive_fd;
	link->reply_fd = open_socket();
	if (link->reply_fd < 0)
		return link->reply_fd;
	if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) ||
	    bind(link->alive_fd, (void *)&address, alive_address_of(link->proof, &address)) ||
	    bind(fd, (void *)&address, address_of(&link->base.host->name, &address)) ||
	    connect(link->reply_fd, (void *)&address, address_of(&link->base.host->name, &address)))
		return ol_fail_system(errno, "name the shm link's socket");
	return ol_progress_add_fd(link->base.host->progress, &link->socket);
}

void ol_shm_socket_close(struct ol_shm_link *link)
{
	ol_timer_cancel(&link->ring_again);
	if (link->socket.fd >= 0)
		ol_progress_remove_fd(link->base.host->progress, &link->socket);
	ol_fd_close(&link->socket.fd);
	ol_fd_close(&link->alive_fd);
	ol_fd_close(&link->reply_fd);
}
