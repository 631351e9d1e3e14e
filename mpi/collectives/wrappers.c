/* MPI's collective functions. */
#include "mpi/collectives/call.h"

#include <limits.h>

static void require_int_counts(const struct call *call)
{
	if (call->sent.count > INT_MAX || call->received.count > INT_MAX)
		give_up("this MPI takes no count above %d; split the collective", INT_MAX);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types and lists */
#define UNWRAP(...) __VA_ARGS__

#define VARIANT(name, stand_in, parameters, arguments, request, description)                       \
	WRAPPER(name, parameters)                                                                  \
	{                                                                                          \
		static void *_Atomic own;                                                          \
		const int result = call_run(&(struct call){UNWRAP description}, request);          \
                                                                                                   \
		return result == CALL_PASSED_ON ? CALL_OWN_OR(name, stand_in, arguments) : result; \
	}

/* One rank may call a function while another calls its twin for large counts. */
#define TWINS(name, narrow, wide, arguments, request, description)                                 \
	VARIANT(name, NULL, narrow, arguments, request, description)                               \
	static int narrowed_##name wide                                                            \
	{                                                                                          \
		static void *_Atomic own;                                                          \
                                                                                                   \
		require_int_counts(&(struct call){UNWRAP description});                            \
		return CALL_OWN(name, arguments);                                                  \
	}                                                                                          \
	VARIANT(name##_c, narrowed_##name, wide, arguments, request, description)

#define NONBLOCKING(parameters) (UNWRAP parameters, void *request)

#define COLLECTIVE(blocking, nonblocking, parameters, arguments, description)                      \
	TWINS(blocking, parameters(int), parameters(int64_t), arguments, NULL, description)        \
	TWINS(nonblocking, NONBLOCKING(parameters(int)), NONBLOCKING(parameters(int64_t)),         \
	      (UNWRAP arguments, request), request, description)

#define BROADCAST(number) (void *buffer, number count, handle type, int root, handle communicator)
#define TO_ALL(number)                                                                             \
	(const void *sent, void *received, number count, handle type, handle op,                   \
	 handle communicator)
#define TO_ROOT(number)                                                                            \
	(const void *sent, void *received, number count, handle type, handle op, int root,         \
	 handle communicator)
#define BLOCKS(number)                                                                             \
	(const void *sent, number sent_count, handle sent_type, void *received,                    \
	 number received_count, handle received_type, handle communicator)
#define ROOTED_BLOCKS(number)                                                                      \
	(const void *sent, number sent_count, handle sent_type, void *received,                    \
	 number received_count, handle received_type, int root, handle communicator)

#define BLOCK_ARGUMENTS sent, sent_count, sent_type, received, received_count, received_type
#define OF_BLOCKS                                                                                  \
	communicator, {sent, sent_count, sent_type},                                               \
	{                                                                                          \
		received, received_count, received_type                                            \
	}
#define OF_REDUCTION communicator, {sent, count, type}, {received, count, type}, op
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
VARIANT(Barrier, NULL, (handle communicator), (communicator), NULL,
	(.kind = FI_BARRIER, .communicator = communicator))
VARIANT(Ibarrier, NULL, (handle communicator, void *request), (communicator, request), request,
	(.kind = FI_BARRIER, .communicator = communicator))
/* NOLINTBEGIN(bugprone-narrowing-conversions): require_int_counts has checked them */
COLLECTIVE(Bcast, Ibcast, BROADCAST, (buffer, count, type, root, communicator),
	   (FI_BROADCAST, communicator, {buffer, count, type}, {buffer, count, type}, 0, root))
COLLECTIVE(Reduce, Ireduce, TO_ROOT, (sent, received, count, type, op, root, communicator),
	   (FI_REDUCE, OF_REDUCTION, root))
COLLECTIVE(Allreduce, Iallreduce, TO_ALL, (sent, received, count, type, op, communicator),
	   (FI_ALLREDUCE, OF_REDUCTION, 0))
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, TO_ALL,
	   (sent, received, count, type, op, communicator), (FI_REDUCE_SCATTER, OF_REDUCTION, 0))
COLLECTIVE(Gather, Igather, ROOTED_BLOCKS, (BLOCK_ARGUMENTS, root, communicator),
	   (FI_GATHER, OF_BLOCKS, 0, root))
COLLECTIVE(Scatter, Iscatter, ROOTED_BLOCKS, (BLOCK_ARGUMENTS, root, communicator),
	   (FI_SCATTER, OF_BLOCKS, 0, root))
COLLECTIVE(Allgather, Iallgather, BLOCKS, (BLOCK_ARGUMENTS, communicator),
	   (FI_ALLGATHER, OF_BLOCKS, 0, 0))
COLLECTIVE(Alltoall, Ialltoall, BLOCKS, (BLOCK_ARGUMENTS, communicator),
	   (FI_ALLTOALL, OF_BLOCKS, 0, 0))
/* NOLINTEND(bugprone-narrowing-conversions) */
/* clang-format on */

/* These are always the MPI's, and are wrapped only to be counted. */
#define COUNTED(name, count)                                                                       \
	WRAPPER(name, (LIST_##count(word, )))                                                      \
	{                                                                                          \
		static void *_Atomic own;                                                          \
                                                                                                   \
		library_count(&library.passed_on);                                                 \
		return CALL_OWN(name, (LIST_##count(, )));                                         \
	}

COUNTED(Allgatherv, 8)
COUNTED(Alltoallv, 9)
COUNTED(Alltoallw, 9)
COUNTED(Exscan, 6)
COUNTED(Gatherv, 9)
COUNTED(Reduce_scatter, 6)
COUNTED(Scan, 6)
COUNTED(Scatterv, 9)
COUNTED(Iallgatherv, 9)
COUNTED(Ialltoallv, 10)
COUNTED(Ialltoallw, 10)
COUNTED(Iexscan, 7)
COUNTED(Igatherv, 10)
COUNTED(Ireduce_scatter, 7)
COUNTED(Iscan, 7)
COUNTED(Iscatterv, 10)
