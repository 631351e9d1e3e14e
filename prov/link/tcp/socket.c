/* The cache of TCP connections. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/system.h"
#include "link/tcp/internal.h"

#define SWEEP_INTERVAL (500 * OL_MS)
#define IDLE_TIME (2 * OL_SECOND)    /* of an outgoing socket with no channel */
#define SILENT_TIME (30 * OL_SECOND) /* of an incoming one that has yet to bring a frame */
/* TCP doubles its waits, so after an outage a new connection is sooner than an old one. */
#define CONNECT_TIME (1100 * OL_MS)
#define UNANSWERED_MAX 3
#define ACCEPTS_AT_ONCE 32
#define SOCKETS_LEAST 4 /* a link may always have so many */

/* Of all links. They may take half of the process's descriptors. */
static atomic_uint process_sockets;

static struct ol_tcp_socket *socket_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_tcp_socket, node);
}

static void arm_sweep(struct ol_tcp *tcp)
{
	if (!ol_timer_armed(&tcp->sweep))
		ol_timer_arm(&tcp->ip.link.host->progress->timers, &tcp->sweep,
			     ol_now() + SWEEP_INTERVAL);
}

void ol_tcp_note_use_slow(struct ol_tcp_socket *socket)
{
	socket->used = socket->unsettled = true;
	ol_list_unlink(&socket->node);
	ol_list_append(&socket->tcp->sockets, &socket->node);
	arm_sweep(socket->tcp);
}

bool ol_tcp_keep(struct ol_tcp_bytes *bytes, const void *more, size_t length)
{
	const uint32_t held = bytes->to - bytes->from;

	if (bytes->to + length > bytes->size) {
		const size_t size = 2 * held + length;
		uint8_t *block = malloc(size);

		if (!block)
			return false;
		if (held)
			memcpy(block, bytes->block + bytes->from, held);
		free(bytes->block);
		*bytes = (struct ol_tcp_bytes){block, (uint32_t)size, 0, held};
	}
	if (length)
		memcpy(bytes->block + bytes->to, more, length);
	bytes->to += (uint32_t)length;
	return true;
}

void ol_tcp_discard(struct ol_tcp_bytes *bytes)
{
	free(bytes->block);
	*bytes = (struct ol_tcp_bytes){0};
}

void ol_tcp_attach(struct ol_tcp_channel *channel, struct ol_tcp_socket *socket)
{
	if (channel->socket)
		arm_sweep(channel->socket->tcp);
	ol_list_remove(&channel->node);
	channel->socket = socket;
	if (socket)
		ol_list_append(&socket->channels, &channel->node);
}

void ol_tcp_close(struct ol_tcp_socket *socket, int error)
{
	struct ol_tcp *tcp = socket->tcp;

	if (socket->fd < 0)
		return;
	/* A forked child that has yet to close its copy would keep it in the set. */
	epoll_ctl(tcp->epoll.fd, EPOLL_CTL_DEL, socket->fd, NULL);
	ol_fd_close(&socket->fd);
	if (socket->outgoing)
		ol_table_remove(&tcp->outgoing, &socket->entry);
	ol_list_unlink(&socket->node);
	ol_list_append(&tcp->closed, &socket->node);
	tcp->socket_count--;
	process_sockets--;
	ol_tcp_discard(&socket->backlog);
	ol_tcp_discard(&socket->partial);
	if (tcp->reader == socket)
		tcp->reader = NULL;
	if (error == ECONNREFUSED)
		ol_ip_note_refusal(&tcp->ip, &socket->address);
	while (!ol_list_empty(&socket->channels)) {
		struct ol_tcp_channel *channel =
			ol_list_first(&socket->channels, struct ol_tcp_channel, node);

		ol_tcp_attach(channel, NULL);
		channel->refused |= error == ECONNREFUSED;
		tcp->refusals |= error == ECONNREFUSED;
	}
	arm_sweep(tcp);
}

/* With a reset, so that the kernel stops repeating what it holds. */
static void abort_socket(struct ol_tcp_socket *socket)
{
	setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
		   sizeof(struct linger));
	ol_tcp_close(socket, 0);
}

/*
 * Closes the least recently used, but not the one that may be being read. False if none can be
 * spared.
 */
