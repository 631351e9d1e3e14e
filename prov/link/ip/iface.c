#include "link/ip/iface.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/parse.h"
#include "base/system.h"
#include "link/ip/socket.h"

/* IFF_LOWER_UP, from a kernel header that clashes with libc's. IFF_RUNNING lags behind it. */
#define CARRIER_FLAG (1 << 16)

/* What FI_ONLOAD_IFACE or a route asks for; all zero: anything. */
struct wish {
	const char *name;
	int family; /* of the subnet */
	uint8_t subnet[16];
	uint64_t bits;
};

/* Each merit outweighs all those before it. */
enum {
	MERIT_USABLE = 1 << 0,
	MERIT_IPV4 = 1 << 1,
	MERIT_DEVICE = 1 << 2,
	MERIT_DEFAULT_ROUTE = 1 << 3,
	MERIT_NOT_TUNNEL = 1 << 4,
	MERIT_NOT_LOCAL_BRIDGE = 1 << 5,
	MERIT_NOT_LOOPBACK = 1 << 6,
	MERIT_ROUTABLE = 1 << 7,
	MERIT_CARRIER = 1 << 8,
};

/* An address without a prefix length is a subnet of one. Any other word is a name. */
static bool parse_wish(const char *text, struct wish *wish)
{
	const char *slash = strchr(text, '/');
	char ip[INET6_ADDRSTRLEN];

	snprintf(ip, sizeof(ip), "%.*s", (int)strcspn(text, "/"), text);
	if (inet_pton(AF_INET, ol_trim(ip), wish->subnet) == 1)
		wish->family = AF_INET;
	else if (inet_pton(AF_INET6, ol_trim(ip), wish->subnet) == 1)
		wish->family = AF_INET6;
	else
		wish->name = text;
	wish->bits = wish->family == AF_INET ? 32 : 128;
	return !slash || (wish->family && ol_parse_number(slash + 1, wish->bits, &wish->bits));
}

static bool fulfils(const char *name, const union ol_sockaddr *address, const struct wish *wish)
{
	if (wish->name)
		return !strcmp(name, wish->name);
	if (!wish->family)
		return true;
	if (address->any.sa_family != wish->family)
		return false;
	for (unsigned bit = 0; bit < wish->bits; bit++)
		if ((ol_ip_bytes(address)[bit / 8] ^ wish->subnet[bit / 8]) & 0x80 >> bit % 8)
			return false;
	return true;
}

static bool has_attribute(const char *name, const char *attribute)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/class/net/%s/%s", name, attribute);
	return !access(path, F_OK);
}

