/* Checks a data transfer call, turns it into a request, and starts it. */
#ifndef OL_API_TRANSFER_H
#define OL_API_TRANSFER_H

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "api/endpoint.h"

/* Among a call's flags: it is one of the inject calls, which make no entry on success. */
#define OL_SILENT (1ULL << 62)
#define OL_INJECT_CALL (FI_INJECT | OL_SILENT)

/* `kind` is FI_MSG or FI_TAGGED, with FI_SEND or FI_RECV. */
int ol_describe_message(struct ol_request *request, const struct fi_msg_tagged *message,
			uint64_t kind, uint64_t flags);

/* `kind` is FI_READ or FI_WRITE. */
int ol_describe_rma(struct ol_request *request, const struct fi_msg_rma *message, uint64_t kind,
		    uint64_t flags);

/* `result` and `compare` are NULL where the call has none. */
int ol_describe_atomic(struct ol_request *request, const struct fi_msg_atomic *message,
		       const struct fi_msg_fetch *result, const struct fi_msg_compare *compare,
		       uint64_t flags);

/* For those three: sets the fields that every request has, and leaves it without buffers. */
static inline void ol_request_init(struct ol_request *request, uint64_t kind, uint64_t flags,
				   fi_addr_t address, void *context, uint64_t data)
{
	memset(request, 0, offsetof(struct ol_request, local.part));
	request->kind = kind;
	request->flags = flags;
	request->address = address;
	request->context = context;
	request->data = flags & FI_REMOTE_CQ_DATA ? data : 0;
}

void *ol_read_descriptor(void **descriptors);

/* The descriptor of a vector's first part, where it could be of use; otherwise NULL. */
OL_INLINE void *ol_first_descriptor(struct fid_ep *fid, const struct iovec *parts,
				    void **descriptors, size_t count)
{
	return descriptors && count && parts && parts->iov_len > OL_DESCRIPTOR_USE_ABOVE &&
			       atomic_load_explicit(
				       &ol_ep(fid)->endpoint->domain->proto.has_descriptors,
				       memory_order_relaxed)
		       ? ol_read_descriptor(descriptors)
		       : NULL;
}

/* Each part is `unit` times as long as it says; struct fi_ioc has the layout of struct iovec. */
int ol_describe_vector(struct ol_vector *vector, const void *parts, size_t count, size_t unit);

/* Likewise for fi_rma_iov and fi_rma_ioc. The ranges must add up to `length`. */
int ol_describe_ranges(struct ol_request *request, const void *ranges, size_t count, size_t unit,
		       size_t length);

/* The flags of an fi_*msg call: refuses those that the application may not pass. */
int ol_check_call_flags(uint64_t flags, uint64_t kind);

/* Checks a request against the endpoint, and fills in where it is reported. */
int ol_request_bind(struct ol_endpoint *endpoint, struct ol_request *request);

/* With the baton, for a request that is bound. */
int ol_request_start(struct ol_endpoint *endpoint, const struct ol_request *request);

/* Returns the error of a refused call, and sends what earlier ones held back with FI_MORE. */
OL_COLD ssize_t ol_refuse(struct ol_endpoint *endpoint, int error);

/* Binds it, and starts it or leaves it to its trigger. */
ssize_t ol_submit(struct ol_endpoint *endpoint, struct ol_request *request);

/* Flags with which a one-sided operation may take its short path. */
#define OL_SHORT_FLAGS                                                                             \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |         \
	 FI_DELIVERY_COMPLETE)

/* What ol_request_bind does, for an operation that such a path has started. */
OL_INLINE void ol_request_bind_short(struct ol_request *request, struct ol_tx *tx, uint64_t kind,
				     uint64_t flags, void *context)
{
	request->kind = kind;
	request->flags = tx->selective || (flags & OL_SILENT) ? flags : flags | FI_COMPLETION;
	request->context = context;
	request->tag = 0;
	request->sender = tx;
	request->cq = tx->cq;
	request->counter = kind & FI_READ ? tx->reads : tx->writes;
	request->deferred_counter = NULL;
}

static inline struct fi_msg_tagged ol_as_tagged(const struct fi_msg *message)
{
	return (struct fi_msg_tagged){.msg_iov = message->msg_iov,
				      .desc = message->desc,
				      .iov_count = message->iov_count,
				      .addr = message->addr,
				      .context = message->context,
				      .data = message->data};
}

#endif
