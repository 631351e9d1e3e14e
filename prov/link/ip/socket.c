#include "link/ip/socket.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"

#define DISCARD_PORT 9
#define USUAL_MTU 1500

static in_port_t *port_of(union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? &address->in.sin_port : &address->in6.sin6_port;
}

bool ol_ip_same_host(const union ol_sockaddr *a, const union ol_sockaddr *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
}

bool ol_ip_is_wildcard(const union ol_sockaddr *address)
{
	if (address->any.sa_family == AF_INET)
		return address->in.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr);
}

uint64_t ol_ip_hash(const union ol_sockaddr *address)
{
	static const uint8_t key[crypto_shorthash_KEYBYTES];
	uint64_t hash;

	crypto_shorthash((uint8_t *)&hash, (const uint8_t *)address, ol_ip_address_length(address),
			 key);
	return hash;
}

/* Emulators lack the option. If the guess is too wide, ICMP or fragments make up for it. */
static int read_route_mtu(int fd, bool ipv4, unsigned *mtu)
{
	socklen_t length = sizeof(*mtu);

	*mtu = USUAL_MTU;
	return getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, mtu,
			  &length) &&
	       errno != ENOPROTOOPT && errno != EOPNOTSUPP;
}

int ol_ip_route(const union ol_sockaddr *to, union ol_sockaddr *from, unsigned *mtu)
{
	const bool ipv4 = to->any.sa_family == AF_INET;
	union ol_sockaddr target = *to;
	socklen_t from_length = sizeof(*from);
	int error = 0;
	int fd = ol_fd_adopt(socket(to->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0),
			     "open a socket to look up a route");

	if (fd < 0)
		return fd;
	if (!*port_of(&target))
		*port_of(&target) = htons(DISCARD_PORT);
	if (connect(fd, &target.any, ol_ip_address_length(&target)) ||
	    (from && getsockname(fd, &from->any, &from_length)) ||
	    (mtu && read_route_mtu(fd, ipv4, mtu)))
		error = -errno;
	ol_fd_close(&fd);
	return error;
}

static int fail_to_bind(const union ol_sockaddr *address)
{
	const int error = errno;
	char action[OL_NAME_TEXT_MAX + 32];
	char text[OL_NAME_TEXT_MAX];
	struct ol_name name;

	ol_name_from_sockaddr(&name, address);
	snprintf(action, sizeof(action), "bind the address %s", ol_name_text(&name, text));
	return ol_fail_system(error, action);
}

/* Starts at a random port, so that the ranks of a node do not all walk the same ones. */
static int bind_in_range(int fd, union ol_sockaddr address, const struct ol_settings *settings)
{
	const unsigned count = settings->port_high - settings->port_low + 1;
	const unsigned first = ol_random() % count;

	for (unsigned i = 0; i < count; i++) {
		*port_of(&address) = htons(settings->port_low + (first + i) % count);
		if (!bind(fd, &address.any, ol_ip_address_length(&address)))
			return 0;
		if (errno != EADDRINUSE && errno != EACCES)
			return fail_to_bind(&address);
	}
	ol_alert("no port from %u to %u is free; each endpoint needs one, so widen "
		 "FI_ONLOAD_PORTS",
		 settings->port_low, settings->port_high);
	return -FI_EADDRINUSE;
}

int ol_ip_bind(int fd, union ol_sockaddr *address, const struct ol_settings *settings)
{
	socklen_t length = ol_ip_address_length(address);
	int error = 0;

	if (!*port_of(address) && settings->port_low)
		error = bind_in_range(fd, *address, settings);
	else if (bind(fd, &address->any, length))
		error = errno == EADDRINUSE ? -FI_EADDRINUSE : fail_to_bind(address);
	if (!error && getsockname(fd, &address->any, &length))
		error = ol_fail_system(errno, "read a socket's address");
	return error;
}
