/* The arithmetic of atomics. */
#ifndef OL_PROTO_REDUCE_H
#define OL_PROTO_REDUCE_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

#define OL_DATATYPES (FI_UINT128 + 1)

struct ol_datatype {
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

/*
 * Applies a supported operation to `count` elements, none of which need be aligned, and puts their
 * old values in `old`, which may be NULL.
 *
 * Each element is atomic against every other call in the process. In a run of under 256 bytes,
 * aligned elements of up to 8 bytes are atomic against the CPU's own atomics too; longer runs use
 * vector instructions.
 */
void ol_reduce(unsigned datatype, unsigned operation, void *target, const void *operand,
	       const void *compare, void *old, size_t count);

#endif