/* These have the same address on every host, and lead only to its own containers or guests. */
static bool is_local_bridge(const char *name)
{
	static const char *const prefixes[] = {"docker", "br-",	  "virbr", "cni",
					       "podman", "lxcbr", "lxdbr"};

	for (size_t i = 0; i < ol_count_of(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

static bool is_link_local(const union ol_sockaddr *address)
{
	if (address->any.sa_family == AF_INET)
		return ol_ip_bytes(address)[0] == 169 && ol_ip_bytes(address)[1] == 254;
	return IN6_IS_ADDR_LINKLOCAL(&address->in6.sin6_addr);
}

/* The interface of the IPv4 default route; empty if there is none. */
static void read_default_route(char name[IF_NAMESIZE])
{
	FILE *routes = fopen("/proc/thread-self/net/route", "re");
	char line[256];
	char mask[9];
	bool found = false;

	while (routes && !found && fgets(line, sizeof(line), routes))
		found = sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", name, mask) == 2 &&
			!strcmp(mask, "00000000");
	if (!found)
		*name = '\0';
	if (routes)
		fclose(routes);
}

static unsigned merit_of(const struct ifaddrs *entry, const union ol_sockaddr *address,
			 const char *default_route)
{
	return MERIT_USABLE | (address->any.sa_family == AF_INET ? MERIT_IPV4 : 0) |
	       (has_attribute(entry->ifa_name, "device") ? MERIT_DEVICE : 0) |
	       (!strcmp(entry->ifa_name, default_route) ? MERIT_DEFAULT_ROUTE : 0) |
	       (entry->ifa_flags & (IFF_POINTOPOINT | IFF_NOARP) ? 0 : MERIT_NOT_TUNNEL) |
	       (is_local_bridge(entry->ifa_name) ? 0 : MERIT_NOT_LOCAL_BRIDGE) |
	       (entry->ifa_flags & IFF_LOOPBACK ? 0 : MERIT_NOT_LOOPBACK) |
	       (is_link_local(address) ? 0 : MERIT_ROUTABLE) |
	       (entry->ifa_flags & CARRIER_FLAG ? MERIT_CARRIER : 0);
}

static int read_mtu(struct ol_iface *iface, struct ol_reason *reason)
{
	struct ifreq request = {0};
	int fd = ol_fd_adopt(socket(iface->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0),
			     "open a socket to read an MTU");
	int error = fd < 0 ? -fd : 0;

	memcpy(request.ifr_name, iface->name, sizeof(request.ifr_name));
	if (!error && ioctl(fd, SIOCGIFMTU, &request))
		error = -ol_fail_system(errno, "read an interface's MTU");
	ol_fd_close(&fd);
	iface->mtu = request.ifr_mtu;
	return error ? ol_explain(reason, error, "cannot read the MTU of %s: %s", iface->name,
				  strerror(error))
		     : 0;
}

/* False unless the entry is an IP address of this family on an interface that is up. */
static bool read_address(const struct ifaddrs *entry, int family, union ol_sockaddr *address)
{
	const int has = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;

	if (!(entry->ifa_flags & IFF_UP) || (has != AF_INET && has != AF_INET6) ||
	    (family != AF_UNSPEC && has != family))
		return false;
	*address = (union ol_sockaddr){.any.sa_family = has};
	memcpy(address, entry->ifa_addr, ol_ip_address_length(address));
	return true;
}

/* Returns the merit of the best that fits, or 0 if none does. */
static unsigned pick(const struct ifaddrs *entries, const struct wish *wish, int family,
		     struct ol_iface *iface)
{
	char default_route[IF_NAMESIZE];
	union ol_sockaddr address;
	unsigned best = 0;

	read_default_route(default_route);
	*iface = (struct ol_iface){0};
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!read_address(entry, family, &address) ||
		    !fulfils(entry->ifa_name, &address, wish))
			continue;
		const unsigned merit = merit_of(entry, &address, default_route);
		if (merit > best) {
			best = merit;
			iface->address = address;
			snprintf(iface->name, sizeof(iface->name), "%s", entry->ifa_name);
		}
	}
	return best;
}

/* One wish for each item of FI_ONLOAD_IFACE. Those past the last are for anything. */
static int parse_wishes(const struct ol_settings *settings, struct wish wishes[OL_RAILS_MAX],
			struct ol_reason *reason)
{
	memset(wishes, 0, OL_RAILS_MAX * sizeof(*wishes));
	for (unsigned i = 0; i < settings->iface_count; i++)
		if (!parse_wish(settings->ifaces[i], &wishes[i]))
			return ol_explain(reason, FI_EINVAL,
					  "FI_ONLOAD_IFACE=%s is neither a name nor a subnet such "
					  "as 10.1.0.0/16",
					  settings->ifaces[i]);
	return 0;
}

/* As `pick`, for the first wish that can be met. */
static unsigned pick_first(const struct ol_settings *settings, const struct ifaddrs *entries,
			   const struct wish *wishes, int family, struct ol_iface *iface)
{
	unsigned merit = pick(entries, wishes, family, iface);

	for (unsigned i = 1; !merit && i < settings->iface_count; i++)
		merit = pick(entries, &wishes[i], family, iface);
	return merit;
}

static int explain_absence(const struct ol_settings *settings, const struct ifaddrs *entries,
			   int family, struct ol_reason *reason)
{
	union ol_sockaddr address;
	char seen[128] = "";

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		const size_t used = strlen(seen);
		char ip[INET6_ADDRSTRLEN];

		if (read_address(entry, AF_UNSPEC, &address))
			snprintf(seen + used, sizeof(seen) - used, "%s%s %s", used ? ", " : "",
				 entry->ifa_name,
				 inet_ntop(address.any.sa_family, ol_ip_bytes(&address), ip,
					   sizeof(ip)));
	}
	return ol_explain(reason, FI_ENODATA,
			  "no interface that is up has an %s address%s%s%s; %s%s",
			  family == AF_UNSPEC ? "IP"
			  : family == AF_INET ? "IPv4"
					      : "IPv6",
			  settings->iface_count ? " and matches FI_ONLOAD_IFACE=" : "",
			  settings->ifaces[0], settings->iface_count > 1 ? ",..." : "",
			  *seen ? "there are: " : "try `ip link set lo up`", seen);
}

int ol_iface_choose(const struct ol_settings *settings, int family, const union ol_sockaddr *toward,
		    struct ol_iface *iface, struct ol_reason *reason)
{
	struct wish wishes[OL_RAILS_MAX];
	struct ifaddrs *entries;
	union ol_sockaddr source;
	int error = parse_wishes(settings, wishes, reason);

	if (error)
		return error;
	if (toward && family == AF_UNSPEC)
		family = toward->any.sa_family;
	if (!settings->iface_count && toward && toward->any.sa_family == family &&
	    !ol_ip_is_wildcard(toward) && !ol_ip_route(toward, &source, NULL)) {
		*wishes = (struct wish){.family = family, .bits = family == AF_INET ? 32 : 128};
		memcpy(wishes->subnet, ol_ip_bytes(&source), wishes->bits / 8);
	}
	if (getifaddrs(&entries)) {
		error = errno;
		return ol_explain(reason, -ol_fail_system(error, "list the IP interfaces"),
				  "cannot list the IP interfaces: %s", strerror(error));
	}
	error = pick_first(settings, entries, wishes, family, iface)
			? read_mtu(iface, reason)
			: explain_absence(settings, entries, family, reason);
	freeifaddrs(entries);
	return error;
}

