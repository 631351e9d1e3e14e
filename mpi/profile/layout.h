/* What libonload-pmpi publishes, in the way of prov/stats/publish.h. */
#ifndef ONLOAD_PROFILE_LAYOUT_H
#define ONLOAD_PROFILE_LAYOUT_H

#include "stats/layout.h"

#define PROFILE_MAGIC UINT64_C(0x69706d70646c6e6f)

/*
 * X(name, group, number of arguments, bytes). The last is an expression of pmpi.c over the
 * arguments a0, a1 and so on. The order is part of the format: add at the end.
 */
#define PROFILE_FUNCTIONS(X)                                                                       \
	X(Init, OTHER, 2, 0)                                                                       \
	X(Init_thread, OTHER, 4, 0)                                                                \
	X(Finalize, OTHER, 0, 0)                                                                   \
	X(Send, POINT_TO_POINT, 6, sent(a1, a2, a3))                                               \
	X(Bsend, POINT_TO_POINT, 6, sent(a1, a2, a3))                                              \
	X(Rsend, POINT_TO_POINT, 6, sent(a1, a2, a3))                                              \
	X(Ssend, POINT_TO_POINT, 6, sent(a1, a2, a3))                                              \
	X(Isend, POINT_TO_POINT, 7, sent(a1, a2, a3))                                              \
	X(Ibsend, POINT_TO_POINT, 7, sent(a1, a2, a3))                                             \
	X(Irsend, POINT_TO_POINT, 7, sent(a1, a2, a3))                                             \
	X(Issend, POINT_TO_POINT, 7, sent(a1, a2, a3))                                             \
	X(Sendrecv, POINT_TO_POINT, 12, sent(a1, a2, a3))                                          \
	X(Sendrecv_replace, POINT_TO_POINT, 9, sent(a1, a2, a3))                                   \
	X(Recv, POINT_TO_POINT, 7, 0)                                                              \
	X(Irecv, POINT_TO_POINT, 7, 0)                                                             \
	X(Mrecv, POINT_TO_POINT, 5, 0)                                                             \
	X(Imrecv, POINT_TO_POINT, 5, 0)                                                            \
	X(Probe, POINT_TO_POINT, 4, 0)                                                             \
	X(Iprobe, POINT_TO_POINT, 5, 0)                                                            \
	X(Mprobe, POINT_TO_POINT, 5, 0)                                                            \
	X(Improbe, POINT_TO_POINT, 6, 0)                                                           \
	X(Start, OTHER, 1, 0)                                                                      \
	X(Startall, OTHER, 2, 0)                                                                   \
	X(Wait, OTHER, 2, 0)                                                                       \
	X(Waitall, OTHER, 3, 0)                                                                    \
	X(Waitany, OTHER, 4, 0)                                                                    \
	X(Waitsome, OTHER, 5, 0)                                                                   \
	X(Test, OTHER, 3, 0)                                                                       \
	X(Testall, OTHER, 4, 0)                                                                    \
	X(Testany, OTHER, 5, 0)                                                                    \
	X(Testsome, OTHER, 5, 0)                                                                   \
	X(Barrier, COLLECTIVE, 1, 0)                                                               \
	X(Ibarrier, COLLECTIVE, 2, 0)                                                              \
	X(Bcast, COLLECTIVE, 5, rooted(a0, a1, a2, a3))                                            \
	X(Ibcast, COLLECTIVE, 6, rooted(a0, a1, a2, a3))                                           \
	X(Reduce, COLLECTIVE, 7, sent(a2, a3, a5))                                                 \
	X(Ireduce, COLLECTIVE, 8, sent(a2, a3, a5))                                                \
	X(Allreduce, COLLECTIVE, 6, sized(a2, a3))                                                 \
	X(Iallreduce, COLLECTIVE, 7, sized(a2, a3))                                                \
	X(Scan, COLLECTIVE, 6, sized(a2, a3))                                                      \
	X(Iscan, COLLECTIVE, 7, sized(a2, a3))                                                     \
	X(Exscan, COLLECTIVE, 6, sized(a2, a3))                                                    \
	X(Iexscan, COLLECTIVE, 7, sized(a2, a3))                                                   \
	X(Gather, COLLECTIVE, 8, rooted(a0, a1, a2, a6))                                           \
	X(Igather, COLLECTIVE, 9, rooted(a0, a1, a2, a6))                                          \
	X(Gatherv, COLLECTIVE, 9, rooted(a0, a1, a2, a7))                                          \
	X(Igatherv, COLLECTIVE, 10, rooted(a0, a1, a2, a7))                                        \
	X(Scatter, COLLECTIVE, 8, rooted(a3, a4, a5, a6))                                          \
	X(Iscatter, COLLECTIVE, 9, rooted(a3, a4, a5, a6))                                         \
	X(Scatterv, COLLECTIVE, 9, rooted(a4, a5, a6, a7))                                         \
	X(Iscatterv, COLLECTIVE, 10, rooted(a4, a5, a6, a7))                                       \
	X(Allgather, COLLECTIVE, 7, sized(a4, a5) * partners(a6))                                  \
	X(Iallgather, COLLECTIVE, 8, sized(a4, a5) * partners(a6))                                 \
	X(Allgatherv, COLLECTIVE, 8, summed(a4, a6, partners(a7)))                                 \
	X(Iallgatherv, COLLECTIVE, 9, summed(a4, a6, partners(a7)))                                \
	X(Alltoall, COLLECTIVE, 7, sized(a4, a5) * partners(a6))                                   \
	X(Ialltoall, COLLECTIVE, 8, sized(a4, a5) * partners(a6))                                  \
	X(Alltoallv, COLLECTIVE, 9, summed(a5, a7, partners(a8)))                                  \
	X(Ialltoallv, COLLECTIVE, 10, summed(a5, a7, partners(a8)))                                \
	X(Alltoallw, COLLECTIVE, 9, 0)                                                             \
	X(Ialltoallw, COLLECTIVE, 10, 0)                                                           \
	X(Reduce_scatter, COLLECTIVE, 6, summed(a2, a3, members(a5)))                              \
	X(Ireduce_scatter, COLLECTIVE, 7, summed(a2, a3, members(a5)))                             \
	X(Reduce_scatter_block, COLLECTIVE, 6, sized(a2, a3) * members(a5))                        \
	X(Ireduce_scatter_block, COLLECTIVE, 7, sized(a2, a3) * members(a5))                       \
	X(Put, ONE_SIDED, 8, sent(a1, a2, a3))                                                     \
	X(Rput, ONE_SIDED, 9, sent(a1, a2, a3))                                                    \
	X(Get, ONE_SIDED, 8, sent(a1, a2, a3))                                                     \
	X(Rget, ONE_SIDED, 9, sent(a1, a2, a3))                                                    \
	X(Accumulate, ONE_SIDED, 9, sent(a1, a2, a3))                                              \
	X(Raccumulate, ONE_SIDED, 10, sent(a1, a2, a3))                                            \
	X(Get_accumulate, ONE_SIDED, 12, sent(a4, a5, a6))                                         \
	X(Rget_accumulate, ONE_SIDED, 13, sent(a4, a5, a6))                                        \
	X(Fetch_and_op, ONE_SIDED, 7, sent(1, a2, a3))                                             \
	X(Compare_and_swap, ONE_SIDED, 7, sent(1, a3, a4))                                         \
	X(Win_fence, ONE_SIDED, 2, 0)                                                              \
	X(Win_lock, ONE_SIDED, 4, 0)                                                               \
	X(Win_unlock, ONE_SIDED, 2, 0)                                                             \
	X(Win_lock_all, ONE_SIDED, 2, 0)                                                           \
	X(Win_unlock_all, ONE_SIDED, 1, 0)                                                         \
	X(Win_flush, ONE_SIDED, 2, 0)                                                              \
	X(Win_flush_all, ONE_SIDED, 1, 0)                                                          \
	X(Win_flush_local, ONE_SIDED, 2, 0)                                                        \
	X(Win_flush_local_all, ONE_SIDED, 1, 0)                                                    \
	X(Win_post, ONE_SIDED, 3, 0)                                                               \
	X(Win_start, ONE_SIDED, 3, 0)                                                              \
	X(Win_complete, ONE_SIDED, 1, 0)                                                           \
	X(Win_wait, ONE_SIDED, 1, 0)

