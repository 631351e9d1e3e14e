/*
 * A rail is one adapter port or one IP interface of an endpoint. Its name holds the first rail of
 * each family, and the handshake brings the others.
 */
#ifndef OL_LINK_RAIL_H
#define OL_LINK_RAIL_H

#include "base/settings.h"
#include "link/name.h"

enum ol_rail_family {
	OL_RAIL_FABRIC,
	OL_RAIL_IP,
	OL_RAIL_FAMILIES,
};

/* The parts of a name that differ between rails. */
struct ol_rail {
	uint8_t address[16]; /* the GID, or the IP address */
	uint32_t qpn;
	uint16_t port; /* the LID, or the UDP port */
	uint8_t mtu;
	uint8_t flags; /* those of a name that describe its verbs port */
};

struct ol_rails {
	uint8_t further[OL_RAIL_FAMILIES]; /* how many follow the first */
	uint8_t down;			   /* see ol_rail_bit */
	uint8_t spare;			   /* likewise: those that take no part in striping */
	struct ol_rail others[OL_RAIL_FAMILIES][OL_RAILS_MAX - 1];
};

_Static_assert(sizeof(struct ol_rails) == 148, "rails are part of the wire format");

static inline uint8_t ol_rail_bit(enum ol_rail_family family, unsigned rail)
{
	return (uint8_t)(1U << (family * OL_RAILS_MAX + rail));
}

static inline bool ol_rails_are_single(const struct ol_rails *rails)
{
	return !rails->further[OL_RAIL_FABRIC] && !rails->further[OL_RAIL_IP];
}

/* Whether a second rail of this family takes part in striping. Spare ones come last. */
static inline bool ol_rails_can_stripe(const struct ol_rails *rails, enum ol_rail_family family)
{
	return rails->further[family] && !(rails->spare & ol_rail_bit(family, 1));
}

/* 0 if the endpoint has none of this family. */
unsigned ol_rails_count(const struct ol_name *name, const struct ol_rails *rails,
			enum ol_rail_family family);

/* The name with this rail, which must exist, in the place of its family's first. */
struct ol_name ol_name_on_rail(const struct ol_name *name, const struct ol_rails *rails,
			       enum ol_rail_family family, unsigned rail);

/*
 * The name for the application. First contact must succeed where the first interface is a wrong
 * one, so it has further IP addresses wherever there is room: two before a mapped IPv4 address, and
 * one in the place of an unused GID.
 */
struct ol_name ol_name_with_rails(const struct ol_name *name, const struct ol_rails *rails);

/* The reverse. */
struct ol_name ol_name_without_rails(const struct ol_name *name, struct ol_rails *rails);

/* The parts of a name that belong to this family. */
struct ol_rail ol_rail_of(const struct ol_name *name, enum ol_rail_family family);

/*
 * Records a rail as being up at this address. Any before it that is not yet known counts as down.
 */
void ol_rails_set(struct ol_name *name, struct ol_rails *rails, enum ol_rail_family family,
		  unsigned rail, struct ol_rail parts);

#endif