/* In Mb/s; 0 if the interface does not tell. */
static uint64_t speed_of(const char *name)
{
	char path[64];
	char text[16] = "";
	uint64_t speed;

	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", name);
	FILE *file = fopen(path, "re");
	const bool read = file && fgets(text, sizeof(text), file);

	if (file)
		fclose(file);
	return read && ol_parse_number(ol_trim(text), UINT32_MAX, &speed) ? speed : 0;
}

struct rails {
	struct ol_iface ifaces[OL_RAILS_MAX];
	unsigned count;
};

static bool is_rail(const struct rails *rails, const char *name)
{
	for (unsigned i = 0; i < rails->count; i++)
		if (!strcmp(rails->ifaces[i].name, name))
			return true;
	return false;
}

static void add_rail(struct rails *rails, const struct ol_iface *iface)
{
	if (!is_rail(rails, iface->name) && rails->count < OL_RAILS_MAX)
		rails->ifaces[rails->count++] = *iface;
}

static void add_listed(struct rails *rails, const struct ol_settings *settings,
		       const struct ifaddrs *entries, const struct wish *wishes)
{
	struct ol_iface iface;

	for (unsigned i = 0; i < settings->iface_count; i++) {
		if (pick(entries, &wishes[i], rails->ifaces->address.any.sa_family, &iface) ||
		    pick(entries, &wishes[i], AF_UNSPEC, &iface))
			add_rail(rails, &iface);
		else
			ol_alert("going on without %s of FI_ONLOAD_IFACE: no interface that is up "
				 "matches it; see onload-info",
				 settings->ifaces[i]);
	}
}

/* Greater is better; 0 if it cannot lead to other hosts. Speed counts before the default route. */
static uint64_t rank_of(const struct ifaddrs *entry, const union ol_sockaddr *address,
			const char *default_route)
{
	const unsigned needed = MERIT_CARRIER | MERIT_NOT_LOOPBACK | MERIT_NOT_LOCAL_BRIDGE;
	const unsigned merit = merit_of(entry, address, default_route);

	/* Each port of a bridge has a link-local address that is of no use. */
	if ((merit & needed) != needed ||
	    (!(merit & MERIT_ROUTABLE) && has_attribute(entry->ifa_name, "master")))
		return 0;
	return (uint64_t)(merit & ~MERIT_DEFAULT_ROUTE) << 33 | speed_of(entry->ifa_name) << 1 |
	       !!(merit & MERIT_DEFAULT_ROUTE);
}

/* Returns the rank of the best interface that is no rail yet, or 0 if there is none. */
static uint64_t pick_next(const struct rails *rails, const struct ifaddrs *entries,
			  const char *default_route, struct ol_iface *iface)
{
	union ol_sockaddr address;
	uint64_t best = 0;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!read_address(entry, AF_UNSPEC, &address) || is_rail(rails, entry->ifa_name))
			continue;
		const uint64_t rank = rank_of(entry, &address, default_route);

		if (rank > best) {
			best = rank;
			*iface = (struct ol_iface){.address = address};
			snprintf(iface->name, sizeof(iface->name), "%s", entry->ifa_name);
		}
	}
	return best;
}

/* Replaces the rails, unless no interface can lead to other hosts. */
static void take_candidates(struct rails *rails, const struct ifaddrs *entries)
{
	char default_route[IF_NAMESIZE];
	struct rails found = {0};
	struct ol_iface iface;
	uint64_t best = 0;
	uint64_t rank;

	read_default_route(default_route);
	while (found.count < OL_RAILS_MAX &&
	       (rank = pick_next(&found, entries, default_route, &iface))) {
		best = ol_max(best, rank);
		iface.spare = rank / 2 < best / 2;
		add_rail(&found, &iface);
	}
	if (found.count)
		*rails = found;
}

unsigned ol_iface_choose_rails(const struct ol_settings *settings,
			       struct ol_iface rails[OL_RAILS_MAX])
{
	struct wish wishes[OL_RAILS_MAX];
	struct rails found = {.count = 1};
	struct ifaddrs *entries;
	struct ol_reason reason;

	if (parse_wishes(settings, wishes, &reason) || getifaddrs(&entries))
		return 1;
	const bool is_default = pick_first(settings, entries, wishes, AF_UNSPEC, found.ifaces) &&
				ol_ip_same_host(&rails->address, &found.ifaces->address);

	if (is_default && settings->iface_count)
		add_listed(&found, settings, entries, wishes);
	else if (is_default)
		take_candidates(&found, entries);
	freeifaddrs(entries);
	for (unsigned i = 0; is_default && i < found.count; i++) {
		rails[i] = found.ifaces[i];
		read_mtu(&rails[i], &reason);
	}
	return found.count;
}