static bool evict(struct ol_tcp *tcp)
{
	if (tcp->socket_count < SOCKETS_LEAST)
		return false;
	struct ol_list *oldest = tcp->sockets.next;

	ol_tcp_close(socket_of(socket_of(oldest) == tcp->reader ? oldest->next : oldest), 0);
	return true;
}

static void keep_within_limit(struct ol_tcp *tcp)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && process_sockets >= limit.rlim_cur / 2)
		evict(tcp);
}

static void epoll_ready(struct ol_fd_handler *handler)
{
	ol_tcp_serve_ready(ol_container_of(handler, struct ol_tcp, epoll));
}

static bool open_epoll(struct ol_tcp *tcp)
{
	if (tcp->epoll.fd >= 0)
		return true;
	tcp->epoll.fd = ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "watch TCP sockets");
	if (tcp->epoll.fd >= 0 && ol_progress_add_fd(tcp->ip.link.host->progress, &tcp->epoll))
		ol_fd_close(&tcp->epoll.fd);
	return tcp->epoll.fd >= 0;
}

/* Takes the descriptor. NULL on failure. */
static struct ol_tcp_socket *add(struct ol_tcp *tcp, int fd, uint64_t lifetime)
{
	struct ol_tcp_socket *socket = open_epoll(tcp) ? malloc(sizeof(*socket)) : NULL;

	if (!socket || epoll_ctl(tcp->epoll.fd, EPOLL_CTL_ADD, fd,
				 &(struct epoll_event){EPOLLIN, {.ptr = socket}})) {
		free(socket);
		ol_fd_close(&fd);
		errno = ENOMEM;
		return NULL;
	}
	*socket = (struct ol_tcp_socket){
		.tcp = tcp, .fd = fd, .opened_at = ol_now(), .kept_until = ol_now() + lifetime};
	ol_list_init(&socket->channels);
	ol_list_append(&tcp->sockets, &socket->node);
	tcp->socket_count++;
	process_sockets++;
	ol_ip_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	arm_sweep(tcp);
	return socket;
}

static bool out_of_descriptors(int result)
{
	return result < 0 && (errno == EMFILE || errno == ENFILE);
}

struct ol_tcp_socket *ol_tcp_connect(struct ol_tcp *tcp, const union ol_sockaddr *address)
{
	const uint64_t key = ol_ip_hash(address);
	struct ol_tcp_socket *found =
		ol_entry_of(ol_table_find(&tcp->outgoing, key), struct ol_tcp_socket);
	int fd;

	if (found)
		return found;
	keep_within_limit(tcp);
	do
		fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	while (out_of_descriptors(fd) && evict(tcp));
	fd = ol_fd_adopt(fd, "open a TCP socket");
	if (fd < 0) {
		errno = ENOMEM;
		return NULL;
	}
	if (connect(fd, &address->any, ol_ip_address_length(address)) && errno != EINPROGRESS) {
		const int error = errno;

		ol_fd_close(&fd);
		errno = error;
		return NULL;
	}
	struct ol_tcp_socket *made = add(tcp, fd, IDLE_TIME);

	if (!made)
		return NULL;
	made->outgoing = made->connecting = true;
	made->address = *address;
	made->entry.key = key;
	ol_table_add(&tcp->outgoing, &made->entry);
	ol_tcp_want_room(made, true);
	return made;
}

void ol_tcp_accept(struct ol_fd_handler *listener)
{
	struct ol_tcp *tcp = ol_container_of(listener, struct ol_tcp, listener);

	for (unsigned i = 0; i < ACCEPTS_AT_ONCE; i++) {
		const int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (out_of_descriptors(fd)) {
			if (i || evict(tcp))
				return;
			/*
			 * The listener would stay ready, so it is not watched until the next sweep.
			 */
			ol_fail_system(EMFILE, "accept a TCP connection");
			ol_progress_defer(tcp->ip.link.host->progress, &tcp->stop_accepting);
		}
		if (fd < 0)
			return;
		keep_within_limit(tcp);
		const int adopted = ol_fd_adopt(fd, "accept a TCP connection");
		struct ol_tcp_socket *socket = adopted < 0 ? NULL : add(tcp, adopted, SILENT_TIME);

		if (socket)
			ol_tcp_read(socket);
	}
}

