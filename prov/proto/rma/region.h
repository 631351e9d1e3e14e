/* The regions that peers may read and write. A key is looked up anew for every operation. */
#ifndef OL_PROTO_RMA_REGION_H
#define OL_PROTO_RMA_REGION_H

#include "base/hash.h"
#include "proto/core/finish.h"
#include "proto/obj/descriptor.h"

struct ol_region {
	uint64_t key;
	char *memory;
	size_t length;
	uint64_t access;
	bool counted;	/* it may get a counter, so its key does not carry the adapter's */
	bool asked_for; /* a peer has asked for its rkey */
	bool tried;	/* to register it for that */
	struct ol_counter *counter; /* of remote writes; may be NULL */
	struct ol_reg *reg;	    /* if the adapter serves it too */
	struct ol_descriptor descriptor;
	UT_hash_handle hh;
};

/* The local memory that a peer's ranges name. */
struct ol_target {
	struct ol_vector memory;
	unsigned region_count;
	struct ol_region *regions[OL_VECTOR_MAX];
};

/* Both without the baton. `key` is taken as asked for, unless the domain has provider keys. */
int ol_region_open(struct ol_proto_domain *domain, struct ol_region *region);
void ol_region_close(struct ol_proto_domain *domain, struct ol_region *region);

/* Without the baton: has the counter count remote writes. */
int ol_region_bind(struct ol_proto_domain *domain, struct ol_region *region,
		   struct ol_counter *counter);

struct ol_region *ol_region_find(struct ol_proto_domain *domain, uint64_t key);

/* For a work item whose operation holds the region: gives it `reg`, if the adapter can serve it. */
void ol_region_expose_late(struct ol_proto_domain *domain, struct ol_region *region);

static inline uint64_t ol_region_offset(const struct ol_proto_domain *domain,
					const struct ol_region *region, uint64_t address)
{
	return address - (domain->virtual_addresses ? (uintptr_t)region->memory : 0);
}

static inline bool ol_region_covers(const struct ol_region *region, uint64_t offset,
				    uint64_t length)
{
	return offset <= region->length && length <= region->length - offset;
}

/* False if a key, range or permission is wrong. */
bool ol_regions_resolve(struct ol_proto_domain *domain, const struct ol_range *ranges,
			unsigned count, uint64_t access, struct ol_target *target);

/* The short path: the memory of one range of the region that was used last; otherwise NULL. */
OL_INLINE char *ol_region_resolve_short(const struct ol_proto_domain *domain, struct ol_range range,
					uint64_t access)
{
	const struct ol_region *region = domain->last_region;

	if (ol_unlikely(!region || region->key != range.key || (region->access & access) != access))
		return NULL;
	const uint64_t offset = ol_region_offset(domain, region, range.address);

	return ol_likely(ol_region_covers(region, offset, range.length))
		       ? (char *)((uintptr_t)region->memory + offset)
		       : NULL;
}

/* Gives an operation the target's memory, and has it ended if one of the regions closes. */
void ol_regions_hold(struct ol_op *op, const struct ol_target *target);

/*
 * A provider key that the adapter can serve has the adapter's key above, then 16 random bits, then
 * a check of both. So a mistyped key goes to the target and fails there alone, without breaking the
 * queue pair.
 */
static inline uint64_t ol_native_key(uint32_t remote_key, uint16_t salt)
{
	const uint64_t front = (uint64_t)remote_key << 16 | salt;

	return front << 16 | front * 0x9e3779b97f4a7c15 >> 48;
}

static inline bool ol_key_is_native(uint64_t key)
{
	return key >> 32 && key == ol_native_key((uint32_t)(key >> 32), (uint16_t)(key >> 16));
}

#endif
