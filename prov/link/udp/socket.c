/* The endpoint's socket, and what the kernel knows about a route. */
#include <errno.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel.h"
#include "base/system.h"
#include "link/udp/internal.h"

#define SOCKET_BUFFER_BYTES (4 * OL_MIB) /* the kernel cuts it down to net.core.[rw]mem_max */
#define DATAGRAMS_BUFFERED 32		 /* at least; bounds their size where the buffer is small */
#define DISCARD_PORT 9
#define USUAL_MTU 1500

static in_port_t *port_of(union ol_sockaddr *address)
{
	return address->any.sa_family == AF_INET ? &address->in.sin_port : &address->in6.sin6_port;
}

bool ol_udp_same_host(const union ol_sockaddr *a, const union ol_sockaddr *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
}

bool ol_udp_is_wildcard(const union ol_sockaddr *address)
{
	if (address->any.sa_family == AF_INET)
		return address->in.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr);
}

uint32_t ol_udp_frame_max(int family, unsigned mtu)
{
	const unsigned headers = (family == AF_INET ? 20 : 40) + sizeof(struct udphdr);
	const unsigned datagram = mtu > headers ? ol_min(mtu - headers, OL_UDP_DATAGRAM_MAX) : 0;

	/* On a narrower path the kernel fragments. */
	return ol_max(datagram & ~3U, ol_udp_record_bytes(OL_UDP_FRAME_MIN)) -
	       sizeof(struct ol_udp_record);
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

int ol_udp_route(const union ol_sockaddr *to, union ol_sockaddr *from, unsigned *mtu)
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
	if (connect(fd, &target.any, ol_udp_address_length(&target)) ||
	    (from && getsockname(fd, &from->any, &from_length)) ||
	    (mtu && read_route_mtu(fd, ipv4, mtu)))
		error = -errno;
	ol_fd_close(&fd);
	return error;
}

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* With IP_PMTUDISC_WANT, routers would fragment a run's datagrams and never report their MTU. */
void ol_udp_allow_fragments(struct ol_udp *udp, bool allow)
{
	set_option(udp->handler.fd, IPPROTO_IP, IP_MTU_DISCOVER,
		   allow ? IP_PMTUDISC_WANT : IP_PMTUDISC_DO);
}

/* Each of these only makes the link faster or better informed, so none has to succeed. */
static void tune(struct ol_udp *udp, int family)
{
	const int fd = udp->handler.fd;
	unsigned buffer = 0;
	socklen_t length = sizeof(buffer);

	set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &length);
	udp->datagram_max =
		ol_min(ol_max(buffer / DATAGRAMS_BUFFERED, 9 * OL_KIB) & ~3U, OL_UDP_DATAGRAM_MAX);
	if (family == AF_INET) {
		set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
		ol_udp_allow_fragments(udp, false);
	} else {
		set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	}
	set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	udp->offload = set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
}

static int fail_to_bind(const union ol_sockaddr *address)
{
	const int error = errno;
	char action[OL_NAME_TEXT_MAX + 32];
	char text[OL_NAME_TEXT_MAX];
	struct ol_name name;

	ol_name_from_sockaddr(&name, address);
	snprintf(action, sizeof(action), "bind UDP address %s", ol_name_text(&name, text));
	return ol_fail_system(error, action);
}

/* Starts at a random port, so that the ranks of a node do not all walk the same ones. */
static int bind_in_range(int fd, union ol_sockaddr address, const struct ol_settings *settings)
{
	const unsigned count = settings->port_high - settings->port_low + 1;
	const unsigned first = ol_random() % count;

	for (unsigned i = 0; i < count; i++) {
		*port_of(&address) = htons(settings->port_low + (first + i) % count);
		if (!bind(fd, &address.any, ol_udp_address_length(&address)))
			return 0;
		if (errno != EADDRINUSE && errno != EACCES)
			return fail_to_bind(&address);
	}
	ol_alert("no UDP port from %u to %u is free; each endpoint needs one, so widen "
		 "FI_ONLOAD_PORTS",
		 settings->port_low, settings->port_high);
	return -FI_EADDRINUSE;
}

int ol_udp_bind(struct ol_udp *udp, const union ol_sockaddr *address)
{
	const struct ol_settings *settings = udp->link.host->settings;
	const int family = address->any.sa_family;
	socklen_t length = ol_udp_address_length(address);
	int error = 0;

	udp->handler.fd = ol_fd_adopt(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
				      "open a UDP socket");
	if (udp->handler.fd < 0)
		return udp->handler.fd;
	tune(udp, family);
	memcpy(&udp->address, address, length);
	if (!*port_of(&udp->address) && settings->port_low)
		error = bind_in_range(udp->handler.fd, udp->address, settings);
	else if (bind(udp->handler.fd, &udp->address.any, length))
		error = fail_to_bind(&udp->address);
	if (!error && getsockname(udp->handler.fd, &udp->address.any, &length))
		error = ol_fail_system(errno, "read the UDP socket's address");
	if (error)
		ol_fd_close(&udp->handler.fd);
	return error;
}
