#include "net.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* A host that vanishes is noticed after half a minute. */
#define KEEPALIVE_SECONDS 5
#define KEEPALIVE_PROBES 5

uint64_t lw_deadline(int timeout)
{
	return timeout < 0 ? OL_NEVER : ol_now() + (uint64_t)timeout * OL_MS;
}

bool lw_poll_until(struct pollfd *descriptors, size_t count, uint64_t deadline)
{
	int ready;

	do {
		const uint64_t now = ol_now();
		const struct timespec left = ol_timespec(ol_max(deadline, now) - now);

		ready = ppoll(descriptors, count, deadline == OL_NEVER ? NULL : &left, NULL);
	} while (ready < 0 && errno == EINTR);
	return ready > 0;
}

bool lw_ready_by(int descriptor, short events, uint64_t deadline)
{
	return lw_poll_until(&(struct pollfd){.fd = descriptor, .events = events}, 1, deadline);
}

static void set_option(int socket, int level, int option, int value)
{
	setsockopt(socket, level, option, &value, sizeof(value));
}

static int tuned(int socket)
{
	if (socket < 0)
		return socket;
	set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
	set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
	set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
	return socket;
}

static int resolve(const char *host, int port, struct addrinfo **addresses)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	char service[16];

	if (port < 0 || port > UINT16_MAX)
		return lw_fail(LWRDMA_EINVAL, "port %d is not from 0 to %d", port, UINT16_MAX);
	snprintf(service, sizeof(service), "%d", port);
	const int result = getaddrinfo(host, service, &hints, addresses);

	return result ? lw_fail(LWRDMA_EHOST, "%s: %s", host, gai_strerror(result)) : 0;
}

static int fail_at(int cause, const char *host, int port)
{
	int error = LWRDMA_ESYSTEM;

	if (cause == ECONNREFUSED)
		return lw_fail(LWRDMA_EREFUSED, "nobody listens on %s port %d", host, port);
	if (cause == EADDRINUSE)
		error = LWRDMA_EINUSE;
	else if (cause == ETIMEDOUT)
		error = LWRDMA_ETIMEDOUT;
	else if (cause == EHOSTUNREACH || cause == ENETUNREACH || cause == EADDRNOTAVAIL ||
		 cause == EAFNOSUPPORT)
		error = LWRDMA_EHOST;
	return lw_fail(error, "%s port %d: %s", host, port, strerror(cause));
}

/* These two return 0 or an errno value. */

static int start_listening(int socket, const struct addrinfo *address, uint64_t deadline)
{
	set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->ai_family == AF_INET6)
		set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	if (bind(socket, address->ai_addr, address->ai_addrlen) || listen(socket, SOMAXCONN))
		return errno;
	return 0;
}

static int reach(int socket, const struct addrinfo *address, uint64_t deadline)
{
	int cause = 0;

	if (connect(tuned(socket), address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS)
		return errno;
	if (!lw_ready_by(socket, POLLOUT, deadline))
		return ETIMEDOUT;
	getsockopt(socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof(cause)});
	return cause;
}

/* The socket for the first of the host's addresses on which the attempt succeeds. */
static int open_socket(const char *host, int port, uint64_t deadline,
		       int (*attempt)(int socket, const struct addrinfo *address,
				      uint64_t deadline))
{
	struct addrinfo *addresses;
	const int error = resolve(host, port, &addresses);
	int cause = 0;

	if (error)
		return error;
	for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
		const int opened = socket(address->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
		const int outcome = opened < 0 ? errno : attempt(opened, address, deadline);

		if (!outcome) {
			freeaddrinfo(addresses);
			return opened;
		}
		if (opened >= 0)
			close(opened);
		/*
		 * The error of an address that answered is kept, since it says more than that of
		 * one that could not be used.
		 */
		if (cause != ECONNREFUSED && cause != EADDRINUSE)
			cause = outcome;
	}
	freeaddrinfo(addresses);
	return fail_at(cause, host, port);
}

int lw_net_listen(const char *host, int port)
{
	const int listener = open_socket(host ? host : "::", port, 0, start_listening);

	if (!host && listener == LWRDMA_EHOST)
		return open_socket("0.0.0.0", port, 0, start_listening);
	return listener;
}

int lw_net_connect(const char *host, int port, uint64_t deadline)
{
	return open_socket(host, port, deadline, reach);
}

int lw_net_accept(int listener)
{
	return tuned(accept4(listener, NULL, NULL, SOCKET_FLAGS));
}

bool lw_net_address(int socket, bool remote, union lw_address *address)
{
	socklen_t length = sizeof(*address);

	memset(address, 0, sizeof(*address));
	if (remote ? getpeername(socket, &address->any, &length)
		   : getsockname(socket, &address->any, &length))
		return false;
	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
		const struct sockaddr_in plain = {.sin_family = AF_INET,
						  .sin_port = address->v6.sin6_port,
						  .sin_addr.s_addr =
							  address->v6.sin6_addr.s6_addr32[3]};

		address->v4 = plain;
	}
	return true;
}

in_port_t *lw_address_port(union lw_address *address)
{
	return address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port;
}

bool lw_net_write(int socket, const void *record, size_t size)
{
	return send(socket, record, size, MSG_NOSIGNAL) == (ssize_t)size;
}

bool lw_net_read_some(int socket, void *record, size_t size, size_t *filled)
{
	const ssize_t got = recv(socket, (char *)record + *filled, size - *filled, 0);

	if (got > 0)
		*filled += got;
	return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}
