#include "link/rail.h"

#include <string.h>

#define PORT_FLAGS (OL_NAME_VERBS | OL_NAME_ETHERNET | OL_NAME_GLOBAL)

unsigned ol_rails_count(const struct ol_name *name, const struct ol_rails *rails,
			enum ol_rail_family family)
{
	const bool has_first = family == OL_RAIL_IP ? name->port : name->flags & OL_NAME_VERBS;

	return has_first ? 1 + rails->further[family] : 0;
}

static void put_in_name(struct ol_name *name, enum ol_rail_family family, struct ol_rail parts)
{
	if (family == OL_RAIL_IP) {
		memcpy(name->ip, parts.address, sizeof(name->ip));
		name->port = parts.port;
		return;
	}
	memcpy(name->gid, parts.address, sizeof(name->gid));
	name->qpn = parts.qpn;
	name->lid = parts.port;
	name->mtu = parts.mtu;
	name->flags = (name->flags & ~PORT_FLAGS) | (parts.flags & PORT_FLAGS);
}

struct ol_name ol_name_on_rail(const struct ol_name *name, const struct ol_rails *rails,
			       enum ol_rail_family family, unsigned rail)
{
	struct ol_name result = *name;

	if (rail)
		put_in_name(&result, family, rails->others[family][rail - 1]);
	return result;
}

struct ol_rail ol_rail_of(const struct ol_name *name, enum ol_rail_family family)
{
	struct ol_rail parts = {.port = name->port};

	if (family == OL_RAIL_FABRIC)
		parts = (struct ol_rail){.qpn = name->qpn,
					 .port = name->lid,
					 .mtu = name->mtu,
					 .flags = name->flags & PORT_FLAGS};
	memcpy(parts.address, family == OL_RAIL_IP ? name->ip : name->gid, sizeof(parts.address));
	return parts;
}

void ol_rails_set(struct ol_name *name, struct ol_rails *rails, enum ol_rail_family family,
		  unsigned rail, struct ol_rail parts)
{
	while (rails->further[family] < rail)
		rails->down |= ol_rail_bit(family, ++rails->further[family]);
	rails->down &= ~ol_rail_bit(family, rail);
	if (rail)
		rails->others[family][rail - 1] = parts;
	else
		put_in_name(name, family, parts);
}
