/* The arithmetic of atomics and of collectives. */
#ifndef OL_PROTO_RMA_REDUCE_H
#define OL_PROTO_RMA_REDUCE_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

#define OL_DATATYPES (FI_UINT128 + 1)

struct ol_datatype {
	/* Plain loads and stores, with no lock. */
	void (*apply)(unsigned operation, char *restrict target, const char *restrict operand,
		      const char *restrict compare, size_t count);
	unsigned size;
	unsigned operations; /* a bit for each */
};

extern const struct ol_datatype ol_datatypes[OL_DATATYPES];

/* 0 for an unknown datatype. */
static inline size_t ol_datatype_size(unsigned datatype)
{
	return datatype < OL_DATATYPES ? ol_datatypes[datatype].size : 0;
}

static inline bool ol_reduce_supported(unsigned datatype, unsigned operation)
{
	return datatype < OL_DATATYPES && operation <= FI_MSWAP &&
	       (ol_datatypes[datatype].operations >> operation & 1);
}

static inline bool ol_reduce_compares(unsigned operation)
{
	return operation >= FI_CSWAP;
}

/* Whether the CPU's own atomics can work on such elements there. */
static inline bool ol_reduce_is_lock_free(unsigned datatype, const void *target)
{
	const size_t size = ol_datatypes[datatype].size;

	return size <= sizeof(uint64_t) && !((uintptr_t)target & (size - 1));
}

/*
 * Applies a supported operation to `count` elements, none of which need be aligned, and puts their
 * old values in `old`, which may be NULL.
 *
 * Each element is atomic against every other call in the process. Against other processes it is
 * atomic if it is lock-free, or if the caller holds ol_memory_lock. Lock-free elements are atomic
 * against the CPU's own atomics too, except in a long run of private memory, which uses vector
 * instructions.
 */
void ol_reduce(unsigned datatype, unsigned operation, void *target, const void *operand,
	       const void *compare, void *old, size_t count);

/* The short path: one lock-free element. */
void ol_reduce_word(unsigned datatype, unsigned operation, void *target, const void *operand,
		    const void *compare, void *old);

#endif
