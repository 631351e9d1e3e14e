/* The udp link. It also carries first contact, so an endpoint opens it whenever it can. */
#ifndef OL_LINK_UDP_UDP_H
#define OL_LINK_UDP_UDP_H

#include "link/ip/iface.h"

/* The longest frame that fits one packet of this MTU; never less than OL_IP_FRAME_MIN. */
uint32_t ol_udp_frame_max(int family, unsigned mtu);

/* Binds `address` as ol_ip_bind does. */
int ol_udp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link);

#endif
