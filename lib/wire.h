/*
 * What the two sides exchange, little-endian. On the socket: the client's hello, the server's,
 * the client's proof, and the server's one-byte welcome; and at the end, each side's bye.
 */
#ifndef LW_WIRE_H
#define LW_WIRE_H

#include <lwrdma.h>

#define LW_MAGIC "lwrdma"
#define LW_WIRE_VERSION 2
#define LW_NAMES_MAX 128

/*
 * A message up to this size is one untagged message. A larger one is announced by an empty message
 * whose CQ data is its size, and travels as a tagged one.
 */
#define LW_SHORT_MAX 8192

/* Registered memory, as RMA addresses it. */
struct lw_place {
	uint64_t address;
	uint64_t key;
};

/* Each side has a directory for the connection, and one that the connection shares with others. */
enum {
	LW_DIRECTORY_OWN,
	LW_DIRECTORY_SHARED,
	LW_DIRECTORIES,
};

struct lw_hello {
	char magic[sizeof(LW_MAGIC)];
	uint8_t version;
	uint16_t port;	  /* the endpoint's, in network order; its host is the socket's */
	uint16_t refusal; /* if not 0, the errno value for which the server takes no more clients */
	uint8_t reserved[4];
	struct lw_place directories[LW_DIRECTORIES];
};

/* What the side that closes has sent in all, so that the other knows what is still to come. */
struct lw_bye {
	uint64_t messages;
	uint64_t notifications;
};

/* Peers read these while they change. One whose sum is wrong is not there yet, or no longer. */
struct lw_listing {
	char name[LWRDMA_NAME_MAX + 1];
	struct lw_place place;
	uint64_t size;
	uint32_t flags;
	uint32_t misalignment; /* of the buffer, from a multiple of 8 */
	uint64_t sum;
};

struct lw_listings {
	uint64_t proof; /* random; a client that can read it has reached us through the provider */
	struct lw_listing at[LW_NAMES_MAX];
};

_Static_assert(sizeof(struct lw_hello) == 48 && sizeof(struct lw_listing) == 104,
	       "changing these changes the wire version");

#endif
