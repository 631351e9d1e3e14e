/* The arithmetic of atomics. */
#ifndef OL_PROTO_REDUCE_H
#define OL_PROTO_REDUCE_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

#define OL_DATATYPE_SIZE_MAX 32

/* 0 for an unknown datatype. */
size_t ol_datatype_size(unsigned datatype);

bool ol_reduce_supported(unsigned datatype, unsigned operation);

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
