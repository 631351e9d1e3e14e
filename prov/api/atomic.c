/* The atomic calls, and the queries of what they support. */
#include "api/transfer.h"
#include "proto/rma/reduce.h"
#include "proto/rma/short.h"

static bool is_supported(unsigned datatype, unsigned operation, bool fetches, bool compares)
{
	return ol_reduce_supported(datatype, operation) &&
	       ol_reduce_compares(operation) == compares &&
	       (fetches || operation != FI_ATOMIC_READ);
}

static int describe_buffers(struct ol_request *request, const struct fi_msg_atomic *message,
			    const struct fi_msg_fetch *result, const struct fi_msg_compare *compare)
{
	const size_t size = ol_datatype_size(message->datatype);
	const bool has_operand = message->op != FI_ATOMIC_READ;
	int error = has_operand ? ol_describe_vector(&request->local, message->msg_iov,
						     message->iov_count, size)
				: 0;

	ol_vector_clear(&request->result);
	ol_vector_clear(&request->compare);
	if (!error && result)
		error = ol_describe_vector(&request->result, result->msg_iov, result->iov_count,
					   size);
	if (!error && compare)
		error = ol_describe_vector(&request->compare, compare->msg_iov, compare->iov_count,
					   size);
	if (error)
		return error;
	if ((result && has_operand && request->result.length != request->local.length) ||
	    (compare && request->compare.length != request->local.length))
		return ol_fail(FI_EINVAL, "an atomic's buffers differ in their number of elements");
	return 0;
}

/*
 * Makes a request. If `message` has no remote ranges, `sole` is the only one, and is as long as the
 * buffers.
 */
static int describe(struct ol_request *request, const struct fi_msg_atomic *message,
		    const struct fi_msg_fetch *result, const struct fi_msg_compare *compare,
		    uint64_t flags, const struct ol_range *sole)
{
	if (!is_supported(message->datatype, message->op, result, compare))
		return ol_fail(FI_EOPNOTSUPP,
			       "this atomic call does not take operation %d on datatype %d",
			       message->op, message->datatype);
	ol_request_init(request, FI_ATOMIC | (result ? FI_READ : FI_WRITE), flags, message->addr,
			message->context, message->data);
	request->datatype = (uint8_t)message->datatype;
	request->operation = (uint8_t)message->op;

	const int error = describe_buffers(request, message, result, compare);
	const size_t length = ol_max(request->local.length, request->result.length);
	if (error)
		return error;
	if (length > OL_ATOMIC_LENGTH_MAX)
		return ol_fail(FI_EMSGSIZE, "an atomic has at most %zu bytes",
			       OL_ATOMIC_LENGTH_MAX);
	if (!sole)
		return ol_describe_ranges(request, message->rma_iov, message->rma_iov_count,
					  ol_datatype_size(message->datatype), length);
	request->range_count = 1;
	request->ranges[0] = (struct ol_range){sole->address, length, sole->key};
	return 0;
}

int ol_describe_atomic(struct ol_request *request, const struct fi_msg_atomic *message,
		       const struct fi_msg_fetch *result, const struct fi_msg_compare *compare,
		       uint64_t flags)
{
	return describe(request, message, result, compare, flags, NULL);
}

/* The buffer of a vector that is one part of `count` elements; otherwise NULL. */
OL_INLINE void *sole_buffer(const struct fi_ioc *parts, size_t part_count, size_t count)
{
	return part_count == 1 && parts && parts->count == count ? parts->addr : NULL;
}

