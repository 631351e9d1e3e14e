/*
 * Inside the udp link. A datagram is a run of records, each a frame or a handshake message. Since
 * records give their own length, datagrams that the kernel has joined need no splitting.
 */
#ifndef OL_LINK_UDP_INTERNAL_H
#define OL_LINK_UDP_INTERNAL_H

#include <sys/socket.h>

#include "base/table.h"
#include "link/udp/udp.h"

#define OL_UDP_DATAGRAM_MAX 65484 /* a multiple of 4 that fits an IPv6 packet of 65535 bytes */
#define OL_UDP_SEND_MESSAGES 32
#define OL_UDP_SEND_PARTS 512
#define OL_UDP_RECEIVE_SLOTS 8
#define OL_UDP_SLOT_BYTES (64 * OL_KIB)
#define OL_UDP_CM_TARGETS 32

/* Names a channel at its receiver. Both fields are 0 for a handshake message. */
struct ol_udp_key {
	uint32_t token;
	uint16_t serial; /* tells apart channels whose random tokens are equal */
} __attribute__((packed, aligned(2)));

/* `length` bytes follow, and then zeros up to a multiple of 4. */
struct ol_udp_record {
	struct ol_udp_key key;
	uint16_t length;
};

_Static_assert(sizeof(struct ol_udp_record) == OL_LEND_MARGIN, "a lent frame has room for it");

struct ol_udp_channel {
	struct ol_channel channel;
	struct ol_udp *udp;
	struct ol_entry entry; /* by this end's key, while started */
	union ol_sockaddr address;
	struct ol_udp_key remote;
	bool started;
	bool offload;	  /* the kernel may cut one buffer into datagrams for it */
	uint32_t lent_in; /* the last batch that held one of its lent frames */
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
	uint32_t serial;
	unsigned run_count;
	unsigned part_count;
	size_t bytes;
	size_t copied;		     /* bytes of `copies` in use */
	struct ol_udp_channel *last; /* sent to at once since the last poll; only ever compared */
	unsigned burst;		     /* how often in a row */
	uint64_t last_at;
	struct ol_udp_run runs[OL_UDP_SEND_MESSAGES];
	struct mmsghdr messages[OL_UDP_SEND_MESSAGES];
	struct iovec parts[OL_UDP_SEND_PARTS];
	_Alignas(8) uint8_t copies[OL_UDP_DATAGRAM_MAX];
};

/* A recent handshake, remembered in case its port turns out to be closed. */
struct ol_udp_cm_target {
	uint64_t incarnation;
	union ol_sockaddr address;
	bool refused;
};

struct ol_udp {
	struct ol_link link;
	struct ol_fd_handler handler;
	struct ol_poller poller;  /* in the domain while any channel is started */
	struct ol_table channels; /* those that are started */
	union ol_sockaddr address;
	uint32_t datagram_max; /* so that the socket's buffer holds enough of them */
	uint16_t next_serial;
	bool offload;
	bool receiving; /* replies wait for the end of it */
	bool stopping;
	bool flowing; /* the last look at the socket found something */
	bool errors;  /* the socket's error queue wants reading */
	struct ol_udp_cm_target cm_targets[OL_UDP_CM_TARGETS];
	struct ol_udp_batch batch;
	/* Untouched, and so not resident, until datagrams need them. */
	_Alignas(OL_CACHE_LINE) uint8_t slots[OL_UDP_RECEIVE_SLOTS][OL_UDP_SLOT_BYTES];
};

static inline struct ol_udp_channel *ol_udp_channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_udp_channel, channel);
}

static inline uint64_t ol_udp_key_number(struct ol_udp_key key)
{
	return (uint64_t)key.serial << 32 | key.token;
}

static inline size_t ol_udp_record_bytes(size_t length)
{
	return sizeof(struct ol_udp_record) + ol_round_up(length, 4);
}

static inline socklen_t ol_udp_address_length(const union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6);
}

static inline const uint8_t *ol_udp_ip_of(const union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? (const uint8_t *)&address->in.sin_addr
						 : address->in6.sin6_addr.s6_addr;
}

/* socket.c */

/* Opens and binds `handler.fd`, and sets `address`, `datagram_max` and `offload`. */
int ol_udp_bind(struct ol_udp *udp, const union ol_sockaddr *address);

/* For IPv4: whether a datagram that is too long for its path is fragmented, or else refused. */
void ol_udp_allow_fragments(struct ol_udp *udp, bool allow);

/* Asks the kernel how it would reach `to`, sending nothing. `from` and `mtu` may be NULL. */
int ol_udp_route(const union ol_sockaddr *to, union ol_sockaddr *from, unsigned *mtu);

bool ol_udp_same_host(const union ol_sockaddr *a, const union ol_sockaddr *b);
bool ol_udp_is_wildcard(const union ol_sockaddr *address);

/* send.c */

void *ol_udp_reserve(struct ol_channel *channel, size_t length);
void ol_udp_commit(struct ol_channel *channel, size_t length, unsigned flags);
void ol_udp_lend(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		 unsigned flags);

/* Empties the batch. What the kernel will not take is lost, as it might be on the way. */
void ol_udp_flush(struct ol_udp *udp);

/* Returns 0, or an errno value. */
int ol_udp_send_cm_msg(struct ol_udp *udp, const union ol_sockaddr *to, const void *message,
		       size_t length);

/* receive.c */

/* Reads a batch of datagrams, and returns how many. */
int ol_udp_receive(struct ol_udp *udp);

/* Reads what has arrived so far. */
void ol_udp_receive_all(struct ol_udp *udp);

/* Hands on the records in `bytes`, which are aligned to 4 and unchecked. */
void ol_udp_decode(struct ol_udp *udp, const uint8_t *bytes, size_t length);

/* Keeps new frames within a path MTU that has fallen. */
void ol_udp_narrow(struct ol_udp_channel *channel, unsigned mtu);

/* Acts on what ICMP has reported. */
void ol_udp_read_errors(struct ol_udp *udp);

#endif
