/* The tcp link, for networks that UDP does not get through. */
#ifndef OL_LINK_TCP_TCP_H
#define OL_LINK_TCP_TCP_H

#include "link/ip/iface.h"

#define OL_TCP_FRAME_MAX 65472

/* Listens on `address`, which it binds as ol_ip_bind does. */
int ol_tcp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link);

#endif
