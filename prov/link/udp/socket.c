/* The rail's UDP socket. */
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "base/kernel.h"
#include "base/system.h"
#include "link/udp/internal.h"

#define SOCKET_BUFFER_BYTES (4 * OL_MIB) /* the kernel cuts it down to net.core.[rw]mem_max */
#define DATAGRAMS_BUFFERED 32		 /* at least; bounds their size where the buffer is small */

uint32_t ol_udp_frame_max(int family, unsigned mtu)
{
	const unsigned headers = (family == AF_INET ? 20 : 40) + sizeof(struct udphdr);
	const unsigned datagram = mtu > headers ? ol_min(mtu - headers, OL_IP_RECORD_MAX) : 0;

	/* On a narrower path the kernel fragments. */
	return ol_max(datagram & ~3U, ol_ip_record_bytes(OL_IP_FRAME_MIN)) -
	       sizeof(struct ol_ip_record);
}

/* With IP_PMTUDISC_WANT, routers would fragment a run's datagrams and never report their MTU. */
void ol_udp_allow_fragments(struct ol_udp *udp, bool allow)
{
	ol_ip_set_option(udp->handler.fd, IPPROTO_IP, IP_MTU_DISCOVER,
			 allow ? IP_PMTUDISC_WANT : IP_PMTUDISC_DO);
}

/* Each of these only makes the link faster or better informed, so none has to succeed. */
static void tune(struct ol_udp *udp, int family)
{
	const int fd = udp->handler.fd;
	unsigned buffer = 0;
	socklen_t length = sizeof(buffer);

	ol_ip_set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	ol_ip_set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, &length);
	udp->datagram_max =
		ol_min(ol_max(buffer / DATAGRAMS_BUFFERED, 9 * OL_KIB) & ~3U, OL_IP_RECORD_MAX);
	if (family == AF_INET) {
		ol_ip_set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
		ol_udp_allow_fragments(udp, false);
	} else {
		ol_ip_set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1);
		ol_ip_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	}
	/* Only a sender that slows down may ask routers to mark its packets and not drop them. */
	if (!udp->ip.link.host->datagram) {
		const int level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;

		if (ol_ip_set_option(fd, level, family == AF_INET ? IP_RECVTOS : IPV6_RECVTCLASS,
				     1))
			ol_ip_set_option(fd, level, family == AF_INET ? IP_TOS : IPV6_TCLASS,
					 IPTOS_ECN_ECT0);
	}
	ol_ip_set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
	udp->offload = ol_ip_set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
}

int ol_udp_bind(struct ol_udp *udp)
{
	const int family = udp->ip.address.any.sa_family;

	udp->handler.fd = ol_fd_adopt(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
				      "open a UDP socket");
	if (udp->handler.fd < 0)
		return udp->handler.fd;
	tune(udp, family);
	return ol_ip_bind(udp->handler.fd, &udp->ip.address, udp->ip.link.host->settings);
}
