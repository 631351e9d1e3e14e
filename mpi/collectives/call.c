#include "mpi/collectives/call.h"

#include <limits.h>
#include <stdlib.h>

#include "mpi/collectives/communicator.h"
#include "mpi/collectives/datatype.h"
#include "mpi/collectives/operation.h"

/* One of a call's two buffers. */
struct side {
	struct data data;
	struct shape shape;
	int blocks; /* 0: this rank does not use it */
	size_t block_bytes;
};

static bool reduces(enum fi_collective_op kind)
{
	return kind == FI_REDUCE || kind == FI_ALLREDUCE || kind == FI_REDUCE_SCATTER;
}

static int blocks_sent(enum fi_collective_op kind, bool is_root, int ranks)
{
	if (kind == FI_BROADCAST || kind == FI_SCATTER)
		return !is_root ? 0 : kind == FI_SCATTER ? ranks : 1;
	return kind == FI_ALLTOALL || kind == FI_REDUCE_SCATTER ? ranks : 1;
}

static int blocks_received(enum fi_collective_op kind, bool is_root, int ranks)
{
	if (kind == FI_REDUCE || kind == FI_GATHER)
		return !is_root ? 0 : kind == FI_GATHER ? ranks : 1;
	if (kind == FI_BROADCAST)
		return !is_root;
	return kind == FI_ALLTOALL || kind == FI_ALLGATHER ? ranks : 1;
}

/* False if the arguments are wrong, which is for the MPI to report. */
static bool measure(struct side *side)
{
	side->data.type &= mpi.handle_mask;
	return !side->blocks ||
	       (side->data.buffer != mpi.in_place && side->data.count >= 0 &&
		shape_of(side->data.type, &side->shape) &&
		(side->data.buffer || !side->shape.is_plain || !side->data.count) &&
		!__builtin_mul_overflow(side->data.count, side->shape.size, &side->block_bytes));
}

/* With MPI_IN_PLACE, the input is in the receive buffer. */
static void take_input_from_result(const struct call *call, int rank, struct side *sent,
				   const struct side *received)
{
	const bool is_own_block = call->kind == FI_GATHER || call->kind == FI_ALLGATHER;
	const int blocks = sent->blocks;

	*sent = *received;
	sent->blocks = blocks;
	if (is_own_block)
		sent->data.buffer =
			(void *)((uintptr_t)received->data.buffer +
				 (uintptr_t)(rank * received->data.count * received->shape.extent));
	if (call->kind == FI_ALLTOALL)
		sent->shape.is_plain = false;
}

static bool describe_sides(const struct call *call, const struct members *members,
			   struct side *sent, struct side *received)
{
	const bool is_root = call->root == members->rank;

	*sent = (struct side){call->sent,
			      .blocks = blocks_sent(call->kind, is_root, members->count)};
	*received = (struct side){call->received,
				  .blocks = blocks_received(call->kind, is_root, members->count)};
	if (call->kind == FI_SCATTER && is_root && call->received.buffer == mpi.in_place)
		received->blocks = 0;
	if (call->root < 0 || call->root >= members->count || !measure(received))
		return false;
	if (call->sent.buffer != mpi.in_place || !received->blocks || call->kind == FI_SCATTER)
		return measure(sent);
	take_input_from_result(call, members->rank, sent, received);
	return true;
}

static void *allocate_copy(size_t bytes)
{
	void *copy = malloc(bytes);

	if (!copy)
		give_up("there is no memory for %zu bytes of a collective", bytes);
	return copy;
}

static void give_buffers(struct operation *operation, const struct side *sent,
			 const struct side *received)
{
	operation->input = sent->blocks ? sent->data.buffer : NULL;
	operation->result = received->blocks ? (void *)received->data.buffer : NULL;
	if (sent->blocks && !sent->shape.is_plain) {
		const size_t bytes = sent->block_bytes * (size_t)sent->blocks;

		operation->input = operation->packed_input = allocate_copy(bytes);
		if (mpi.Pack(sent->data.buffer, (int)sent->data.count * sent->blocks,
			     sent->data.type, operation->packed_input, (int)bytes, &(int){0},
			     mpi.self))
			give_up("--collectives cannot pack a datatype");
	}
	if (received->blocks && !received->shape.is_plain) {
		operation->unpack.buffer = operation->result;
		operation->unpack.count = (int)received->data.count * received->blocks;
		operation->unpack.bytes = (int)received->block_bytes * received->blocks;
		operation->unpack.type = received->data.type;
		operation->result = operation->packed_result =
			allocate_copy((size_t)operation->unpack.bytes);
	} else if (!received->blocks && operation->kind == FI_SCATTER) {
		operation->result = operation->packed_result = allocate_copy(sent->block_bytes);
	}
}

/* False if the MPI is to run it. Data that MPI_Pack could not hold is the MPI's, whatever its type.
 */
static bool describe(const struct call *call, const struct members *members,
		     struct operation *operation)
{
	struct side sent;
	struct side received;

	if (!describe_sides(call, members, &sent, &received))
		return false;
	const size_t block = sent.blocks ? sent.block_bytes : received.block_bytes;

	if (reduces(call->kind)) {
		if (!find_reduction(sent.data.type, call->op & mpi.handle_mask,
				    &operation->datatype, &operation->reduction))
			return false;
		operation->count = (size_t)sent.data.count;
	} else if (block <=
		   (size_t)INT_MAX / (call->kind == FI_BROADCAST ? 1 : (size_t)members->count)) {
		operation->count = block;
	}
	if (!operation->count)
		return false;
	if (received.blocks && received.block_bytes != block)
		give_up("a collective sends blocks of %zu bytes and receives blocks of %zu; make "
			"them equal, as MPI requires",
			block, received.block_bytes);
	operation->root = (fi_addr_t)members->addresses[call->root];
	give_buffers(operation, &sent, &received);
	return true;
}

int call_run(struct call *call, void *request)
{
	struct communicator *communicator = communicator_of(call->communicator);
	struct operation operation = {
		.kind = call->kind, .datatype = FI_UINT8, .reduction = FI_NOOP};

	if (!communicator || communicator->members->count == 1 ||
	    (call->kind != FI_BARRIER && !describe(call, communicator->members, &operation))) {
		library_count(&library.passed_on);
		return CALL_PASSED_ON;
	}
	operation.group = communicator_group(communicator);
	if (request) {
		operation_start(&operation, request);
		return 0;
	}
	const int error = operation_run(&operation);

	if (error)
		mpi.Comm_call_errhandler(call->communicator, error);
	return error;
}
