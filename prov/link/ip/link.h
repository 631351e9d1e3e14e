/*
 * What the udp and tcp links share. Both carry records, each a packet or a handshake message, for
 * any of their channels, and both may lose some. The stages make up for that.
 */
#ifndef OL_LINK_IP_LINK_H
#define OL_LINK_IP_LINK_H

#include <string.h>

#include "base/table.h"
#include "link/ip/socket.h"
#include "link/link.h"

#define OL_IP_RECORD_MAX 65484 /* a multiple of 4 that fits an IPv6 packet of 65535 bytes */
#define OL_IP_TARGETS 64
#define OL_IP_COPY_MAX 512 /* a lent frame up to this long is copied all the same */

/* Names a channel at its receiver. With token 0, the serial number is the kind of record. */
struct ol_ip_key {
	uint32_t token;
	uint16_t serial; /* tells apart channels whose random tokens are equal */
} __attribute__((packed, aligned(2)));

enum {
	OL_IP_CM_MSG,
	OL_IP_MTU_PROBE,
	OL_IP_MTU_ANSWER,
};

/* `length` bytes follow, and then zeros up to a multiple of 4. */
struct ol_ip_record {
	struct ol_ip_key key;
	uint16_t length;
};

_Static_assert(sizeof(struct ol_ip_record) == OL_LEND_MARGIN, "a lent frame has room for it");

struct ol_ip_channel {
	struct ol_channel channel;
	struct ol_ip_link *link;
	struct ol_entry entry; /* by this end's key, while started */
	union ol_sockaddr address;
	struct ol_ip_key remote;
	bool started;
	uint32_t lent_in; /* the last batch that held one of its lent frames */
};

/* A recent handshake, remembered in case its port turns out to be closed. */
struct ol_ip_target {
	uint64_t incarnation;
	union ol_sockaddr address;
	bool refused;
};

struct ol_ip_link {
	struct ol_link link;
	struct ol_poller poller;
	struct ol_table channels; /* those that are started */
	union ol_sockaddr address;
	/* Sends the batch, and counts `batch` up. */
	void (*flush)(struct ol_ip_link *link);
	/* Reads what has arrived so far. */
	void (*receive_all)(struct ol_ip_link *link);
	uint32_t batch;
	uint16_t next_serial;
	bool receiving; /* replies wait for the end of it */
	bool stopping;
	const struct ol_ip_channel *last; /* sent to at once since the last poll; only compared */
	unsigned burst;			  /* how often in a row */
	uint64_t last_at;
	struct ol_ip_target targets[OL_IP_TARGETS];
};

static inline struct ol_ip_link *ol_ip_link_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_ip_link, link);
}

static inline struct ol_ip_channel *ol_ip_channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_ip_channel, channel);
}

static inline uint64_t ol_ip_key_number(struct ol_ip_key key)
{
	return (uint64_t)key.serial << 32 | key.token;
}

static inline size_t ol_ip_record_bytes(size_t length)
{
	return sizeof(struct ol_ip_record) + ol_round_up(length, 4);
}

/* Writes the header and the zeros around `length` bytes. */
static inline void ol_ip_frame_record(uint8_t *record, struct ol_ip_key key, size_t length)
{
	const struct ol_ip_record header = {key, length};

	memcpy(record, &header, sizeof(header));
	for (size_t i = length; i % 4; i++)
		record[sizeof(header) + i] = 0;
}

/* NULL if no started channel has that key. */
OL_INLINE struct ol_ip_channel *ol_ip_find(const struct ol_ip_link *link, struct ol_ip_key key)
{
	return ol_entry_of(ol_table_find(&link->channels, ol_ip_key_number(key)),
			   struct ol_ip_channel);
}

OL_INLINE void ol_ip_deliver(struct ol_ip_channel *channel, const void *body, size_t length)
{
	if (ol_unlikely(length > channel->channel.frame_max))
		return;
	if (ol_unlikely(channel->lent_in == channel->link->batch))
		channel->link->flush(channel->link);
	channel->channel.deliver(channel->channel.owner, body, length);
}

/* Hands on a record with token 0. False if it is no handshake message. */
bool ol_ip_take_cm_msg(struct ol_ip_link *link, struct ol_ip_record record, const void *body);

/* Follows the reading of some records. */
void ol_ip_note_arrivals(struct ol_ip_link *link);

/* Follows each record that is added to the batch. */
void ol_ip_send_or_hold(struct ol_ip_channel *channel, unsigned flags);

/* A zeroed link of `size` bytes, which take no memory until they are used. NULL on failure. */
void *ol_ip_link_make(size_t size, struct ol_link link, const union ol_sockaddr *address,
		      int (*poll)(struct ol_poller *poller));
void ol_ip_link_free(struct ol_ip_link *link, size_t size);

/* Makes the bound address one of the host's rails. */
int ol_ip_publish(const struct ol_ip_link *link, unsigned rail);

/* False if this link cannot send to it. */
bool ol_ip_address_of(const struct ol_ip_link *link, const struct ol_name *name,
		      union ol_sockaddr *address);

/* Before a handshake message is sent. True if the last one found its port closed. */
bool ol_ip_was_refused(struct ol_ip_link *link, const struct ol_name *to,
		       const union ol_sockaddr *address);
void ol_ip_note_refusal(struct ol_ip_link *link, const union ol_sockaddr *address);

/* The common part of `create`. The channel has its functions and `address`. */
void ol_ip_channel_init(struct ol_ip_channel *channel, struct ol_ip_link *link, uint32_t frame_max,
			struct ol_conn_param *param);

/* These serve as operations of both links. */
bool ol_ip_reaches(const struct ol_link *link, const struct ol_name *peer);
bool ol_ip_leads_to(const struct ol_link *link, const struct ol_name *to);
int ol_ip_join(struct ol_channel *channel, const struct ol_conn_param *param,
	       const struct ol_conn_fds *fds);
int ol_ip_start(struct ol_channel *channel);
void ol_ip_stop(struct ol_channel *channel);

#endif
