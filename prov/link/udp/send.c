/*
 * Gathers frames into as few system calls as it can: short ones share a datagram, full datagrams
 * for one peer go as one buffer that the kernel or the adapter cuts, and all go in one sendmmsg.
 */
#include <errno.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/kernel.h"
#include "link/udp/internal.h"

#define BATCH_BYTES_MAX (256 * OL_KIB)
#define RUN_DATAGRAMS_MAX 64 /* the kernel's limit */

/* The kernel gives EFAULT for a lent page where a load would run the program's fault handler. */
static OL_COLD void touch_pages(const struct msghdr *message)
{
	for (size_t i = 0; i < message->msg_iovlen; i++) {
		const uintptr_t start = (uintptr_t)message->msg_iov[i].iov_base;

		for (uintptr_t at = start; at < start + message->msg_iov[i].iov_len;
		     at = ol_round_up(at + 1, 4 * OL_KIB))
			(void)*(const volatile char *)at;
	}
}

/*
 * An error that ICMP reported for an earlier datagram, to any peer, fails the next call once.
 * So only an error that comes twice is this message's own. Returns it, or 0.
 */
static int try_twice(struct ol_udp *udp, const struct msghdr *message)
{
	const bool plain = message->msg_iovlen == 1 && !message->msg_controllen;

	for (unsigned attempt = 0; attempt < 2; attempt++) {
		/* sendto is cheaper than sendmsg, where it will do. */
		if ((plain ? sendto(udp->handler.fd, message->msg_iov->iov_base,
				    message->msg_iov->iov_len, 0, message->msg_name,
				    message->msg_namelen)
			   : sendmsg(udp->handler.fd, message, 0)) >= 0)
			return 0;
		if (errno == EAGAIN || errno == ENOBUFS)
			break;
		if (errno == EFAULT)
			touch_pages(message);
		udp->errors = true;
	}
	return errno;
}

/* A datagram that was cut for a wider path goes in fragments. IPv6 does that unasked. */
static int send_message(struct ol_udp *udp, const struct msghdr *message)
{
	int error = try_twice(udp, message);

	if (ol_unlikely(error == EMSGSIZE) && !message->msg_controllen &&
	    udp->ip.address.any.sa_family == AF_INET) {
		ol_udp_allow_fragments(udp, true);
		error = try_twice(udp, message);
		ol_udp_allow_fragments(udp, false);
	}
	return error;
}

int ol_udp_send_record(struct ol_udp *udp, const union ol_sockaddr *to, uint16_t kind,
		       uint8_t *record, size_t length)
{
	struct iovec part = {record, ol_ip_record_bytes(length)};
	const struct msghdr header = {.msg_name = (void *)to,
				      .msg_namelen = ol_ip_address_length(to),
				      .msg_iov = &part,
				      .msg_iovlen = 1};

	ol_ip_frame_record(record, (struct ol_ip_key){.serial = kind}, length);
	return send_message(udp, &header);
}

/* Sends a run's datagrams one by one. A datagram ends where a record does, but maybe not a part. */
static void send_apart(struct ol_udp *udp, const struct ol_udp_run *run, struct msghdr message)
{
	message.msg_control = NULL;
	message.msg_controllen = 0;
	for (size_t left = run->bytes; left;) {
		size_t wanted = ol_min(left, run->datagram_bytes);
		struct iovec *last = message.msg_iov;

		left -= wanted;
		while (last->iov_len < wanted)
			wanted -= last++->iov_len;
		const struct iovec rest = {(char *)last->iov_base + wanted, last->iov_len - wanted};
		last->iov_len = wanted;
		message.msg_iovlen = last - message.msg_iov + 1;
		send_message(udp, &message);
		*last = rest;
		message.msg_iov = last;
	}
}

/* The path has narrowed, or else its device cannot cut datagrams. */
static OL_COLD void give_up_cutting(const struct ol_udp_run *run)
{
	struct ol_udp_channel *channel = run->channel;
	unsigned mtu;

	if (!ol_ip_route(&channel->ip.address, NULL, &mtu))
		ol_udp_narrow(channel, mtu);
	if (run->datagram_bytes <= ol_ip_record_bytes(channel->ip.channel.frame_best))
		channel->offload = false;
}

static void send_run(struct ol_udp *udp, const struct ol_udp_run *run, const struct msghdr *message)
{
	const int error = send_message(udp, message);

	if (run->datagrams > 1 && (error == EMSGSIZE || error == EINVAL || error == EIO)) {
		give_up_cutting(run);
		send_apart(udp, run, *message);
	}
}

static void ask_for_cutting(struct ol_udp_run *run, struct msghdr *message)
{
	const uint16_t size = run->datagram_bytes;

	message->msg_control = run->control;
	message->msg_controllen = sizeof(run->control);
	struct cmsghdr *control = CMSG_FIRSTHDR(message);
	control->cmsg_level = IPPROTO_UDP;
	control->cmsg_type = UDP_SEGMENT;
	control->cmsg_len = CMSG_LEN(sizeof(size));
	memcpy(CMSG_DATA(control), &size, sizeof(size));
}