/* The short path, for a few elements in single buffers. False if it must be submitted instead. */
OL_INLINE bool post_short(struct fid_ep *fid, const struct fi_msg_atomic *message,
			  const struct fi_msg_fetch *fetched, const struct fi_msg_compare *compared,
			  struct fi_rma_ioc range, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;
	const size_t length = range.count * ol_datatype_size(message->datatype);
	const void *operand = sole_buffer(message->msg_iov, message->iov_count, range.count);
	const void *compare =
		compared ? sole_buffer(compared->msg_iov, compared->iov_count, range.count) : NULL;
	void *result =
		fetched ? sole_buffer(fetched->msg_iov, fetched->iov_count, range.count) : NULL;

	if (!operand || (compared && !compare) || (fetched && !result) ||
	    range.count - 1 >= OL_SHORT_ACCESS_MAX || length >= endpoint->access_limit ||
	    (flags & ~(OL_SHORT_FLAGS | OL_SILENT)) ||
	    !is_supported(message->datatype, message->op, false, compared))
		return false;
	const struct ol_wire_atomic piece = {(uint8_t)message->datatype, (uint8_t)message->op,
					     (uint16_t)length, 0};

	ol_domain_enter(endpoint->domain);
	struct ol_peer *peer = ol_endpoint_peer(endpoint, message->addr);
	struct ol_op *op =
		peer ? ol_short_atomic(peer, piece, operand, compare, result,
				       (struct ol_range){range.addr, length, range.key}, flags)
		     : NULL;

	if (ol_likely(op))
		ol_request_bind_short(&op->request, &endpoint->tx,
				      FI_ATOMIC | (fetched ? FI_READ : FI_WRITE), flags,
				      message->context);
	ol_domain_leave(endpoint->domain);
	return op;
}

static ssize_t post_message(struct fid_ep *fid, const struct fi_msg_atomic *message,
			    const struct fi_msg_fetch *result, const struct fi_msg_compare *compare,
			    uint64_t flags)
{
	struct ol_request request;
	int error = ol_check_call_flags(flags, FI_ATOMIC);

	if (!error && message && message->rma_iov_count == 1 && message->rma_iov &&
	    post_short(fid, message, result, compare, *message->rma_iov, flags))
		return 0;
	if (!error)
		error = message ? ol_describe_atomic(&request, message, result, compare, flags)
				: ol_fail(FI_EINVAL, "the message is NULL");
	return error ? ol_refuse(ol_ep(fid)->endpoint, error)
		     : ol_submit(ol_ep(fid)->endpoint, &request);
}

static ssize_t post(struct fid_ep *fid, const struct fi_ioc *operands, size_t count,
		    const struct fi_msg_fetch *result, const struct fi_msg_compare *compare,
		    fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
		    enum fi_op operation, void *context, uint64_t flags)
{
	const struct fi_msg_atomic message = {.msg_iov = operands,
					      .iov_count = count,
					      .addr = peer,
					      .datatype = datatype,
					      .op = operation,
					      .context = context};
	const struct ol_range sole = {.address = address, .key = key};
	struct ol_request request;

	if (count == 1 && operands &&
	    post_short(fid, &message, result, compare,
		       (struct fi_rma_ioc){address, operands->count, key}, flags))
		return 0;
	const int error = describe(&request, &message, result, compare, flags, &sole);

	return error ? ol_refuse(ol_ep(fid)->endpoint, error)
		     : ol_submit(ol_ep(fid)->endpoint, &request);
}

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
			     size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return post(fid, operands, count, NULL, NULL, peer, address, key, datatype, operation,
		    context, ol_ep(fid)->tx_flags);
}

static ssize_t atomic_write(struct fid_ep *fid, const void *buffer, size_t count, void *descriptor,
			    fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return atomic_writev(fid, &(struct fi_ioc){(void *)buffer, count}, NULL, 1, peer, address,
			     key, datatype, operation, context);
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
			       uint64_t flags)
{
	return post_message(fid, message, NULL, NULL, flags);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *buffer, size_t count, fi_addr_t peer,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op operation)
{
	return post(fid, &(struct fi_ioc){(void *)buffer, count}, 1, NULL, NULL, peer, address, key,
		    datatype, operation, NULL, OL_INJECT_CALL);
}

