#include "link/name.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};

bool ol_name_is_ipv4(const struct ol_name *name)
{
	return (name->ip_flags & OL_NAME_MORE_IPV4) ||
	       !memcmp(name->ip, ipv4_prefix, sizeof(ipv4_prefix));
}

struct ol_name ol_name_socket_form(const struct ol_name *name)
{
	static const uint8_t key[crypto_shorthash_KEYBYTES];
	struct ol_name form = {
		.version = OL_NAME_VERSION,
		.flags = OL_NAME_SOCKET,
		.port = name->port,
	};
	uint64_t hash;

	memcpy(form.ip, name->ip, sizeof(form.ip));
	crypto_shorthash((uint8_t *)&hash, (const uint8_t *)&form, sizeof(form), key);
	form.incarnation = hash ? hash : 1;
	return form;
}

bool ol_name_from_sockaddr(struct ol_name *name, const void *address)
{
	struct ol_name parts = {0};
	union ol_sockaddr copy;

	memcpy(&copy, address, sizeof(copy.in));
	if (copy.any.sa_family == AF_INET) {
		memcpy(parts.ip, ipv4_prefix, sizeof(ipv4_prefix));
		memcpy(parts.ip + sizeof(ipv4_prefix), &copy.in.sin_addr, sizeof(copy.in.sin_addr));
		parts.port = ntohs(copy.in.sin_port);
	} else if (copy.any.sa_family == AF_INET6) {
		memcpy(&copy, address, sizeof(copy.in6));
		memcpy(parts.ip, &copy.in6.sin6_addr, sizeof(parts.ip));
		parts.port = ntohs(copy.in6.sin6_port);
	} else {
		return false;
	}
	*name = ol_name_socket_form(&parts);
	return true;
}

socklen_t ol_name_to_sockaddr(const struct ol_name *name, union ol_sockaddr *address)
{
	memset(address, 0, sizeof(*address));
	if (ol_name_is_ipv4(name)) {
		address->in.sin_family = AF_INET;
		address->in.sin_port = htons(name->port);
		memcpy(&address->in.sin_addr, name->ip + sizeof(ipv4_prefix),
		       sizeof(address->in.sin_addr));
		return sizeof(address->in);
	}
	address->in6.sin6_family = AF_INET6;
	address->in6.sin6_port = htons(name->port);
	memcpy(&address->in6.sin6_addr, name->ip, sizeof(name->ip));
	return sizeof(address->in6);
}

struct ol_secret ol_secret_make(void)
{
	struct ol_secret secret = {.start = ol_random()};
	const uint64_t end = ol_random();

	memcpy(secret.end, &end, sizeof(secret.end));
	return secret;
}

uint64_t ol_secret_incarnation(const struct ol_secret *secret)
{
	static const uint8_t purpose[] = "incarnation";
	uint64_t hash;

	_Static_assert(sizeof(*secret) == crypto_shorthash_KEYBYTES, "it is the hash's key");
	crypto_shorthash((uint8_t *)&hash, purpose, sizeof(purpose), (const uint8_t *)secret);
	return hash ? hash : 1;
}

struct ol_name ol_name_with_secret(const struct ol_name *name, const struct ol_secret *secret)
{
	struct ol_name whole = *name;

	if (secret->start) {
		whole.flags |= OL_NAME_SECRET;
		whole.incarnation = secret->start;
		memcpy(whole.secret_end, secret->end, sizeof(secret->end));
	}
	return whole;
}

struct ol_name ol_name_without_secret(const struct ol_name *name, struct ol_secret *secret)
{
	struct ol_name open = *name;
	struct ol_secret found = {0};

	if (name->flags & OL_NAME_SECRET) {
		found.start = name->incarnation;
		memcpy(found.end, name->secret_end, sizeof(found.end));
		open.flags &= ~OL_NAME_SECRET;
		open.incarnation = ol_secret_incarnation(&found);
	}
	memset(open.secret_end, 0, sizeof(open.secret_end));
	if (secret)
		*secret = found;
	return open;
}

const char *ol_name_text(const struct ol_name *name, char text[OL_NAME_TEXT_MAX])
{
	const bool ipv4 = ol_name_is_ipv4(name);
	char ip[INET6_ADDRSTRLEN];
	int length;

	if (ipv4)
		inet_ntop(AF_INET, name->ip + sizeof(ipv4_prefix), ip, sizeof(ip));
	else
		inet_ntop(AF_INET6, name->ip, ip, sizeof(ip));
	if (name->port || (name->flags & OL_NAME_SOCKET))
		length = snprintf(text, OL_NAME_TEXT_MAX, ipv4 ? "%s:%u" : "[%s]:%u", ip,
				  name->port);
	else
		length = snprintf(text, OL_NAME_TEXT_MAX, "no-ip");
	if (!(name->flags & OL_NAME_SOCKET))
		length += snprintf(text + length, OL_NAME_TEXT_MAX - length, "/%016" PRIx64,
				   ol_name_without_secret(name, NULL).incarnation);
	if (name->flags & OL_NAME_VERBS)
		snprintf(text + length, OL_NAME_TEXT_MAX - length, "/lid=%u,gid=%s,qp=%u",
			 name->lid, inet_ntop(AF_INET6, name->gid, ip, sizeof(ip)), name->qpn);
	return text;
}
