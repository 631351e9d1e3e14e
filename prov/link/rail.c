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

#define IPV4_AT 12 /* in a mapped address */
#define IPV4_BYTES 4
#define MORE_IPV4 2

struct ol_name ol_name_with_rails(const struct ol_name *name, const struct ol_rails *rails)
{
	const unsigned count = rails->further[OL_RAIL_IP];
	struct ol_name packed = *name;
	unsigned taken = 0;

	for (; taken < ol_min(count, MORE_IPV4) && ol_name_is_ipv4(name); taken++) {
		const struct ol_name other = ol_name_on_rail(name, rails, OL_RAIL_IP, taken + 1);

		if (!ol_name_is_ipv4(&other))
			break;
		memcpy(packed.ip + taken * IPV4_BYTES, other.ip + IPV4_AT, IPV4_BYTES);
		packed.ip_flags |= OL_NAME_MORE_IPV4;
	}
	if (taken < count && !(name->flags & OL_NAME_VERBS)) {
		memcpy(packed.gid, rails->others[OL_RAIL_IP][taken].address, sizeof(packed.gid));
		packed.ip_flags |= OL_NAME_IP_IN_GID;
	}
	return packed;
}

struct ol_name ol_name_without_rails(const struct ol_name *name, struct ol_rails *rails)
{
	static const uint8_t none[IPV4_BYTES];
	struct ol_name plain = *name;
	struct ol_rail rail = {.port = name->port};

	*rails = (struct ol_rails){0};
	plain.ip_flags &= OL_NAME_TCP;
	if (name->ip_flags & OL_NAME_MORE_IPV4) {
		memset(plain.ip, 0, MORE_IPV4 * IPV4_BYTES);
		memcpy(rail.address, plain.ip, sizeof(rail.address));
		for (unsigned i = 0;
		     i < MORE_IPV4 && memcmp(name->ip + i * IPV4_BYTES, none, IPV4_BYTES) != 0;
		     i++) {
			memcpy(rail.address + IPV4_AT, name->ip + i * IPV4_BYTES, IPV4_BYTES);
			ol_rails_set(&plain, rails, OL_RAIL_IP, i + 1, rail);
		}
	}
	if (name->ip_flags & OL_NAME_IP_IN_GID) {
		memcpy(rail.address, name->gid, sizeof(rail.address));
		memset(plain.gid, 0, sizeof(plain.gid));
		ol_rails_set(&plain, rails, OL_RAIL_IP, rails->further[OL_RAIL_IP] + 1U, rail);
	}
	return plain;
}
