/* Gathers a channel's frames into one system call, and keeps what the kernel does not take. */
#include <errno.h>

#include "link/tcp/internal.h"

#define BATCH_BYTES_MAX (256 * OL_KIB)

/* Returns the bytes that the kernel took. A failure closes the socket. */
static size_t send_parts(struct ol_tcp_socket *socket, struct iovec *parts, unsigned count)
{
	const struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
	ssize_t sent = count == 1 ? send(socket->fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
				  : sendmsg(socket->fd, &message, MSG_NOSIGNAL);

	/*
	 * After EFAULT the bytes are copied to the backlog, which runs the program's fault handler.
	 */
	if (ol_unlikely(sent < 0) && errno != EAGAIN && errno != EINTR && errno != EFAULT)
		ol_tcp_close(socket, errno);
	return sent < 0 ? 0 : (size_t)sent;
}

static OL_NOINLINE void keep_rest(struct ol_tcp_socket *socket, const struct iovec *parts,
				  unsigned count, size_t sent)
{
	for (const struct iovec *part = parts; part < parts + count; part++) {
		const size_t skipped = ol_min(sent, part->iov_len);

		sent -= skipped;
		if (!ol_tcp_keep(&socket->backlog, (char *)part->iov_base + skipped,
				 part->iov_len - skipped)) {
			ol_fail_system(ENOMEM, "keep what a TCP socket has no room for");
			ol_tcp_close(socket, ENOMEM);
			return;
		}
	}
	ol_tcp_want_room(socket, true);
}

void ol_tcp_write(struct ol_tcp_socket *socket, struct iovec *parts, unsigned count, size_t bytes)
{
	ol_tcp_note_use(socket);
	if (ol_unlikely(socket->backlog.block) && !socket->connecting)
		ol_tcp_write_backlog(socket);
	if (ol_unlikely(socket->fd < 0 ||
			socket->backlog.to - socket->backlog.from > OL_TCP_BACKLOG_MAX))
		return;
	const size_t sent = socket->backlog.block ? 0 : send_parts(socket, parts, count);

	if (ol_unlikely(sent < bytes) && socket->fd >= 0)
		keep_rest(socket, parts, count, sent);
}

void ol_tcp_write_backlog(struct ol_tcp_socket *socket)
{
	struct ol_tcp_bytes *backlog = &socket->backlog;

	if (backlog->block) {
		const size_t sent = send_parts(socket,
					       &(struct iovec){backlog->block + backlog->from,
							       backlog->to - backlog->from},
					       1);

		backlog->from += (uint32_t)sent;
	}
	if (socket->fd < 0 || backlog->from < backlog->to)
		return;
	ol_tcp_discard(backlog);
	ol_tcp_want_room(socket, false);
}

void ol_tcp_flush(struct ol_ip_link *link)
{
	struct ol_tcp *tcp = ol_tcp_of(link);
	struct ol_tcp_batch *batch = &tcp->batch;
	struct ol_tcp_channel *channel = batch->channel;

	if (!channel)
		return;
	if (ol_unlikely(!channel->socket))
		ol_tcp_attach(channel, ol_tcp_connect(tcp, &channel->ip.address));
	if (channel->socket)
		ol_tcp_write(channel->socket, batch->parts, batch->part_count, batch->bytes);
	link->batch++;
	batch->channel = NULL;
	batch->part_count = 0;
	batch->bytes = batch->copied = 0;
}

/* For a record of `bytes`, which takes room among the copies unless it is lent. */
static struct ol_tcp_batch *make_room(struct ol_tcp_channel *channel, size_t bytes, bool lent)
{
	struct ol_tcp_batch *batch = &ol_tcp_of(channel->ip.link)->batch;

	if (batch->channel != channel || batch->bytes + bytes > BATCH_BYTES_MAX ||
	    (!lent && batch->copied + bytes > sizeof(batch->copies)) ||
	    batch->part_count + 2 > OL_TCP_SEND_PARTS)
		ol_tcp_flush(channel->ip.link);
	return batch;
}

static void add_part(struct ol_tcp_batch *batch, void *start, size_t bytes)
{
	struct iovec *part = &batch->parts[batch->part_count];

	batch->bytes += bytes;
	if (batch->part_count && (char *)part[-1].iov_base + part[-1].iov_len == start) {
		part[-1].iov_len += bytes;
		return;
	}
	*part = (struct iovec){start, bytes};
	batch->part_count++;
}

void *ol_tcp_reserve(struct ol_channel *channel, size_t length)
{
	struct ol_tcp_batch *batch =
		make_room(ol_tcp_channel_of(channel), ol_ip_record_bytes(length), false);

	return batch->copies + batch->copied + sizeof(struct ol_ip_record);
}

void ol_tcp_commit(struct ol_channel *channel, size_t length, unsigned flags)
{
	struct ol_tcp_channel *own = ol_tcp_channel_of(channel);
	struct ol_tcp_batch *batch = &ol_tcp_of(own->ip.link)->batch;

	ol_ip_frame_record(batch->copies + batch->copied, own->ip.remote, length);
	add_part(batch, batch->copies + batch->copied, ol_ip_record_bytes(length));
	batch->copied += ol_ip_record_bytes(length);
	batch->channel = own;
	ol_ip_send_or_hold(&own->ip, flags);
}

void ol_tcp_lend(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		 unsigned flags)
{
	struct ol_tcp_channel *own = ol_tcp_channel_of(channel);
	uint8_t *record = (uint8_t *)head - sizeof(struct ol_ip_record);
	const size_t bytes = ol_ip_record_bytes(length + tail.iov_len);

	if (length <= OL_IP_COPY_MAX && !tail.iov_len) {
		memcpy(ol_tcp_reserve(channel, length), head, length);
		ol_tcp_commit(channel, length, flags);
		return;
	}
	struct ol_tcp_batch *batch = make_room(own, bytes, true);

	ol_ip_frame_record(record, own->ip.remote, length + tail.iov_len);
	add_part(batch, record, bytes - tail.iov_len);
	if (tail.iov_len)
		add_part(batch, tail.iov_base, tail.iov_len);
	batch->channel = own;
	own->ip.lent_in = own->ip.link->batch;
	ol_ip_send_or_hold(&own->ip, flags);
}