static void stop_accepting(struct ol_work_item *work_item)
{
	struct ol_tcp *tcp = ol_container_of(work_item, struct ol_tcp, stop_accepting);

	ol_progress_remove_fd(tcp->ip.link.host->progress, &tcp->listener);
	tcp->accepts = false;
	arm_sweep(tcp);
}

void ol_tcp_want_room(struct ol_tcp_socket *socket, bool wanted)
{
	struct epoll_event event = {EPOLLIN | (wanted ? EPOLLOUT : 0), {.ptr = socket}};

	if (socket->wants_room != wanted)
		epoll_ctl(socket->tcp->epoll.fd, EPOLL_CTL_MOD, socket->fd, &event);
	socket->wants_room = wanted;
}

static struct tcp_info info_of(const struct ol_tcp_socket *socket)
{
	struct tcp_info info = {0};

	getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	return info;
}

static bool is_stuck(const struct tcp_info *info)
{
	return ol_max(info->tcpi_retransmits, info->tcpi_probes) >= UNANSWERED_MAX;
}

void ol_tcp_drop_if_stalled(struct ol_tcp_socket *socket)
{
	if (!ol_list_empty(&socket->channels))
		return;
	const struct tcp_info info = info_of(socket);

	if (info.tcpi_state == TCP_SYN_SENT || info.tcpi_retransmits)
		abort_socket(socket);
}

bool ol_tcp_is_answered(struct ol_tcp_socket *socket)
{
	const struct tcp_info info = info_of(socket);

	if (!socket->keeps_alive) {
		ol_ip_set_option(socket->fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
		ol_ip_set_option(socket->fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
		socket->keeps_alive = ol_ip_set_option(socket->fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	}
	return info.tcpi_state == TCP_ESTABLISHED && !is_stuck(&info);
}

/* False if it needs no further look until it is used again. */
static bool review(struct ol_tcp_socket *socket, uint64_t now)
{
	const bool is_bare =
		ol_list_empty(&socket->channels) && (socket->outgoing || !socket->trusted);
	bool stuck = false;

	if (socket->used)
		socket->kept_until = ol_max(socket->kept_until, now + IDLE_TIME);
	socket->used = false;
	if (socket->unsettled || socket->connecting) {
		const struct tcp_info info = info_of(socket);

		socket->unsettled = info.tcpi_unacked || socket->backlog.block;
		stuck = is_stuck(&info) ||
			(info.tcpi_state == TCP_SYN_SENT && now > socket->opened_at + CONNECT_TIME);
	}
	if (stuck)
		abort_socket(socket);
	else if (is_bare && now > socket->kept_until)
		ol_tcp_close(socket, 0);
	return is_bare || socket->unsettled || socket->connecting;
}

static void free_closed(struct ol_tcp *tcp)
{
	ol_list_for_each_safe(node, &tcp->closed)
		free(socket_of(node));
	ol_list_init(&tcp->closed);
}

static void sweep(struct ol_timer *timer)
{
	struct ol_tcp *tcp = ol_container_of(timer, struct ol_tcp, sweep);
	const uint64_t now = ol_now();

	if (!tcp->accepts)
		tcp->accepts = !ol_progress_add_fd(tcp->ip.link.host->progress, &tcp->listener);
	bool again = !tcp->accepts;

	ol_list_for_each_safe(node, &tcp->sockets)
		again |= review(socket_of(node), now);
	free_closed(tcp);
	if (again)
		arm_sweep(tcp);
}

void ol_tcp_sockets_init(struct ol_tcp *tcp)
{
	tcp->epoll = (struct ol_fd_handler){-1, epoll_ready};
	ol_table_init(&tcp->outgoing);
	ol_list_init(&tcp->sockets);
	ol_list_init(&tcp->closed);
	ol_timer_init(&tcp->sweep, sweep);
	ol_work_item_init(&tcp->stop_accepting, stop_accepting);
}

void ol_tcp_sockets_destroy(struct ol_tcp *tcp)
{
	ol_list_for_each_safe(node, &tcp->sockets)
		ol_tcp_close(socket_of(node), 0);
	free_closed(tcp);
	ol_timer_cancel(&tcp->sweep);
	ol_work_item_cancel(&tcp->stop_accepting);
	ol_table_destroy(&tcp->outgoing);
	if (tcp->epoll.fd >= 0)
		ol_progress_remove_fd(tcp->ip.link.host->progress, &tcp->epoll);
	ol_fd_close(&tcp->epoll.fd);
}
