/* A path: a link on one of this endpoint's rails, and one of the peer's rails. */
#ifndef OL_PROTO_CORE_PATH_H
#define OL_PROTO_CORE_PATH_H

#include "proto/core/ep.h"

struct ol_path {
	uint8_t kind; /* enum ol_link_kind */
	uint8_t local;
	uint8_t remote;
};

/* A set of pairs of rails, within one family or for one link. */
typedef uint16_t ol_pairs;

_Static_assert(OL_RAILS_MAX *OL_RAILS_MAX == 16, "each pair has a bit");

#define OL_FIRST_PAIR ((ol_pairs)1) /* the rails in the two names */

static inline ol_pairs ol_pair_of(struct ol_path path)
{
	return (ol_pairs)(1U << (path.local * OL_RAILS_MAX + path.remote));
}

static inline ol_pairs ol_pairs_from(unsigned local)
{
	return (ol_pairs)(0x000fU << local * OL_RAILS_MAX);
}

static inline ol_pairs ol_pairs_to(unsigned remote)
{
	return (ol_pairs)(0x1111U << remote);
}

/* The path for the lowest pair of a set that is not empty. */
static inline struct ol_path ol_path_among(enum ol_link_kind kind, ol_pairs pairs)
{
	const unsigned bit = (unsigned)__builtin_ctz(pairs);

	return (struct ol_path){(uint8_t)kind, bit / OL_RAILS_MAX, bit % OL_RAILS_MAX};
}

static inline bool ol_path_same(struct ol_path one, struct ol_path other)
{
	return one.kind == other.kind && one.local == other.local && one.remote == other.remote;
}

/* NULL if the rail has no such link. */
static inline struct ol_link *ol_path_link(const struct ol_proto_ep *ep, struct ol_path path)
{
	return ep->links.of[path.kind][path.local];
}

/* The link that carries the path's handshakes. */
static inline enum ol_link_kind ol_path_cm_kind(struct ol_path path)
{
	return ol_link_attr_of(path.kind)->cm_kind;
}

/* Not for a local link. */
static inline enum ol_rail_family ol_path_family(struct ol_path path)
{
	return ol_link_attr_of(path.kind)->by_ip ? OL_RAIL_IP : OL_RAIL_FABRIC;
}

#endif
