#include "api/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/parse.h"

static int family_of(const struct ol_name *name)
{
	union ol_sockaddr address;

	ol_name_to_sockaddr(name, &address);
	return address.any.sa_family;
}

int ol_format_family(uint32_t format)
{
	return format == FI_SOCKADDR_IN	   ? AF_INET
	       : format == FI_SOCKADDR_IN6 ? AF_INET6
					   : AF_UNSPEC;
}

size_t ol_address_length(uint32_t format, const void *bytes)
{
	sa_family_t family = ol_format_family(format);

	if (!ol_format_is_socket(format))
		return sizeof(struct ol_name);
	if (family == AF_UNSPEC)
		memcpy(&family, bytes, sizeof(family));
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
}

bool ol_address_read(uint32_t format, const void *bytes, struct ol_name *name)
{
	sa_family_t family;

	if (!ol_format_is_socket(format)) {
		memcpy(name, bytes, sizeof(*name));
		return name->version == OL_NAME_VERSION && name->incarnation;
	}
	memcpy(&family, bytes, sizeof(family));
	return (ol_format_family(format) == AF_UNSPEC || ol_format_family(format) == family) &&
	       ol_name_from_sockaddr(name, bytes);
}

size_t ol_address_write(uint32_t format, const struct ol_name *name, union ol_address *address)
{
	if (ol_format_is_socket(format))
		return ol_name_to_sockaddr(name, &address->socket);
	address->name = *name;
	return sizeof(*name);
}

bool ol_address_give(uint32_t format, const struct ol_name *name, void *bytes, size_t *length)
{
	union ol_address address;
	const size_t room = bytes ? *length : 0;

	*length = ol_address_write(format, name, &address);
	if (room)
		memcpy(bytes, &address, ol_min(room, *length));
	return room >= *length;
}

static int resolve(const char *node, const char *service, int family, uint64_t flags,
		   struct ol_name *name, struct ol_reason *reason)
{
	const struct addrinfo wanted = {
		.ai_family = family,
		.ai_socktype = SOCK_DGRAM,
		.ai_flags = (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0) |
			    (flags & FI_SOURCE ? AI_PASSIVE : 0),
	};
	struct addrinfo *found;
	uint64_t port;

	/* getaddrinfo would take a larger number modulo 65536. */
	if (service && ol_parse_number(service, UINT64_MAX, &port) && port > UINT16_MAX)
		return ol_explain(reason, FI_ENODATA, "port %.64s is above 65535", service);
	const int error = getaddrinfo(node, service, &wanted, &found);
	if (error)
		return ol_explain(reason, FI_ENODATA,
				  "cannot resolve node \"%.64s\", service "
				  "\"%.32s\": %s",
				  node ? node : "", service ? service : "", gai_strerror(error));
	const struct addrinfo *chosen = found;

	/*
	 * IPv4 is preferred, so that both ends pick the same address for a host that has both
	 * kinds.
	 */
	for (const struct addrinfo *each = found->ai_next; each; each = each->ai_next)
		if (each->ai_family == AF_INET && chosen->ai_family != AF_INET)
			chosen = each;
	const bool usable = ol_name_from_sockaddr(name, chosen->ai_addr);
	freeaddrinfo(found);
	return usable ? 0 : ol_explain(reason, FI_ENODATA, "the node has no IP address");
}

/* Cuts "HOST:PORT" or "[HOST]:PORT" in place. Either part may be missing, and is then NULL. */
static bool split(char *text, const char **host, const char **port)
{
	const bool bracketed = text[0] == '[';
	char *end = strchrnul(text, bracketed ? ']' : ':');
	const char *rest = end + (bracketed && *end);

	if (bracketed && (!*end || (*rest && *rest != ':')))
		return false;
	*port = rest[0] && rest[1] ? rest + 1 : NULL;
	*end = '\0';
	*host = text[bracketed] ? text + bracketed : NULL;
	return true;
}

/* A node in the form of FI_ADDR_STR. Further fields and options mean nothing here. */
static int resolve_text(const char *node, int family, uint64_t flags, struct ol_name *name,
			struct ol_reason *reason)
{
	static const struct {
		const char *prefix;
		int family;
	} schemes[] = {
		{"fi_sockaddr://", AF_UNSPEC},
		{"fi_sockaddr_ip://", AF_UNSPEC},
		{"fi_sockaddr_in://", AF_INET},
		{"fi_sockaddr_in6://", AF_INET6},
	};

	for (size_t i = 0; i < ol_count_of(schemes); i++) {
		const size_t start = strlen(schemes[i].prefix);
		const int own = schemes[i].family == AF_UNSPEC ? family : schemes[i].family;
		char text[NI_MAXHOST];
		const char *host;
		const char *port;

		if (strncmp(node, schemes[i].prefix, start) != 0 ||
		    (family != AF_UNSPEC && family != own))
			continue;
		const size_t length = strcspn(node + start, "/?");
		if (length >= sizeof(text))
			break;
		snprintf(text, sizeof(text), "%.*s", (int)length, node + start);
		if (split(text, &host, &port))
			return resolve(host, port, own, flags, name, reason);
	}
	return ol_explain(reason, FI_ENODATA,
			  "\"%.64s\" is not an IP socket address that fits addr_format", node);
}

