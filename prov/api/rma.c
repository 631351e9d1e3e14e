/* The read and write calls. */
#include "api/transfer.h"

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

static ssize_t post_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t kind,
			    uint64_t flags)
{
	struct ol_request request;
	int error = ol_check_call_flags(flags, kind);

	if (!error)
		error = message ? ol_describe_rma(&request, message, kind, flags)
				: ol_fail(FI_EINVAL, "the message is NULL");
	return error ? error : ol_submit(ol_ep(fid)->endpoint, &request);
}

/* For the calls that have one remote range, as long as their buffers. */
static ssize_t post(struct fid_ep *fid, const struct iovec *parts, size_t count, fi_addr_t peer,
		    uint64_t address, uint64_t key, uint64_t data, void *context, uint64_t kind,
		    uint64_t flags)
{
	struct ol_request request;

	ol_request_init(&request, FI_RMA | kind, flags, peer, context, data);
	const int error = ol_describe_vector(&request.local, parts, count, 1);
	request.range_count = 1;
	request.ranges[0] = (struct ol_range){address, request.local.length, key};
	return error ? error : ol_submit(ol_ep(fid)->endpoint, &request);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			 void *context)
{
	return post(fid, parts, count, peer, address, key, 0, context, FI_READ,
		    ol_ep(fid)->tx_flags);
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return rma_readv(fid, &(struct iovec){buffer, length}, NULL, 1, peer, address, key,
			 context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_message(fid, message, FI_READ, flags);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return post(fid, parts, count, peer, address, key, 0, context, FI_WRITE,
		    ol_ep(fid)->tx_flags);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return rma_writev(fid, &(struct iovec){(void *)buffer, length}, NULL, 1, peer, address, key,
			  context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return post_message(fid, message, FI_WRITE, flags);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return post(fid, &(struct iovec){(void *)buffer, length}, 1, peer, address, key, 0, NULL,
		    FI_WRITE, OL_INJECT_CALL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
			     uint64_t key, void *context)
{
	return post(fid, &(struct iovec){(void *)buffer, length}, 1, peer, address, key, data,
		    context, FI_WRITE, ol_ep(fid)->tx_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return post(fid, &(struct iovec){(void *)buffer, length}, 1, peer, address, key, data, NULL,
		    FI_WRITE, OL_INJECT_CALL | FI_REMOTE_CQ_DATA);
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
