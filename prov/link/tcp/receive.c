/* Cuts the sockets' bytes into records. All sockets share one buffer. */
#include <errno.h>
#include <sys/epoll.h>

#include "link/tcp/internal.h"

#define EVENTS_AT_ONCE 16
#define BACKLOG_ROUNDS 1024 /* bounds a look at all that has arrived, under a flood */

/*
 * The end with the lesser token answers over the other's socket, so that a pair needs only one. A
 * channel's key shows whose socket that is, since it went only to the peer's address.
 */
static void follow(struct ol_tcp_channel *channel, struct ol_tcp_socket *socket)
{
	if ((uint32_t)channel->ip.entry.key < channel->ip.remote.token &&
	    !(channel->socket && channel->socket->backlog.block))
		ol_tcp_attach(channel, socket);
}

/* Hands on the whole records in the buffer. A call upwards may close the socket. */
static void decode(struct ol_tcp *tcp, struct ol_tcp_socket *socket)
{
	struct ol_ip_record record;

	while (socket->fd >= 0 && tcp->to - tcp->from >= sizeof(record)) {
		const uint8_t *body = tcp->buffer + tcp->from + sizeof(record);

		memcpy(&record, tcp->buffer + tcp->from, sizeof(record));
		if (ol_ip_record_bytes(record.length) > tcp->to - tcp->from)
			return;
		tcp->from += (uint32_t)ol_ip_record_bytes(record.length);
		if (ol_unlikely(!record.key.token)) {
			if (!ol_ip_take_cm_msg(&tcp->ip, record, body))
				ol_tcp_close(socket, EPROTO);
			continue;
		}
		struct ol_ip_channel *channel = ol_ip_find(&tcp->ip, record.key);

		if (ol_unlikely(!channel))
			continue;
		socket->trusted = true;
		if (ol_tcp_channel_of(&channel->channel)->socket != socket)
			follow(ol_tcp_channel_of(&channel->channel), socket);
		ol_ip_deliver(channel, body, record.length);
	}
}

static void take_buffer(struct ol_tcp *tcp, struct ol_tcp_socket *socket)
{
	if (tcp->reader &&
	    !ol_tcp_keep(&tcp->reader->partial, tcp->buffer + tcp->from, tcp->to - tcp->from))
		ol_tcp_close(tcp->reader, ENOMEM);
	tcp->reader = socket;
	tcp->from = 0;
	tcp->to = socket->partial.to;
	if (tcp->to)
		memcpy(tcp->buffer, socket->partial.block, tcp->to);
	ol_tcp_discard(&socket->partial);
}

/* Leaves room for the longest record that a header can claim. */
static void make_room(struct ol_tcp *tcp)
{
	if (tcp->from < tcp->to &&
	    tcp->from + ol_ip_record_bytes(UINT16_MAX) <= sizeof(tcp->buffer))
		return;
	memmove(tcp->buffer, tcp->buffer + tcp->from, tcp->to - tcp->from);
	tcp->to -= tcp->from;
	tcp->from = 0;
}

int ol_tcp_read(struct ol_tcp_socket *socket)
{
	struct ol_tcp *tcp = socket->tcp;

	if (tcp->reader != socket)
		take_buffer(tcp, socket);
	const ssize_t length =
		recv(socket->fd, tcp->buffer + tcp->to, sizeof(tcp->buffer) - tcp->to, 0);

	if (length < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (length <= 0) {
		ol_tcp_close(socket, length ? errno : 0);
		return 1;
	}
	tcp->to += (uint32_t)length;
	ol_tcp_note_use(socket);
	tcp->ip.receiving = true;
	decode(tcp, socket);
	tcp->ip.receiving = false;
	make_room(tcp);
	ol_tcp_flush(&tcp->ip);
	ol_ip_note_arrivals(&tcp->ip);
	return 1;
}

static int serve_events(struct ol_tcp *tcp)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	const int count =
		tcp->socket_count ? epoll_wait(tcp->epoll.fd, events, EVENTS_AT_ONCE, 0) : 0;

	for (int i = 0; i < count; i++) {
		struct ol_tcp_socket *socket = events[i].data.ptr;

		if (socket->fd >= 0 && (events[i].events & ~EPOLLOUT))
			ol_tcp_read(socket);
		if (socket->fd >= 0 && (events[i].events & EPOLLOUT)) {
			socket->connecting = false;
			ol_tcp_write_backlog(socket);
		}
	}
	return ol_max(count, 0);
}

void ol_tcp_receive_all(struct ol_ip_link *link)
{
	for (unsigned i = 0; i < BACKLOG_ROUNDS && serve_events(ol_tcp_of(link)); i++)
		continue;
}

/* What the peers sent before they closed comes first. */
static OL_COLD void report_refusals(struct ol_tcp *tcp)
{
	ol_tcp_receive_all(&tcp->ip);
	tcp->refusals = false;
	ol_table_for_each(struct ol_ip_channel, channel, &tcp->ip.channels) {
		struct ol_tcp_channel *own = ol_tcp_channel_of(&channel->channel);

		if (own->refused)
			channel->channel.fail(channel->channel.owner, FI_ECONNREFUSED,
					      "its TCP port is closed");
		own->refused = false;
	}
}

int ol_tcp_serve_ready(struct ol_tcp *tcp)
{
	const int work = serve_events(tcp);

	if (ol_unlikely(tcp->refusals))
		report_refusals(tcp);
	return work;
}
