/*
 * Chooses between frames (a stream) and CMA (a read) for the rendezvous from one peer. Between
 * cores that share a cache a stream is faster, and between distant ones slower. The kernel may move
 * either process, and a guest is not told where it runs, so both ways are timed.
 */
#ifndef OL_PROTO_RNDV_CMA_SELECT_H
#define OL_PROTO_RNDV_CMA_SELECT_H

#include "base/compiler.h"

#define OL_CMA_SELECT_TRIALS 4 /* in a row, of the way that seems slower */

/* From this length a split copy gains more than its system calls cost. */
#define OL_SPLIT_MIN (48 * OL_KIB)

struct ol_cma_select {
	struct ol_cma_select_class {
		uint16_t cost[2]; /* nanoseconds per KiB, read and streamed; 0: not known */
		uint16_t transfers;
	} classes[5];
};

static inline struct ol_cma_select_class *ol_cma_select_class(struct ol_cma_select *select,
							      uint64_t length)
{
	return &select->classes[(length >= OL_SPLIT_MIN) + (length >= 256 * OL_KIB) +
				(length >= OL_MIB) + (length >= 4 * OL_MIB)];
}

static inline bool ol_cma_select_prefers_stream(struct ol_cma_select *select, uint64_t length)
{
	struct ol_cma_select_class *class = ol_cma_select_class(select, length);
	const bool shared = length >= OL_SPLIT_MIN;
	/*
	 * A split copy is never much slower than a stream, so a stream is tried against it late and
	 * seldom.
	 */
	const unsigned first_trial = shared ? 8 : 1;
	const bool stream =
		class->cost[0] && class->cost[1] ? class->cost[1] <= class->cost[0] : !shared;
	/* A read costs the same wherever the peer runs, so it too is tried again less often. */
	const unsigned period = stream ? 1024 : shared ? 512 : 128;

	return class->transfers % period / OL_CMA_SELECT_TRIALS == first_trial ? !stream : stream;
}

/* Call it for each transfer that goes the way that was preferred. */
static inline void ol_cma_select_count(struct ol_cma_select *select, uint64_t length)
{
	ol_cma_select_class(select, length)->transfers++;
}

static inline void ol_cma_select_record(struct ol_cma_select *select, bool streamed,
					uint64_t length, uint64_t duration)
{
	uint16_t *cost = &ol_cma_select_class(select, length)->cost[streamed];
	const uint64_t sample = ol_min(duration * OL_KIB / length + 1, UINT16_MAX);

	/*
	 * A slower sample moves the estimate only a little, since it may come from a page fault or
	 * preemption.
	 */
	if (!*cost || sample <= *cost / 2)
		*cost = (uint16_t)sample;
	else if (sample <= *cost)
		*cost = (uint16_t)((*cost + sample) / 2);
	else
		*cost += (uint16_t)((ol_min(sample, 2 * (uint64_t)*cost) - *cost + 7) / 8);
}

#endif
