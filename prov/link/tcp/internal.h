/*
 * Inside the tcp link. Records travel over a cache of sockets. A socket is opened at first use, and
 * may be closed at any time: when it is stuck, or descriptors run short. What it held is then lost,
 * as a datagram might be.
 */
#ifndef OL_LINK_TCP_INTERNAL_H
#define OL_LINK_TCP_INTERNAL_H

#include "link/ip/link.h"
#include "link/tcp/tcp.h"

#define OL_TCP_SEND_PARTS 256
#define OL_TCP_RECEIVE_BYTES (320 * OL_KIB)
#define OL_TCP_BACKLOG_MAX (4 * OL_MIB) /* past this, records are dropped */

/* Bytes that wait, in a block from malloc. */
struct ol_tcp_bytes {
	uint8_t *block;
	uint32_t size;
	uint32_t from;
	uint32_t to;
};

/* One TCP connection. */
struct ol_tcp_socket {
	struct ol_tcp *tcp;
	int fd;			   /* -1 once it is closed; it is freed later */
	struct ol_entry entry;	   /* of an outgoing one: by its address */
	struct ol_list node;	   /* in the link's open or closed sockets */
	struct ol_list channels;   /* that send over it */
	union ol_sockaddr address; /* of an outgoing one */
	bool outgoing;
	bool connecting;
	bool wants_room; /* epoll reports when it can be written */
	bool keeps_alive;
	bool trusted;	/* it has brought a frame for a channel */
	bool used;	/* since the last sweep */
	bool unsettled; /* the kernel may hold bytes that the peer has not acknowledged */
	uint64_t opened_at;
	uint64_t kept_until;	     /* with no channel, it is closed after this */
	struct ol_tcp_bytes backlog; /* that the kernel has not taken */
	struct ol_tcp_bytes
		partial; /* the start of a record, while another socket has the buffer */
};

struct ol_tcp_channel {
	struct ol_ip_channel ip;
	struct ol_tcp_socket *socket; /* may be NULL */
	struct ol_list node;	      /* in that socket's channels */
	bool refused; /* a connection for it was, and its owner has yet to be told */
};

/* What waits for one system call. */
struct ol_tcp_batch {
	struct ol_tcp_channel *channel; /* NULL if it is empty */
	unsigned part_count;
	size_t bytes;
	size_t copied; /* bytes of `copies` in use */
	struct iovec parts[OL_TCP_SEND_PARTS];
	_Alignas(8) uint8_t copies[OL_IP_RECORD_MAX];
};

struct ol_tcp {
	struct ol_ip_link ip;
	struct ol_fd_handler listener;
	struct ol_fd_handler epoll; /* of the sockets; -1 until there is one */
	struct ol_table outgoing;
	struct ol_list sockets; /* the least recently used first */
	struct ol_list closed;
	unsigned socket_count;
	unsigned until_epoll; /* polls */
	struct ol_timer sweep;
	struct ol_work_item stop_accepting;
	bool refusals; /* some channel is `refused` */
	bool accepts;  /* the listener is watched */

	struct ol_tcp_socket *reader; /* was read last, and has `buffer`; may be NULL */
	uint32_t from;
	uint32_t to;
	struct ol_tcp_batch batch;
	_Alignas(OL_CACHE_LINE) uint8_t buffer[OL_TCP_RECEIVE_BYTES];
};

static inline struct ol_tcp *ol_tcp_of(const struct ol_ip_link *link)
{
	return ol_container_of(link, struct ol_tcp, ip);
}

static inline struct ol_tcp_channel *ol_tcp_channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_tcp_channel, ip.channel);
}

/* socket.c */

void ol_tcp_sockets_init(struct ol_tcp *tcp);
void ol_tcp_sockets_destroy(struct ol_tcp *tcp);

/*
 * Finds or opens the outgoing socket to an address. NULL with `errno` set if there can be none now.
 */
struct ol_tcp_socket *ol_tcp_connect(struct ol_tcp *tcp, const union ol_sockaddr *address);

/* The listener's `ready`. */
void ol_tcp_accept(struct ol_fd_handler *listener);

/* `error` is an errno value, or 0. */
void ol_tcp_close(struct ol_tcp_socket *socket, int error);

/* `socket` may be NULL. */
void ol_tcp_attach(struct ol_tcp_channel *channel, struct ol_tcp_socket *socket);

/* Discards what a socket with no channel cannot send now, so that it does not arrive long after. */
void ol_tcp_drop_if_stalled(struct ol_tcp_socket *socket);

void ol_tcp_want_room(struct ol_tcp_socket *socket, bool wanted);

/*
 * Whether the kernel at the other end acknowledges what it is sent. From now on that is tested each
 * second.
 */
bool ol_tcp_is_answered(struct ol_tcp_socket *socket);

void ol_tcp_note_use_slow(struct ol_tcp_socket *socket);

OL_INLINE void ol_tcp_note_use(struct ol_tcp_socket *socket)
{
	if (ol_unlikely(!socket->used))
		ol_tcp_note_use_slow(socket);
}

/* Appends to the bytes. False without memory. */
bool ol_tcp_keep(struct ol_tcp_bytes *bytes, const void *more, size_t length);
void ol_tcp_discard(struct ol_tcp_bytes *bytes);

/* send.c */

void *ol_tcp_reserve(struct ol_channel *channel, size_t length);
void ol_tcp_commit(struct ol_channel *channel, size_t length, unsigned flags);
void ol_tcp_lend(struct ol_channel *channel, void *head, size_t length, struct iovec tail,
		 unsigned flags);
void ol_tcp_flush(struct ol_ip_link *link);

/* Sends whole records, or keeps them for later, or drops them all. */
void ol_tcp_write(struct ol_tcp_socket *socket, struct iovec *parts, unsigned count, size_t bytes);

/* For a socket that has room again. */
void ol_tcp_write_backlog(struct ol_tcp_socket *socket);

/* receive.c */

/* These two return 0 if there was nothing to do. */
int ol_tcp_read(struct ol_tcp_socket *socket);
int ol_tcp_serve_ready(struct ol_tcp *tcp);

void ol_tcp_receive_all(struct ol_ip_link *link);

#endif
