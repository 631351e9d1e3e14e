/* The read and write calls. */
#include "api/transfer.h"
#include "proto/rma/short.h"

int ol_describe_rma(struct ol_request *request, const struct fi_msg_rma *message, uint64_t kind,
		    uint64_t flags)
{
	ol_request_init(request, FI_RMA | kind, flags, message->addr, message->context,
			message->data);

	const int error =
		ol_describe_vector(&request->local, message->msg_iov, message->iov_count, 1);
	return error ? error
		     : ol_describe_ranges(request, message->rma_iov, message->rma_iov_count, 1,
					  request->local.length);
}

/* The short path, for one small buffer. False if the call must be submitted instead. */
OL_INLINE bool post_short(struct fid_ep *fid, struct iovec part, fi_addr_t address,
			  struct ol_range remote, void *context, uint64_t kind, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;
	const unsigned copy_flags = (kind == FI_WRITE ? OL_RDMA_WRITE | OL_RDMA_VISIBLE : 0) |
				    (flags & FI_MORE ? OL_RDMA_MORE : 0);
	struct ol_op *op = NULL;

	if (!part.iov_base || !part.iov_len || part.iov_len != remote.length ||
	    part.iov_len >= endpoint->access_limit || (flags & ~(OL_SHORT_FLAGS | OL_SILENT)))
		return false;
	ol_domain_enter(endpoint->domain);
	struct ol_peer *peer = ol_endpoint_peer(endpoint, address);

	if (ol_likely(peer) && ol_range_is_native(peer, remote))
		op = ol_short_rdma(peer, part.iov_base, remote, remote.address,
				   (uint32_t)(remote.key >> 32), copy_flags);
	else if (ol_likely(peer) && peer->conn.asks_rkeys)
		op = ol_short_by_rkey(peer, part.iov_base, remote, copy_flags, flags);
	else if (ol_likely(peer) && kind == FI_WRITE)
		op = ol_short_write(peer, part.iov_base, remote, flags);
	if (ol_likely(op))
		ol_request_bind_short(&op->request, &endpoint->tx, FI_RMA | kind, flags, context);
	ol_domain_leave(endpoint->domain);
	return op;
}

static OL_NOINLINE ssize_t submit_message(struct fid_ep *fid, const struct fi_msg_rma *message,
					  uint64_t kind, uint64_t flags)
{
	struct ol_request request;
	int error = ol_check_call_flags(flags, kind);

	if (!error)
		error = message ? ol_describe_rma(&request, message, kind, flags)
				: ol_fail(FI_EINVAL, "the message is NULL");
	if (!error)
		request.descriptor = (uintptr_t)ol_first_descriptor(
			fid, message->msg_iov, message->desc, message->iov_count);
	return error ? ol_refuse(ol_ep(fid)->endpoint, error)
		     : ol_submit(ol_ep(fid)->endpoint, &request);
}

OL_INLINE ssize_t post_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t kind,
			       uint64_t flags)
{
	if (message && !(flags & OL_SILENT) && message->iov_count == 1 && message->msg_iov &&
	    message->rma_iov_count == 1 && message->rma_iov &&
	    post_short(fid, *message->msg_iov, message->addr,
		       (struct ol_range){message->rma_iov->addr, message->rma_iov->len,
					 message->rma_iov->key},
		       message->context, kind, flags))
		return 0;
	return submit_message(fid, message, kind, flags);
}

/* For the calls that have one remote range, as long as their buffers. */
static ssize_t post(struct fid_ep *fid, const struct iovec *parts, void *descriptor, size_t count,
		    fi_addr_t peer, uint64_t address, uint64_t key, uint64_t data, void *context,
		    uint64_t kind, uint64_t flags)
{
	struct ol_request request;

	ol_request_init(&request, FI_RMA | kind, flags, peer, context, data);
	const int error = ol_describe_vector(&request.local, parts, count, 1);
	request.descriptor = (uintptr_t)descriptor;
	request.range_count = 1;
	request.ranges[0] = (struct ol_range){address, request.local.length, key};
	return error ? ol_refuse(ol_ep(fid)->endpoint, error)
		     : ol_submit(ol_ep(fid)->endpoint, &request);
}

OL_INLINE ssize_t post_one(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t peer, uint64_t address, uint64_t key, void *context,
			   uint64_t kind, uint64_t flags)
{
	const struct iovec part = {(void *)buffer, length};

	if (post_short(fid, part, peer, (struct ol_range){address, length, key}, context, kind,
		       flags))
		return 0;
	return post(fid, &part, descriptor, 1, peer, address, key, 0, context, kind, flags);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			 void *context)
{
	return post(fid, parts, ol_first_descriptor(fid, parts, descriptors, count), count, peer,
		    address, key, 0, context, FI_READ, ol_ep(fid)->tx_flags);
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_one(fid, buffer, length, descriptor, peer, address, key, context, FI_READ,
			ol_ep(fid)->tx_flags);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_message(fid, message, FI_READ, flags);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return post(fid, parts, ol_first_descriptor(fid, parts, descriptors, count), count, peer,
		    address, key, 0, context, FI_WRITE, ol_ep(fid)->tx_flags);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return post_one(fid, buffer, length, descriptor, peer, address, key, context, FI_WRITE,
			ol_ep(fid)->tx_flags);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_message(fid, message, FI_WRITE, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return post_one(fid, buffer, length, NULL, peer, address, key, NULL, FI_WRITE,
			OL_INJECT_CALL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
			     uint64_t key, void *context)
{
	return post(fid, &(struct iovec){(void *)buffer, length}, descriptor, 1, peer, address, key,
		    data, context, FI_WRITE, ol_ep(fid)->tx_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post(fid, &(struct iovec){(void *)buffer, length}, NULL, 1, peer, address, key, data,
		    NULL, FI_WRITE, OL_INJECT_CALL | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma ol_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
