/* Reads the socket: datagrams, and what ICMP says about those that were sent. */
#include <errno.h>
#include <netinet/ip.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h>

#include "link/udp/internal.h"

#define BACKLOG_BATCHES 1024 /* bounds a look at all that has arrived, under a flood */
#define ERRORS_AT_ONCE 64
#define BULK_FROM 512 /* bytes of a datagram */

void ol_udp_decode(struct ol_udp *udp, const uint8_t *bytes, size_t length)
{
	struct ol_ip_record record;

	while (length >= sizeof(record)) {
		const uint8_t *body = bytes + sizeof(record);

		memcpy(&record, bytes, sizeof(record));
		if (ol_ip_record_bytes(record.length) > length)
			return;
		bytes += ol_ip_record_bytes(record.length);
		length -= ol_ip_record_bytes(record.length);
		if (ol_unlikely(!record.key.token)) {
			if (!ol_ip_take_cm_msg(&udp->ip, record, body) &&
			    !ol_udp_take_mtu_record(udp, record, body))
				return;
			continue;
		}
		struct ol_ip_channel *channel = ol_ip_find(&udp->ip, record.key);

		if (ol_unlikely(!channel))
			continue;
		channel->channel.congested |= udp->marked;
		ol_ip_deliver(channel, body, record.length);
	}
}

/* Whether a router has set ECN's mark of congestion. */
static bool is_marked(struct msghdr *message)
{
	for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at))
		if ((at->cmsg_level == IPPROTO_IP && at->cmsg_type == IP_TOS) ||
		    (at->cmsg_level == IPPROTO_IPV6 && at->cmsg_type == IPV6_TCLASS))
			return IPTOS_ECN(*CMSG_DATA(at)) == IPTOS_ECN_CE;
	return false;
}

struct datagram {
	size_t length;
	bool marked;
};

/*
 * After a quiet spell one short datagram is likely, and recv is the cheaper call. It does not show
 * a router's mark, but short datagrams with pauses between them cause no congestion.
 */
static int read_datagrams(struct ol_udp *udp, struct datagram datagrams[OL_UDP_RECEIVE_SLOTS])
{
	_Alignas(struct cmsghdr) char controls[OL_UDP_RECEIVE_SLOTS][2 * CMSG_SPACE(sizeof(int))];
	struct mmsghdr messages[OL_UDP_RECEIVE_SLOTS];
	struct iovec parts[OL_UDP_RECEIVE_SLOTS];

	if (!udp->flowing && !udp->bulk) {
		const ssize_t length = recv(udp->handler.fd, udp->slots[0], OL_UDP_SLOT_BYTES, 0);

		datagrams[0] = (struct datagram){.length = length};
		return length < 0 ? -1 : 1;
	}
	for (unsigned i = 0; i < OL_UDP_RECEIVE_SLOTS; i++) {
		parts[i] = (struct iovec){udp->slots[i], OL_UDP_SLOT_BYTES};
		messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i],
						      .msg_iovlen = 1,
						      .msg_control = controls[i],
						      .msg_controllen = sizeof(controls[i])};
	}
	const int count = recvmmsg(udp->handler.fd, messages, OL_UDP_RECEIVE_SLOTS, 0, NULL);
	for (int i = 0; i < count; i++)
		datagrams[i] =
			(struct datagram){messages[i].msg_len, is_marked(&messages[i].msg_hdr)};
	return count;
}

int ol_udp_receive(struct ol_udp *udp)
{
	struct datagram datagrams[OL_UDP_RECEIVE_SLOTS];
	const int count = read_datagrams(udp, datagrams);

	udp->flowing = count > 0;
	if (count <= 0) {
		if (ol_likely(errno == EAGAIN))
			return 0;
		udp->errors = true;
		return 1;
	}
	udp->bulk = datagrams[count - 1].length >= BULK_FROM;
	udp->ip.receiving = true;
	for (int i = 0; i < count; i++) {
		udp->marked = datagrams[i].marked;
		ol_udp_decode(udp, udp->slots[i], datagrams[i].length);
	}
	udp->ip.receiving = false;
	if (udp->batch.run_count)
		ol_udp_flush(&udp->ip);
	ol_ip_note_arrivals(&udp->ip);
	return count;
}

void ol_udp_receive_all(struct ol_ip_link *link)
{
	for (unsigned i = 0; i < BACKLOG_BATCHES && ol_udp_receive(ol_udp_of(link)); i++)
		continue;
}

void ol_udp_narrow(struct ol_udp_channel *channel, unsigned mtu)
{
	struct ol_channel *base = &channel->ip.channel;

	base->frame_best =
		ol_min(base->frame_best, ol_udp_frame_max(channel->ip.address.any.sa_family, mtu));
}

/* `quoted` begins the datagram that ICMP sent back; it shows that the report is about this one. */
static void port_closed(struct ol_udp *udp, const union ol_sockaddr *to, struct ol_ip_key quoted)
{
	if (!quoted.token) {
		ol_ip_note_refusal(&udp->ip, to);
		return;
	}
	ol_table_for_each(struct ol_ip_channel, channel, &udp->ip.channels) {
		if (!ol_ip_same_port(&channel->address, to) ||
		    memcmp(&channel->remote, &quoted, sizeof(quoted)) != 0)
			continue;
		/* What the peer sent before it closed comes first. */
		ol_udp_receive_all(&udp->ip);
		channel->channel.fail(channel->channel.owner, FI_ECONNREFUSED,
				      "its UDP port is closed");
	}
}

static void path_narrowed(struct ol_udp *udp, const union ol_sockaddr *to, unsigned mtu)
{
	ol_table_for_each(struct ol_ip_channel, channel, &udp->ip.channels)
		if (ol_ip_same_host(&channel->address, to))
			ol_udp_narrow(ol_udp_channel_of(&channel->channel), mtu);
}

static bool read_error(struct ol_udp *udp)
{
	_Alignas(struct cmsghdr) char control[256];
	struct sock_extended_err error;
	union ol_sockaddr to = {0};
	struct ol_ip_key quoted;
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