void ol_udp_flush(struct ol_ip_link *link)
{
	struct ol_udp *udp = ol_udp_of(link);
	struct ol_udp_batch *batch = &udp->batch;

	for (unsigned i = 0; i < batch->run_count; i++)
		if (batch->runs[i].datagrams > 1)
			ask_for_cutting(&batch->runs[i], &batch->messages[i].msg_hdr);
	for (unsigned done = 0; done < batch->run_count; done++) {
		const unsigned left = batch->run_count - done;

		if (left > 1) {
			const int sent = sendmmsg(udp->handler.fd, batch->messages + done, left, 0);

			if (sent == (int)left)
				break;
			done += sent > 0 ? sent : 0;
			udp->errors = true;
		}
		send_run(udp, &batch->runs[done], &batch->messages[done].msg_hdr);
	}
	link->batch++;
	batch->run_count = 0;
	batch->part_count = 0;
	batch->bytes = 0;
	batch->copied = 0;
}

/* For a record of `bytes`, which takes room among the copies unless it is lent. */
static void make_room(struct ol_udp *udp, size_t bytes, bool lent)
{
	const struct ol_udp_batch *batch = &udp->batch;

	if (batch->bytes + bytes > BATCH_BYTES_MAX ||
	    (!lent && batch->copied + bytes > sizeof(batch->copies)) ||
	    batch->run_count == OL_UDP_SEND_MESSAGES || batch->part_count + 2 > OL_UDP_SEND_PARTS)
		ol_udp_flush(&udp->ip);
}

/* Adds a record to the run's last datagram or as its next one, if it can be either. */
static bool extend(struct ol_udp_run *run, size_t bytes)
{
	const struct ol_udp_channel *channel = run->channel;

	if (run->bytes + bytes > OL_IP_RECORD_MAX)
		return false;
	if (run->datagrams == 1 &&
	    run->bytes + bytes <= ol_ip_record_bytes(channel->ip.channel.frame_best)) {
		run->datagram_bytes += bytes;
		run->last_bytes += bytes;
	} else if (run->last_bytes + bytes <= run->datagram_bytes) {
		run->last_bytes += bytes;
	} else if (channel->offload && run->last_bytes == run->datagram_bytes &&
		   bytes <= run->datagram_bytes && run->datagrams < RUN_DATAGRAMS_MAX) {
		run->datagrams++;
		run->last_bytes = bytes;
	} else {
		return false;
	}
	run->bytes += bytes;
	return true;
}

/* To the last run. */
static void add_part(struct ol_udp_batch *batch, void *start, size_t bytes)
{
	struct msghdr *message = &batch->messages[batch->run_count - 1].msg_hdr;
	struct iovec *part = &batch->parts[batch->part_count];

	if (message->msg_iovlen && (char *)part[-1].iov_base + part[-1].iov_len == start) {
		part[-1].iov_len += bytes;
		return;
	}
	*part = (struct iovec){start, bytes};
	batch->part_count++;
	message->msg_iovlen++;
}

/* The frame's last `tail_bytes` are left for the caller to add. */
static void append(struct ol_udp_channel *channel, uint8_t *record, size_t length,
		   size_t tail_bytes)
{
	struct ol_udp_batch *batch = &ol_udp_of(channel->ip.link)->batch;
	const size_t bytes = ol_ip_record_bytes(length);
	const unsigned count = batch->run_count;

	ol_ip_frame_record(record, channel->ip.remote, length);
	batch->bytes += bytes;
	if (!count || batch->runs[count - 1].channel != channel ||
	    !extend(&batch->runs[count - 1], bytes)) {
		batch->runs[count] = (struct ol_udp_run){channel, bytes, bytes, bytes, 1, {0}};
		batch->messages[count].msg_hdr =
			(struct msghdr){.msg_name = &channel->ip.address,
					.msg_namelen = ol_ip_address_length(&channel->ip.address),
					.msg_iov = &batch->parts[batch->part_count]};
		batch->run_count++;
	}
	add_part(batch, record, bytes - tail_bytes);
}

void *ol_udp_reserve(struct ol_channel *channel, size_t length)
{
	struct ol_udp *udp = ol_udp_of(ol_ip_channel_of(channel)->link);

	make_room(udp, ol_ip_record_bytes(length), false);
	return udp->batch.copies + udp->batch.copied + sizeof(struct ol_ip_record);
}

void ol_udp_commit(struct ol_channel *channel, size_t length, unsigned flags)
{
	struct ol_udp_channel *own = ol_udp_channel_of(channel);
	struct ol_udp_batch *batch = &ol_udp_of(own->ip.link)->batch;

	append(own, batch->copies + batch->copied, length, 0);
	batch->copied += ol_ip_record_bytes(length);
	ol_ip_send_or_hold(&own->ip, flags);
}

void ol_udp_lend(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		 unsigned flags)
{
	struct ol_udp_channel *own = ol_udp_channel_of(channel);
	struct ol_udp_batch *batch = &ol_udp_of(own->ip.link)->batch;

	if (length <= OL_IP_COPY_MAX && !tail.iov_len) {
		memcpy(ol_udp_reserve(channel, length), head, length);
		ol_udp_commit(channel, length, flags);
		return;
	}
	length += tail.iov_len;
	make_room(ol_udp_of(own->ip.link), ol_ip_record_bytes(length), true);
	append(own, (uint8_t *)head - sizeof(struct ol_ip_record), length, tail.iov_len);
	if (tail.iov_len)
		add_part(batch, tail.iov_base, tail.iov_len);
	own->ip.lent_in = own->ip.link->batch;
	ol_ip_send_or_hold(&own->ip, flags);
}
