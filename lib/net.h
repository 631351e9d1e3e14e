/* The TCP socket beside each connection. It carries the hello and the bye, and no data. */
#ifndef LW_NET_H
#define LW_NET_H

#include <netinet/in.h>
#include <poll.h>

#include "base/clock.h"
#include "error.h"

union lw_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* OL_NEVER for a negative timeout. */
uint64_t lw_deadline(int timeout);

/* Returns whether any descriptor became ready. Signals do not end the wait. */
bool lw_poll_until(struct pollfd *descriptors, size_t count, uint64_t deadline);
bool lw_ready_by(int descriptor, short events, uint64_t deadline);

/* Both return a socket that does not block, or an error. */
int lw_net_listen(const char *host, int port);
int lw_net_connect(const char *host, int port, uint64_t deadline);

/* A socket, or -1 with errno set. */
int lw_net_accept(int listener);

/* One end of a socket, with an IPv4 address in its own form. False if it is not connected. */
bool lw_net_address(int socket, bool remote, union lw_address *address);
in_port_t *lw_address_port(union lw_address *address);

/* Records are so small that the socket always has room for them. */
bool lw_net_write(int socket, const void *record, size_t size);

/* Adds what has come to the first *filled bytes. False if the stream ended short of `size`. */
bool lw_net_read_some(int socket, void *record, size_t size, size_t *filled);

#endif
