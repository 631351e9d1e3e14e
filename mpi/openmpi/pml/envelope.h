/*
 * How a message's envelope lies in a libfabric tag and its remote CQ data.
 *
 *   tag    context id (16 bits), stream (16), the MPI tag (32)
 *   data   a stream's length (40 bits), the sender's rank (24)
 *
 * A message with a stream number has no payload. That follows in pieces; see stream.h.
 */
#ifndef ONLOAD_PML_ENVELOPE_H
#define ONLOAD_PML_ENVELOPE_H

#include <mpi.h>
#include <stdint.h>

#define PML_CONTEXT_SHIFT 48
#define PML_STREAM_SHIFT 32
#define PML_RANK_BITS 24
#define PML_STREAM_MAX UINT16_MAX
#define PML_STREAM_BYTES_MAX (UINT64_MAX >> PML_RANK_BITS)
#define PML_PIECES_CONTEXT UINT16_MAX /* no communicator has it; stream 0 is context.c's */

static inline uint64_t pml_tag(uint32_t context, unsigned stream, int tag)
{
	return (uint64_t)context << PML_CONTEXT_SHIFT | (uint64_t)stream << PML_STREAM_SHIFT |
	       (uint32_t)tag;
}

/* MPI_ANY_TAG does not match the negative tags, which are those of collectives. */
static inline uint64_t pml_ignored_bits(int tag)
{
	return pml_tag(0, PML_STREAM_MAX, tag == MPI_ANY_TAG ? INT32_MAX : 0);
}

static inline unsigned pml_stream_of(uint64_t tag)
{
	return (uint16_t)(tag >> PML_STREAM_SHIFT);
}

static inline int pml_rank_of(uint64_t data)
{
	return (int)(data & ((1U << PML_RANK_BITS) - 1));
}

static inline uint64_t pml_stream_bytes_of(uint64_t data)
{
	return data >> PML_RANK_BITS;
}

#endif