int ol_address_resolve(const char *node, const char *service, int family, uint64_t flags,
		       struct ol_name *name, struct ol_reason *reason)
{
	if (node && !service && strstr(node, "://"))
		return resolve_text(node, family, flags, name, reason);
	return resolve(node, service, family, flags, name, reason);
}

static bool is_wildcard(const struct ol_name *name)
{
	union ol_sockaddr address;

	ol_name_to_sockaddr(name, &address);
	return address.any.sa_family == AF_INET ? !address.in.sin_addr.s_addr
						: IN6_IS_ADDR_UNSPECIFIED(&address.in6.sin6_addr);
}

/* Takes an address from the hints; under FI_FORMAT_UNSPEC its length tells its kind. */
static int take_hinted(const void *bytes, size_t length, struct ol_route *route,
		       struct ol_name *name, struct ol_reason *reason)
{
	if (route->format == FI_FORMAT_UNSPEC && length != sizeof(struct ol_name))
		route->format = FI_SOCKADDR;
	if (length < sizeof(struct sockaddr_in) ||
	    length < ol_address_length(route->format, bytes) ||
	    !ol_address_read(route->format, bytes, name))
		return ol_explain(reason, FI_ENODATA, "an address does not fit addr_format");
	return 0;
}

/*
 * Chooses the source address. A name holds one address, so a wildcard stands for the interface that
 * the provider picks.
 */
static int choose_source(const struct ol_settings *settings, int family, struct ol_route *route,
			 struct ol_reason *reason)
{
	const uint16_t port = route->source.port;
	union ol_sockaddr toward;
	struct ol_iface iface;

	if (route->has_destination) {
		ol_name_to_sockaddr(&route->destination, &toward);
		family = toward.any.sa_family;
	}
	const int error = ol_iface_choose(settings, family, route->has_destination ? &toward : NULL,
					  &iface, reason);

	if (error) {
		route->lacks_ip = true;
		route->source = ol_name_socket_form(&(struct ol_name){0});
		return ol_ran_out(-error) || ol_format_is_socket(route->format) ||
				       ol_settings_require(settings, OL_LINK_UDP)
			       ? -FI_ENODATA
			       : 0;
	}
	ol_name_from_sockaddr(&route->source, &iface.address);
	route->source.port = port;
	route->iface = iface;
	return 0;
}

int ol_route_find(const struct ol_settings *settings, const char *node, const char *service,
		  uint64_t flags, const struct fi_info *hints, struct ol_route *route,
		  struct ol_reason *reason)
{
	const bool named = node || service;
	const bool names_source = named && (flags & FI_SOURCE);
	bool has_source = names_source;
	int error = 0;

	*route = (struct ol_route){.format = hints ? hints->addr_format : FI_FORMAT_UNSPEC};
	if (route->format == FI_FORMAT_UNSPEC &&
	    (named || (hints && hints->ep_attr && hints->ep_attr->type == FI_EP_MSG)))
		route->format = FI_SOCKADDR;
	int family = ol_format_family(route->format);

	if (hints && hints->src_addr && !names_source) {
		error = take_hinted(hints->src_addr, hints->src_addrlen, route, &route->source,
				    reason);
		has_source = true;
		family = family_of(&route->source);
	}
	if (!error && hints && hints->dest_addr && (!named || names_source)) {
		error = take_hinted(hints->dest_addr, hints->dest_addrlen, route,
				    &route->destination, reason);
		route->has_destination = true;
	}
	if (!error && named) {
		error = ol_address_resolve(node, service, family, flags,
					   names_source ? &route->source : &route->destination,
					   reason);
		route->has_destination |= !names_source;
		if (names_source && node)
			family = family_of(&route->source);
	}
	if (!error && (!has_source || is_wildcard(&route->source)))
		error = choose_source(settings, family, route, reason);
	if (!error && ol_format_is_socket(route->format) && route->format != OL_SOCKADDR_IP)
		route->format =
			family_of(&route->source) == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	return error;
}

int ol_address_take_own(const struct ol_settings *settings, const void *bytes, size_t length,
			struct ol_name *name)
{
	const struct fi_info hints = {
		.addr_format = FI_SOCKADDR, .src_addr = (void *)bytes, .src_addrlen = length};
	struct ol_reason reason = {"fi_setname needs an address"};
	struct ol_route route;

	if (!bytes || ol_route_find(settings, NULL, NULL, 0, &hints, &route, &reason))
		return ol_fail(FI_EINVAL, "%s", reason.text);
	*name = ol_name_socket_form(&route.source);
	return 0;
}
