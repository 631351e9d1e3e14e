/*
 * Addresses as the application sees them: IP socket addresses, or, under FI_FORMAT_UNSPEC, the
 * provider's own names, which also allow first contact without IP.
 */
#ifndef OL_API_ADDRESS_H
#define OL_API_ADDRESS_H

#include <rdma/fabric.h>

#include "link/ip/iface.h"

#define OL_SOCKADDR_IP 17 /* FI_SOCKADDR_IP, from libfabric 2.0 */

union ol_address {
	union ol_sockaddr socket;
	struct ol_name name;
};

/* The two ends that fi_getinfo's arguments name. */
struct ol_route {
	uint32_t format;
	bool has_destination;
	bool lacks_ip; /* the source; only opaque names can do without */
	struct ol_name source;
	struct ol_name destination;
	struct ol_iface iface; /* of the source, if the provider chose that; else it has no name */
};

static inline bool ol_format_is_socket(uint32_t format)
{
	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ||
	       format == OL_SOCKADDR_IP;
}

/* AF_UNSPEC if it allows both. */
int ol_format_family(uint32_t format);

int ol_route_find(const struct ol_settings *settings, const char *node, const char *service,
		  uint64_t flags, const struct fi_info *hints, struct ol_route *route,
		  struct ol_reason *reason);

/* `family` may be AF_UNSPEC, `node` or `service` NULL. A lone node may be an FI_ADDR_STR. */
int ol_address_resolve(const char *node, const char *service, int family, uint64_t flags,
		       struct ol_name *name, struct ol_reason *reason);

/* Reads the socket address of an fi_setname. A wildcard becomes the provider's choice. */
int ol_address_take_own(const struct ol_settings *settings, const void *bytes, size_t length,
			struct ol_name *name);

/* The bytes that the address at `bytes` takes in an array. */
size_t ol_address_length(uint32_t format, const void *bytes);

/* False if it is not an address of this format. It need not be aligned. */
bool ol_address_read(uint32_t format, const void *bytes, struct ol_name *name);

/* Returns its length. */
size_t ol_address_write(uint32_t format, const struct ol_name *name, union ol_address *address);

/* Copies as much as fits and sets `*length` to the whole. True if all did. */
bool ol_address_give(uint32_t format, const struct ol_name *name, void *bytes, size_t *length);

#endif
