/*
 * Inside the udp link. A datagram is a run of records, each a frame or a handshake message. Since
 * records give their own length, datagrams that the kernel has joined need no splitting.
 */
#ifndef OL_LINK_UDP_INTERNAL_H
#define OL_LINK_UDP_INTERNAL_H

#include "link/ip/link.h"
#include "link/udp/udp.h"

#define OL_UDP_SEND_MESSAGES 32
#define OL_UDP_SEND_PARTS 512
#define OL_UDP_RECEIVE_SLOTS 8
#define OL_UDP_SLOT_BYTES (64 * OL_KIB)
#define OL_UDP_NARROW_HOSTS 128

struct ol_udp_channel {
	struct ol_ip_channel ip;
	bool offload; /* the kernel may cut one buffer into datagrams for it */
	/* See mtu.c. */
	uint8_t narrow_rounds;
	uint8_t answers; /* of the widest, in this round */
	uint16_t widest_answer;
};

/* Datagrams for one channel. All but the last have one size, so the kernel can cut them apart. */
struct ol_udp_run {
	struct ol_udp_channel *channel;
	uint32_t bytes;
	uint32_t datagram_bytes;
	uint32_t last_bytes;
	uint32_t datagrams;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(uint16_t))];
};

/* What waits for one system call. */
struct ol_udp_batch {
	unsigned run_count;
	unsigned part_count;
	size_t bytes;
	size_t copied; /* bytes of `copies` in use */
	struct ol_udp_run runs[OL_UDP_SEND_MESSAGES];
	struct mmsghdr messages[OL_UDP_SEND_MESSAGES];
	struct iovec parts[OL_UDP_SEND_PARTS];
	_Alignas(8) uint8_t copies[OL_IP_RECORD_MAX];
};

struct ol_udp {
	struct ol_ip_link ip;
	struct ol_fd_handler handler;
	uint32_t datagram_max; /* so that the socket's buffer holds enough of them */
	bool offload;
	bool flowing; /* the last look at the socket found something */
	bool bulk;    /* the last datagram was a long one */
	bool marked;  /* a router has marked the one that is being decoded */
	bool errors;  /* the socket's error queue wants reading */
	_Atomic uint64_t narrow_hosts[OL_UDP_NARROW_HOSTS]; /* see mtu.c */
	struct ol_udp_batch batch;
	/* Untouched, and so not resident, until datagrams need them. */
	_Alignas(OL_CACHE_LINE) uint8_t slots[OL_UDP_RECEIVE_SLOTS][OL_UDP_SLOT_BYTES];
};

static inline struct ol_udp *ol_udp_of(const struct ol_ip_link *link)
{
	return ol_container_of(link, struct ol_udp, ip);
}

static inline struct ol_udp_channel *ol_udp_channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_udp_channel, ip.channel);
}

/* socket.c */

/* Opens and binds `handler.fd`, and sets the address's port, `datagram_max` and `offload`. */
int ol_udp_bind(struct ol_udp *udp);

/* For IPv4: whether a datagram that is too long for its path is fragmented, or else refused. */
void ol_udp_allow_fragments(struct ol_udp *udp, bool allow);

/* mtu.c */

/* The link's `probe_mtu`. */
bool ol_udp_probe_mtu(struct ol_channel *channel, bool anew);

/* Acts on a probe or its answer. False if the record is neither. */
bool ol_udp_take_mtu_record(struct ol_udp *udp, struct ol_ip_record record, const uint8_t *body);

/*
 * The longest frame that probes have shown to reach this host; UINT32_MAX if they have shown none.
 */
uint32_t ol_udp_probed_frame_max(const struct ol_udp *udp, const union ol_sockaddr *address);

/* send.c */

void *ol_udp_reserve(struct ol_channel *channel, size_t length);
void ol_udp_commit(struct ol_channel *channel, size_t length, unsigned flags);
void ol_udp_lend(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		 unsigned flags);

/* Empties the batch. What the kernel will not take is lost, as it might be on the way. */
void ol_udp_flush(struct ol_ip_link *link);

/* Sends one record with token 0 in a datagram of its own. Returns 0, or an errno value. */
int ol_udp_send_record(struct ol_udp *udp, const union ol_sockaddr *to, uint16_t kind,
		       uint8_t *record, size_t length);

/* receive.c */

/* Reads a batch of datagrams, and returns how many. */
int ol_udp_receive(struct ol_udp *udp);

void ol_udp_receive_all(struct ol_ip_link *link);

/* Hands on the records in `bytes`, which are aligned to 4 and unchecked. */
void ol_udp_decode(struct ol_udp *udp, const uint8_t *bytes, size_t length);

/* Keeps new frames within a path MTU that has fallen. */
void ol_udp_narrow(struct ol_udp_channel *channel, unsigned mtu);

/* Acts on what ICMP has reported. */
void ol_udp_read_errors(struct ol_udp *udp);

#endif
