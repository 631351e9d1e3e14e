/* Chooses the IP addresses by which peers will know an endpoint. */
#ifndef OL_LINK_IP_IFACE_H
#define OL_LINK_IP_IFACE_H

#include <net/if.h>

#include "link/link.h"

/* The longest frame that any path takes whole: the size limit of FI_EP_DGRAM comes from it. */
#define OL_IP_FRAME_MIN 1200

/* What a channel gives: the kernel checks each datagram and each TCP segment. */
#define OL_IP_GIVES OL_INTACT

struct ol_iface {
	char name[IF_NAMESIZE];
	union ol_sockaddr address; /* with port 0 */
	unsigned mtu;
	bool spare; /* it is worse than the first rail, so it is used only where that fails */
};

/*
 * Picks the interface by FI_ONLOAD_IFACE, or else the one that routes to `toward` (which may be
 * NULL), or else the best that is up. `family` may be AF_UNSPEC. Sends nothing; any thread.
 */
int ol_iface_choose(const struct ol_settings *settings, int family, const union ol_sockaddr *toward,
		    struct ol_iface *iface, struct ol_reason *reason);

/*
 * The rails of an endpoint at `rails[0].address`, best first: those that FI_ONLOAD_IFACE lists, or
 * else all that may lead to other hosts. There is only that one unless it is what ol_iface_choose
 * picks. Returns how many.
 */
unsigned ol_iface_choose_rails(const struct ol_settings *settings,
			       struct ol_iface rails[OL_RAILS_MAX]);

#endif
