/* The collective calls. Where there is a block for each member, `count` is the elements in one. */
#include "api/collective.h"

#include <stdlib.h>

#include "api/info.h"
#include "proto/rma/reduce.h"

#define CALL_FLAGS (OL_LEVEL_FLAGS | FI_COMPLETION | FI_MORE | FI_SEND | FI_RECV | FI_COLLECTIVE)
#define MEMBERS_MAX (1U << 30) /* as many as an address vector holds */

struct call {
	enum fi_collective_op kind;
	const void *input;
	void *result;
	size_t count;
	fi_addr_t group;
	fi_addr_t root;
	enum fi_datatype datatype;
	enum fi_op operation;
	uint64_t flags;
	void *context;
};

static bool reduces(enum fi_collective_op kind)
{
	return kind == FI_REDUCE || kind == FI_ALLREDUCE || kind == FI_REDUCE_SCATTER;
}

static bool is_supported(enum fi_collective_op kind, enum fi_datatype datatype,
			 enum fi_op operation)
{
	if (reduces(kind))
		return (unsigned)operation <= FI_BXOR && ol_reduce_supported(datatype, operation);
	return kind == FI_BARRIER || ((unsigned)kind <= FI_GATHER && ol_datatype_size(datatype));
}

int ol_query_collective(struct fid_domain *domain, enum fi_collective_op kind,
			struct fi_collective_attr *attr, uint64_t flags)
{
	if (!attr || attr->mode)
		return ol_fail(FI_EINVAL, "fi_query_collective needs attributes whose mode is 0");
	const int error = ol_check_flags(flags, 0, "fi_query_collective");

	if (error || !is_supported(kind, attr->datatype, attr->op))
		return error ? error : -FI_EOPNOTSUPP;
	const size_t size = kind == FI_BARRIER ? 0 : ol_datatype_size(attr->datatype);

	attr->datatype_attr =
		(struct fi_atomic_attr){size ? OL_COLLECTIVE_LENGTH_MAX / size : 0, size};
	attr->max_members = MEMBERS_MAX;
	return 0;
}

static void report(const struct ol_coll_request *request, int error, struct ol_err_data *cause)
{
	const struct ol_tx *tx = request->owner;

	if (tx->cq && error)
		ol_cq_push(tx->cq, (struct ol_cqe){.entry = {.op_context = request->context,
							     .flags = FI_COLLECTIVE},
						   .err_data = cause,
						   .error = error});
	else if (error)
		free(cause);
	else if (tx->cq && (!tx->selective || (request->flags & FI_COMPLETION)))
		ol_cq_complete(tx->cq, request->context, FI_COLLECTIVE, 0, NULL, 0, 0);
	ol_counter_count(tx->sends, error);
}

/* The group's size if the address is no member's. */
static uint32_t member_at(const struct ol_group *group, fi_addr_t address)
{
	uint32_t member = 0;

	if (address < group->layout.size && group->addresses[address] == address)
		return (uint32_t)address;
	while (member < group->layout.size && group->addresses[member] != address)
		member++;
	return member;
}

static int check_buffers(const struct ol_plan *plan, const struct ol_layout *layout)
{
	const enum fi_collective_op kind = plan->kind;
	const bool is_root = plan->root == layout->self;
	const bool reads = kind != FI_BROADCAST && (is_root || kind != FI_SCATTER);
	const bool writes = is_root || (kind != FI_REDUCE && kind != FI_GATHER);

	if ((reads && !plan->input) || (writes && !plan->result))
		return ol_fail(FI_EINVAL, "a collective's buffer is NULL");
	if (kind == FI_ALLTOALL && plan->input == plan->result)
		return ol_fail(FI_EINVAL, "an all-to-all needs two buffers");
	return 0;
}

static int make_plan(const struct call *call, const struct ol_group *group, struct ol_plan *plan)
{
	const bool whole =
		call->kind == FI_BROADCAST || call->kind == FI_REDUCE || call->kind == FI_ALLREDUCE;
	size_t total;

	*plan = (struct ol_plan){.kind = FI_BARRIER};
	if (!is_supported(call->kind, call->datatype, call->operation))
		return ol_fail(FI_EOPNOTSUPP,
			       "that collective does not take that datatype or operation");
	const uint32_t root = ol_collective_has_root(call->kind) ? member_at(group, call->root) : 0;

	if (root == group->layout.size)
		return ol_fail(FI_EINVAL, "the root, address %lld, is not a member",
			       (long long)call->root);
	if (call->kind == FI_BARRIER || !call->count)
		return 0;
	const size_t unit = ol_datatype_size(call->datatype);

	if (__builtin_mul_overflow(call->count, unit * (whole ? 1 : group->layout.size), &total) ||
	    total > OL_COLLECTIVE_LENGTH_MAX)
		return ol_fail(FI_EMSGSIZE, "a collective's buffer has at most %zu bytes",
			       OL_COLLECTIVE_LENGTH_MAX);
	*plan = (struct ol_plan){.kind = call->kind,
				 .root = root,
				 .input = (ol_place)call->input,
				 .result = (ol_place)call->result,
				 .length = call->count * unit,
				 .unit = unit};
	return check_buffers(plan, &group->layout);
}

