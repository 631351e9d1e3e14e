/* The udp link. It also carries first contact, so an endpoint opens it whenever it can. */
#ifndef OL_LINK_UDP_UDP_H
#define OL_LINK_UDP_UDP_H

#include <net/if.h>

#include "link/link.h"

/* The longest frame that any path takes whole: the size limit of FI_EP_DGRAM comes from it. */
#define OL_UDP_FRAME_MIN 1200

/* What a channel gives: the kernel checks each datagram as it does a TCP segment. */
#define OL_UDP_GIVES OL_INTACT

struct ol_iface {
	char name[IF_NAMESIZE];
	union ol_sockaddr address; /* with port 0 */
	unsigned mtu;
};

/*
 * Picks the interface by FI_ONLOAD_IFACE, or else the one that routes to `toward` (which may be
 * NULL), or else the best that is up. `family` may be AF_UNSPEC. Sends nothing; any thread.
 */
int ol_iface_choose(const struct ol_settings *settings, int family, const union ol_sockaddr *toward,
		    struct ol_iface *iface, struct ol_reason *reason);

/*
 * The further rails of an endpoint at `first`: the others that FI_ONLOAD_IFACE lists, or else those
 * that are as good. There are none unless `first` is what ol_iface_choose picks. Returns how many.
 */
unsigned ol_iface_choose_others(const struct ol_settings *settings, const union ol_sockaddr *first,
				struct ol_iface others[OL_RAILS_MAX - 1]);

/* The longest frame that fits one packet of this MTU; never less than OL_UDP_FRAME_MIN. */
uint32_t ol_udp_frame_max(int family, unsigned mtu);

/* Binds `address`, within FI_ONLOAD_PORTS if its port is 0, and makes it one of the host's rails.
 */
int ol_udp_open(struct ol_link_host *host, const union ol_sockaddr *address, unsigned rail,
		struct ol_link **link);

#endif