enum profile_group {
	PROFILE_POINT_TO_POINT,
	PROFILE_COLLECTIVE,
	PROFILE_ONE_SIDED,
	PROFILE_OTHER,
	PROFILE_GROUPS,
};

#define PROFILE_INDEX(name, group, arguments, bytes) PROFILE_##name,
enum profile_function {
	PROFILE_FUNCTIONS(PROFILE_INDEX) PROFILE_FUNCTION_COUNT
};

#define PROFILE_FUNCTIONS_MAX 256
_Static_assert(PROFILE_FUNCTION_COUNT <= PROFILE_FUNCTIONS_MAX, "the file has a fixed size");

struct profile_counts {
	uint64_t calls;
	uint64_t bytes;
	uint64_t nanoseconds;
};

enum profile_await {
	PROFILE_AWAITS_OTHER,
	PROFILE_AWAITS_SEND,
	PROFILE_AWAITS_RECEIVE,
	PROFILE_AWAITS_PROBE,
};

/* The one message for which a call blocks. */
struct profile_envelope {
	uint32_t awaits;   /* enum profile_await; the rest is valid unless this is OTHER */
	uint32_t in_world; /* the communicator is MPI_COMM_WORLD */
	int32_t peer;	   /* in the communicator; negative: any */
	int32_t tag;	   /* negative: any */
};

struct profile_area {
	struct ol_stats_preamble preamble;
	/* The call entered last, if none has returned since; otherwise `entered_at` is 0. */
	uint64_t entered_at;
	uint64_t entered;
	struct profile_envelope envelope;
	struct profile_counts functions[PROFILE_FUNCTIONS_MAX];
};

#endif