/* With the baton. */
static int start(struct ol_endpoint *endpoint, const struct call *call, uint64_t flags)
{
	struct ol_group *group = ol_group_at(endpoint, call->group);
	struct ol_coll_request request = {
		.datatype = (uint8_t)call->datatype,
		.operation = (uint8_t)call->operation,
		.flags = flags,
		.context = call->context,
		.owner = &endpoint->tx,
		.report = report,
	};

	if (!group)
		return ol_fail(FI_EINVAL, "coll_addr is not a group that this endpoint has joined");
	const int error = make_plan(call, group, &request.plan);

	/* In the others, every member's result depends on all members anyway. */
	request.confirms =
		ol_collective_has_root(request.plan.kind) && !(call->flags & FI_INJECT_COMPLETE);
	return error ? error : ol_coll_post(group, &request);
}

static ssize_t submit(struct fid_ep *fid, const struct call *call)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;
	int error = ol_check_flags(call->flags, CALL_FLAGS, "a collective");

	if (error)
		return error;
	if (!endpoint->collectives)
		return ol_fail(FI_EOPNOTSUPP,
			       "a collective needs a plain, enabled endpoint with FI_COLLECTIVE");
	ol_domain_enter(endpoint->domain);
	error = start(endpoint, call, call->flags | ol_ep(fid)->tx_flags);
	ol_domain_leave(endpoint->domain);
	return error;
}

static ssize_t barrier_with(struct fid_ep *fid, fi_addr_t group, uint64_t flags, void *context)
{
	return submit(fid, &(struct call){.kind = FI_BARRIER,
					  .group = group,
					  .flags = flags,
					  .context = context});
}

static ssize_t barrier(struct fid_ep *fid, fi_addr_t group, void *context)
{
	return barrier_with(fid, group, 0, context);
}

static ssize_t broadcast(struct fid_ep *fid, void *buffer, size_t count, void *descriptor,
			 fi_addr_t group, fi_addr_t root, enum fi_datatype datatype, uint64_t flags,
			 void *context)
{
	return submit(fid, &(struct call){FI_BROADCAST, NULL, buffer, count, group, root, datatype,
					  FI_NOOP, flags, context});
}

/* The other calls differ in whether they take a root and an operation. */
#define BUFFERS                                                                                    \
	struct fid_ep *fid, const void *input, size_t count, void *descriptor, void *result,       \
		void *result_descriptor
#define SUBMIT(kind, root, operation)                                                              \
	submit(fid, &(struct call){kind, input, result, count, group, root, datatype, operation,   \
				   flags, context})

static ssize_t alltoall(BUFFERS, fi_addr_t group, enum fi_datatype datatype, uint64_t flags,
			void *context)
{
	return SUBMIT(FI_ALLTOALL, 0, FI_NOOP);
}

static ssize_t allgather(BUFFERS, fi_addr_t group, enum fi_datatype datatype, uint64_t flags,
			 void *context)
{
	return SUBMIT(FI_ALLGATHER, 0, FI_NOOP);
}

static ssize_t allreduce(BUFFERS, fi_addr_t group, enum fi_datatype datatype, enum fi_op operation,
			 uint64_t flags, void *context)
{
	return SUBMIT(FI_ALLREDUCE, 0, operation);
}

static ssize_t reduce_scatter(BUFFERS, fi_addr_t group, enum fi_datatype datatype,
			      enum fi_op operation, uint64_t flags, void *context)
{
	return SUBMIT(FI_REDUCE_SCATTER, 0, operation);
}

static ssize_t reduce(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      enum fi_op operation, uint64_t flags, void *context)
{
	return SUBMIT(FI_REDUCE, root, operation);
}

static ssize_t scatter(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		       uint64_t flags, void *context)
{
	return SUBMIT(FI_SCATTER, root, FI_NOOP);
}

static ssize_t gather(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      uint64_t flags, void *context)
{
	return SUBMIT(FI_GATHER, root, FI_NOOP);
}

static ssize_t post_message(struct fid_ep *fid, const struct fi_msg_collective *message,
			    struct fi_ioc *results, void **result_descriptors, size_t result_count,
			    uint64_t flags)
{
	if (!message || message->iov_count > (message->msg_iov != NULL) ||
	    result_count > (results != NULL))
		return ol_fail(FI_EINVAL,
			       "a collective takes at most one input and one result buffer");
	const struct fi_ioc input = message->iov_count ? *message->msg_iov : (struct fi_ioc){0};
	const struct fi_ioc result = result_count ? *results : (struct fi_ioc){0};
	/* The shorter buffer has one block. */
	const size_t count = input.count && result.count ? ol_min(input.count, result.count)
							 : input.count + result.count;

	return submit(fid, &(struct call){message->coll, input.addr,
					  message->coll == FI_BROADCAST && input.addr ? input.addr
										      : result.addr,
					  count, message->coll_addr, message->root_addr,
					  message->datatype, message->op, flags, message->context});
}

struct fi_ops_collective ol_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.msg = post_message,
	.barrier2 = barrier_with,
};