static ssize_t fetchv(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
		      size_t count, struct fi_ioc *results, void **result_descriptors,
		      size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
		      enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return post(fid, operands, count, &(struct fi_msg_fetch){results, NULL, result_count}, NULL,
		    peer, address, key, datatype, operation, context, ol_ep(fid)->tx_flags);
}

static ssize_t fetch(struct fid_ep *fid, const void *buffer, size_t count, void *descriptor,
		     void *result, void *result_descriptor, fi_addr_t peer, uint64_t address,
		     uint64_t key, enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return fetchv(fid, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
		      &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, datatype,
		      operation, context);
}

static ssize_t fetchmsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
			struct fi_ioc *results, void **result_descriptors, size_t result_count,
			uint64_t flags)
{
	return post_message(fid, message, &(struct fi_msg_fetch){results, NULL, result_count}, NULL,
			    flags);
}

static ssize_t swapv(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
		     size_t count, const struct fi_ioc *compares, void **compare_descriptors,
		     size_t compare_count, struct fi_ioc *results, void **result_descriptors,
		     size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
		     enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return post(fid, operands, count, &(struct fi_msg_fetch){results, NULL, result_count},
		    &(struct fi_msg_compare){compares, NULL, compare_count}, peer, address, key,
		    datatype, operation, context, ol_ep(fid)->tx_flags);
}

static ssize_t swap(struct fid_ep *fid, const void *buffer, size_t count, void *descriptor,
		    const void *compare, void *compare_descriptor, void *result,
		    void *result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
		    enum fi_datatype datatype, enum fi_op operation, void *context)
{
	return swapv(fid, &(struct fi_ioc){(void *)buffer, count}, NULL, 1,
		     &(struct fi_ioc){(void *)compare, count}, NULL, 1,
		     &(struct fi_ioc){result, count}, NULL, 1, peer, address, key, datatype,
		     operation, context);
}

static ssize_t swapmsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
		       const struct fi_ioc *compares, void **compare_descriptors,
		       size_t compare_count, struct fi_ioc *results, void **result_descriptors,
		       size_t result_count, uint64_t flags)
{
	return post_message(fid, message, &(struct fi_msg_fetch){results, NULL, result_count},
			    &(struct fi_msg_compare){compares, NULL, compare_count}, flags);
}

/* A refusal is not logged, because MPICH asks about every datatype and operation. */
static int query(enum fi_datatype datatype, enum fi_op operation, bool fetches, bool compares,
		 size_t *count)
{
	if (!is_supported(datatype, operation, fetches, compares))
		return -FI_EOPNOTSUPP;
	if (count)
		*count = OL_ATOMIC_LENGTH_MAX / ol_datatype_size(datatype);
	return 0;
}

static int query_endpoint(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op operation,
			  bool fetches, bool compares, size_t *count)
{
	const struct ol_proto_ep *proto = ol_ep(fid)->endpoint->proto;

	if (proto && proto->options.datagram)
		return -FI_EOPNOTSUPP;
	return query(datatype, operation, fetches, compares, count);
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op operation,
		       size_t *count)
{
	return query_endpoint(fid, datatype, operation, false, false, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op operation,
		       size_t *count)
{
	return query_endpoint(fid, datatype, operation, true, false, count);
}

static int swap_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op operation,
		      size_t *count)
{
	return query_endpoint(fid, datatype, operation, true, true, count);
}

int ol_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op operation,
		    struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return ol_fail(FI_EBADFLAGS, "fi_query_atomic takes one of FI_FETCH_ATOMIC and "
					     "FI_COMPARE_ATOMIC, or no flag");
	const int error = query(datatype, operation, flags, flags & FI_COMPARE_ATOMIC,
				attr ? &attr->count : NULL);
	if (!error && attr)
		attr->size = ol_datatype_size(datatype);
	return error;
}

struct fi_ops_atomic ol_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = fetch,
	.readwritev = fetchv,
	.readwritemsg = fetchmsg,
	.compwrite = swap,
	.compwritev = swapv,
	.compwritemsg = swapmsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = swap_valid,
};
