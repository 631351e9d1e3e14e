/* Socket addresses, binding, and what the kernel knows about a route. */
#ifndef OL_LINK_IP_SOCKET_H
#define OL_LINK_IP_SOCKET_H

#include <sys/socket.h>

#include "base/settings.h"
#include "link/name.h"

static inline socklen_t ol_ip_address_length(const union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6);
}

static inline const uint8_t *ol_ip_bytes(const union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? (const uint8_t *)&address->in.sin_addr
						 : address->in6.sin6_addr.s6_addr;
}

bool ol_ip_same_host(const union ol_sockaddr *a, const union ol_sockaddr *b);
bool ol_ip_is_wildcard(const union ol_sockaddr *address);

/* The port lies at the same place in both families. */
static inline bool ol_ip_same_port(const union ol_sockaddr *a, const union ol_sockaddr *b)
{
	return ol_ip_same_host(a, b) && a->in.sin_port == b->in.sin_port;
}

/* Differs for any two addresses, but for chance. */
uint64_t ol_ip_hash(const union ol_sockaddr *address);

static inline bool ol_ip_set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* Asks the kernel how it would reach `to`, sending nothing. `from` and `mtu` may be NULL. */
int ol_ip_route(const union ol_sockaddr *to, union ol_sockaddr *from, unsigned *mtu);

/*
 * Binds `address`, within FI_ONLOAD_PORTS if its port is 0, and sets its port. A given port that is
 * taken gives -FI_EADDRINUSE with no message, since the caller may try another.
 */
int ol_ip_bind(int fd, union ol_sockaddr *address, const struct ol_settings *settings);

#endif
