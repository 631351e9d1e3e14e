/* The tcp link's life and its channels'. */
#include <errno.h>
#include <stdlib.h>

#include "base/system.h"
#include "link/tcp/internal.h"

/*
 * Polls that read only the latest socket, between looks at all. That saves a system call when a
 * frame comes.
 */
#define DIRECT_POLLS 8
#define VOUCHED_FOR (10 * OL_SECOND) /* a socket that shows a host to answer is kept so long */

static int poll_sockets(struct ol_poller *poller)
{
	struct ol_tcp *tcp = ol_container_of(poller, struct ol_tcp, ip.poller);
	int work = tcp->batch.channel != NULL;

	if (work)
		ol_tcp_flush(&tcp->ip);
	tcp->ip.last = NULL;
	if (tcp->until_epoll && tcp->reader && !tcp->reader->wants_room && !tcp->refusals &&
	    !tcp->ip.link.host->progress->before_sleep) {
		tcp->until_epoll -= tcp->socket_count > 1;
		return work + ol_tcp_read(tcp->reader);
	}
	const struct ol_tcp_socket *before = tcp->reader;
	const int ready = ol_tcp_serve_ready(tcp);

	/* While several sockets are busy, each poll looks at all. */
	tcp->until_epoll = ready > 1 || tcp->reader != before ? 0 : DIRECT_POLLS;
	return work + ready;
}

/* A bare socket address says nothing of the links that listen there. */
static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return ((peer->ip_flags & OL_NAME_TCP) || (peer->flags & OL_NAME_SOCKET)) &&
	       ol_ip_reaches(link, peer);
}

/*
 * An answer never goes back over its question's socket, which would not show that the name is the
 * asker's.
 */
static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	uint8_t record[sizeof(struct ol_ip_record) + OL_CM_MSG_MAX];
	struct ol_ip_link *ip = ol_ip_link_of(link);
	union ol_sockaddr address;

	if (!reaches(link, to) || !ol_ip_address_of(ip, to, &address))
		return -FI_EADDRNOTAVAIL;
	if (length > OL_CM_MSG_MAX)
		return -FI_EMSGSIZE;
	if (ol_ip_was_refused(ip, to, &address))
		return -FI_ECONNREFUSED;
	struct ol_tcp_socket *socket = ol_tcp_connect(ol_tcp_of(ip), &address);

	if (!socket)
		return errno == ENETUNREACH || errno == EHOSTUNREACH ? -FI_ENETUNREACH : 0;
	memcpy(record + sizeof(struct ol_ip_record), message, length);
	ol_ip_frame_record(record, (struct ol_ip_key){.serial = OL_IP_CM_MSG}, length);
	ol_tcp_write(socket, &(struct iovec){record, ol_ip_record_bytes(length)}, 1,
		     ol_ip_record_bytes(length));
	return 0;
}

/* The kernel accepts a connection for a process that is stopped, and resets it when that ends. */
static bool host_answers(struct ol_link *link, const struct ol_name *peer)
{
	struct ol_ip_link *ip = ol_ip_link_of(link);
	union ol_sockaddr address;
	struct ol_tcp_socket *socket = reaches(link, peer) && ol_ip_address_of(ip, peer, &address)
					       ? ol_tcp_connect(ol_tcp_of(ip), &address)
					       : NULL;

	if (!socket)
		return false;
	socket->kept_until = ol_now() + VOUCHED_FOR;
	ol_tcp_note_use(socket);
	return ol_tcp_is_answered(socket);
}

static bool drained(struct ol_channel *channel)
{
	const struct ol_tcp_channel *own = ol_tcp_channel_of(channel);

	ol_tcp_flush(own->ip.link);
	return !own->socket || !own->socket->backlog.block;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **channel)
{
	struct ol_tcp_channel *made = malloc(sizeof(*made));

	if (!made)
		return ol_fail_system(ENOMEM, "make a tcp channel");
	*made = (struct ol_tcp_channel){.ip.channel = {.reserve = ol_tcp_reserve,
						       .commit = ol_tcp_commit,
						       .drained = drained,
						       .lend = ol_tcp_lend}};
	ol_list_init(&made->node);
	ol_ip_address_of(ol_ip_link_of(link), peer, &made->ip.address);
	ol_ip_channel_init(&made->ip, ol_ip_link_of(link), OL_TCP_FRAME_MAX, param);
	*channel = &made->ip.channel;
	return 0;
}

/* A channel that has stopped may still send its last acknowledgement. */
static void destroy(struct ol_channel *channel)
{
	struct ol_tcp_channel *own = ol_tcp_channel_of(channel);
	struct ol_tcp_socket *socket = own->socket;

	ol_assert_baton(&own->ip.link->link.host->progress->baton);
	ol_tcp_attach(own, NULL);
	if (socket)
		ol_tcp_drop_if_stalled(socket);
	free(own);
}

static void close_link(struct ol_link *link)
{
	struct ol_tcp *tcp = ol_tcp_of(ol_ip_link_of(link));

	if (tcp->accepts)
		ol_progress_remove_fd(link->host->progress, &tcp->listener);
	ol_fd_close(&tcp->listener.fd);
	ol_tcp_sockets_destroy(tcp);
	ol_ip_link_free(&tcp->ip, sizeof(*tcp));
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.send_cm_msg = send_cm_msg,
	.leads_to = ol_ip_leads_to,
	.reaches = reaches,
	.create = create,
	.join = ol_ip_join,
	.start = ol_ip_start,
	.stop = ol_ip_stop,
	.destroy = destroy,
	.host_answers = host_answers,
};

static int start_listening(struct ol_tcp *tcp)
{
	const int family = tcp->ip.address.any.sa_family;
	const int fd = tcp->listener.fd = ol_fd_adopt(
		socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a TCP socket");

	if (fd < 0)
		return fd;
	ol_ip_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (family == AF_INET6)
		ol_ip_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	const int error = ol_ip_bind(fd, &tcp->ip.address, tcp->ip.link.host->settings);

	if (error)
		return error;
	if (listen(fd, SOMAXCONN))
		return errno == EADDRINUSE ? -FI_EADDRINUSE
					   : ol_fail_system(errno, "listen on a TCP socket");
	return ol_progress_add_fd(tcp->ip.link.host->progress, &tcp->listener);
}

int ol_tcp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	struct ol_tcp *tcp = ol_ip_link_make(
		sizeof(*tcp), (struct ol_link){.ops = &ops, .host = host, .kind = OL_LINK_TCP},
		address, poll_sockets);

	if (!tcp)
		return -FI_ENOMEM;
	tcp->ip.flush = ol_tcp_flush;
	tcp->ip.receive_all = ol_tcp_receive_all;
	tcp->listener.ready = ol_tcp_accept;
	ol_tcp_sockets_init(tcp);
	const int error = start_listening(tcp);

	if (error) {
		close_link(&tcp->ip.link);
		return error;
	}
	tcp->accepts = true;
	host->name.ip_flags |= OL_NAME_TCP;
	*link = &tcp->ip.link;
	return 0;
}
