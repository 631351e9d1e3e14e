/* Reads the socket: datagrams, and what ICMP says about those that were sent. */
#include <errno.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h>

#include "link/udp/internal.h"

#define BACKLOG_BATCHES 1024 /* bounds a look at all that has arrived, under a flood */
#define ERRORS_AT_ONCE 64

void ol_udp_decode(struct ol_udp *udp, const uint8_t *bytes, size_t length)
{
	struct ol_link_host *host = udp->link.host;
	struct ol_udp_record record;

	while (length >= sizeof(record)) {
		const uint8_t *body = bytes + sizeof(record);

		memcpy(&record, bytes, sizeof(record));
		if (ol_udp_record_bytes(record.length) > length)
			return;
		bytes += ol_udp_record_bytes(record.length);
		length -= ol_udp_record_bytes(record.length);
		if (ol_unlikely(!record.key.token)) {
			if (record.key.serial || !record.length || record.length > OL_CM_MSG_MAX)
				return;
			if (!udp->stopping)
				host->cm_msg_arrived(host, &udp->link, body, record.length, NULL);
			continue;
		}
		struct ol_udp_channel *channel =
			ol_entry_of(ol_table_find(&udp->channels, ol_udp_key_number(record.key)),
				    struct ol_udp_channel);

		if (ol_unlikely(!channel || record.length > channel->channel.frame_max))
			continue;
		if (ol_unlikely(channel->lent_in == udp->batch.serial))
			ol_udp_flush(udp);
		channel->channel.deliver(channel->channel.owner, body, record.length);
	}
}

/* After a quiet spell one datagram is likely, and recv is the cheaper call. */
static int read_datagrams(struct ol_udp *udp, size_t lengths[OL_UDP_RECEIVE_SLOTS])
{
	struct mmsghdr messages[OL_UDP_RECEIVE_SLOTS];
	struct iovec parts[OL_UDP_RECEIVE_SLOTS];

	if (!udp->flowing) {
		const ssize_t length = recv(udp->handler.fd, udp->slots[0], OL_UDP_SLOT_BYTES, 0);

		lengths[0] = length;
		return length < 0 ? -1 : 1;
	}
	for (unsigned i = 0; i < OL_UDP_RECEIVE_SLOTS; i++) {
		parts[i] = (struct iovec){udp->slots[i], OL_UDP_SLOT_BYTES};
		messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
	}
	const int count = recvmmsg(udp->handler.fd, messages, OL_UDP_RECEIVE_SLOTS, 0, NULL);
	for (int i = 0; i < count; i++)
		lengths[i] = messages[i].msg_len;
	return count;
}

int ol_udp_receive(struct ol_udp *udp)
{
	size_t lengths[OL_UDP_RECEIVE_SLOTS];
	const int count = read_datagrams(udp, lengths);

	udp->flowing = count > 0;
	if (count <= 0) {
		if (ol_likely(errno == EAGAIN))
			return 0;
		udp->errors = true;
		return 1;
	}
	udp->receiving = true;
	for (int i = 0; i < count; i++)
		ol_udp_decode(udp, udp->slots[i], lengths[i]);
	udp->receiving = false;
	if (udp->batch.run_count)
		ol_udp_flush(udp);
	/*
	 * Datagrams count as urgent work, so that the caller takes a lease. Otherwise each would
	 * wake the engine.
	 */
	if (udp->channels.count)
		ol_progress_request(udp->link.host->progress, OL_URGENCY_PROMPT);
	return count;
}

void ol_udp_receive_all(struct ol_udp *udp)
{
	for (unsigned i = 0; i < BACKLOG_BATCHES && ol_udp_receive(udp); i++)
		continue;
}

static bool same_port(const union ol_sockaddr *a, const union ol_sockaddr *b)
{
	/* The port lies at the same place in both families. */
	return ol_udp_same_host(a, b) && a->in.sin_port == b->in.sin_port;
}

void ol_udp_narrow(struct ol_udp_channel *channel, unsigned mtu)
{
	channel->channel.frame_best = ol_min(channel->channel.frame_best,
					     ol_udp_frame_max(channel->address.any.sa_family, mtu));
}

/* `quoted` begins the datagram that ICMP sent back; it shows that the report is about this one. */
static void port_closed(struct ol_udp *udp, const union ol_sockaddr *to, struct ol_udp_key quoted)
{
	if (!quoted.token) {
		for (unsigned i = 0; i < OL_UDP_CM_TARGETS; i++)
			udp->cm_targets[i].refused |= same_port(&udp->cm_targets[i].address, to);
		return;
	}
	ol_table_for_each(struct ol_udp_channel, channel, &udp->channels) {
		if (!same_port(&channel->address, to) ||
		    memcmp(&channel->remote, &quoted, sizeof(quoted)) != 0)
			continue;
		/* What the peer sent before it closed comes first. */
		ol_udp_receive_all(udp);
		channel->channel.fail(channel->channel.owner, FI_ECONNREFUSED,
				      "its UDP port is closed");
	}
}

static void path_narrowed(struct ol_udp *udp, const union ol_sockaddr *to, unsigned mtu)
{
	ol_table_for_each(struct ol_udp_channel, channel, &udp->channels)
		if (ol_udp_same_host(&channel->address, to))
			ol_udp_narrow(channel, mtu);
}

static bool read_error(struct ol_udp *udp)
{
	_Alignas(struct cmsghdr) char control[256];
	struct sock_extended_err error;
	union ol_sockaddr to = {0};
	struct ol_udp_key quoted;
	struct iovec part = {&quoted, sizeof(quoted)};
	struct msghdr message = {.msg_name = &to,
				 .msg_namelen = sizeof(to),
				 .msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	const ssize_t length = recvmsg(udp->handler.fd, &message, MSG_ERRQUEUE);

	if (length < 0)
		return false;
	for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at)) {
		if (!(at->cmsg_level == IPPROTO_IP && at->cmsg_type == IP_RECVERR) &&
		    !(at->cmsg_level == IPPROTO_IPV6 && at->cmsg_type == IPV6_RECVERR))
			continue;
		memcpy(&error, CMSG_DATA(at), sizeof(error));
		/* Other errors, such as a missing route, may pass. */
		if (error.ee_errno == ECONNREFUSED && length == sizeof(quoted))
			port_closed(udp, &to, quoted);
		else if (error.ee_errno == EMSGSIZE)
			path_narrowed(udp, &to, error.ee_info);
	}
	return true;
}

void ol_udp_read_errors(struct ol_udp *udp)
{
	unsigned count = 0;

	while (count < ERRORS_AT_ONCE && read_error(udp))
		count++;
	udp->errors = count == ERRORS_AT_ONCE;
}
