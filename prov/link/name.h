/*
 * An endpoint's name: all that another needs to make first contact. The application gets it with a
 * secret, of which a peer must show proof. Everywhere else it has the secret's hash instead.
 */
#ifndef OL_LINK_NAME_H
#define OL_LINK_NAME_H

#include <netinet/in.h>

#include "base/compiler.h"

#define OL_NAME_VERSION 3
#define OL_NAME_TEXT_MAX 160

enum {
	OL_NAME_VERBS = 1 << 0,	   /* gid, lid and qpn are set */
	OL_NAME_CALLER = 1 << 1,   /* no engine: silence does not mean death */
	OL_NAME_SOCKET = 1 << 2,   /* made from a socket address: only ip and port are known */
	OL_NAME_ETHERNET = 1 << 3, /* the verbs port is RoCE */
	OL_NAME_SHM = 1 << 4,	   /* while it lives, it answers on the shm link */
	OL_NAME_SERVER = 1 << 5,   /* peers know it by its socket address, so it has no secret */
	OL_NAME_SECRET = 1 << 6,   /* `incarnation` and `secret_end` hold the secret */
	OL_NAME_GLOBAL = 1 << 7,   /* packets to the verbs port need a global route header */
};

/* Of `ip_flags`. Only the application's form of a name has the last two; see ol_name_with_rails. */
enum {
	OL_NAME_TCP = 1 << 0, /* it listens on the TCP port of the same number */
	OL_NAME_MORE_IPV4 = 1 << 1,
	OL_NAME_IP_IN_GID = 1 << 2,
};

struct ol_name {
	uint8_t version;
	uint8_t flags;
	uint16_t port; /* UDP; 0 if it has no IP address */
	uint32_t qpn;  /* UD */
	/* Differs for each endpoint. With OL_NAME_SOCKET it is a hash of ip and port instead. */
	uint64_t incarnation;
	uint8_t ip[16]; /* IPv6, or IPv4 mapped into it */
	uint8_t gid[16];
	uint16_t lid;
	uint8_t mtu : 4; /* of the verbs port, as enum ibv_mtu */
	uint8_t ip_flags : 4;
	uint8_t secret_end[5];
};

_Static_assert(sizeof(struct ol_name) == 56, "names are part of the wire format");

/* All zero if there is none, or it is not known. */
struct ol_secret {
	uint64_t start;
	uint8_t end[5];
	uint8_t padding[3];
};

union ol_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Of its first address. */
bool ol_name_is_ipv4(const struct ol_name *name);

/* False unless the address is IPv4 or IPv6. `address` need not be aligned. */
bool ol_name_from_sockaddr(struct ol_name *name, const void *address);

/* Returns the address's length. */
socklen_t ol_name_to_sockaddr(const struct ol_name *name, union ol_sockaddr *address);

/* The name that a peer who knows only the socket address has for this endpoint. */
struct ol_name ol_name_socket_form(const struct ol_name *name);

struct ol_secret ol_secret_make(void);

/* The incarnation of the endpoint with this secret. It does not give the secret away. */
uint64_t ol_secret_incarnation(const struct ol_secret *secret);

/* Puts the secret, if there is one, into a name for the application. */
struct ol_name ol_name_with_secret(const struct ol_name *name, const struct ol_secret *secret);

/* The reverse. `secret` may be NULL. */
struct ol_name ol_name_without_secret(const struct ol_name *name, struct ol_secret *secret);

/* For messages and fi_av_straddr; it never shows a secret. Returns `text`. */
const char *ol_name_text(const struct ol_name *name, char text[OL_NAME_TEXT_MAX]);

#endif
