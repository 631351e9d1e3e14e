/* The tagged and untagged calls. Those with one buffer first try the short path. */
#include "proto/msg/message.h"

#include "api/transfer.h"
#include "proto/post.h"

/* With any of these a send needs an operation of its own. */
#define TRACKED_FLAGS                                                                              \
	(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER)
#define SPECIAL_RECEIVE_FLAGS                                                                      \
	(FI_MULTI_RECV | FI_TRIGGER | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_ONLOAD_SINK)

static int check_receive(const struct ol_request *request, size_t count)
{
	const uint64_t flags = request->flags;

	if ((flags & FI_MULTI_RECV) && (count != 1 || !request->local.length))
		return ol_fail(FI_EINVAL, "FI_MULTI_RECV needs exactly one buffer");
	if ((flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD ||
	    (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == (FI_PEEK | FI_CLAIM | FI_DISCARD))
		return ol_fail(FI_EBADFLAGS, "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM");
	if ((flags & FI_CLAIM) && !request->context)
		return ol_fail(FI_EINVAL, "FI_CLAIM needs a context");
	if ((flags & FI_ONLOAD_SINK) && count != 1)
		return ol_fail(FI_EINVAL, "FI_ONLOAD_SINK needs exactly one iovec");
	return 0;
}

/* The flag is cleared, since its bit means something else inside the provider. */
static int describe_receive(struct ol_request *request, size_t count)
{
	const int error = check_receive(request, count);

	if (request->flags & FI_ONLOAD_SINK)
		ol_vector_make_sink(&request->local);
	request->flags &= ~FI_ONLOAD_SINK;
	return error;
}

int ol_describe_message(struct ol_request *request, const struct fi_msg_tagged *message,
			uint64_t kind, uint64_t flags)
{
	ol_request_init(request, kind, flags, message->addr, message->context, message->data);
	request->tag = message->tag;
	request->ignore = message->ignore;

	const bool ignores_buffer = (kind & FI_RECV) && (flags & (FI_PEEK | FI_DISCARD));
	const int error = ignores_buffer ? 0
					 : ol_describe_vector(&request->local, message->msg_iov,
							      message->iov_count, 1);

	return error || !(kind & FI_RECV) ? error : describe_receive(request, message->iov_count);
}

static OL_NOINLINE ssize_t submit(struct ol_endpoint *endpoint, const struct fi_msg_tagged *message,
				  void *descriptor, uint64_t kind, uint64_t flags)
{
	struct ol_request request;
	const struct iovec *part = message->msg_iov;
	struct fi_msg_tagged empty;

	/* fabtests posts a length with no buffer there, for messages of no bytes. */
	if ((kind & FI_RECV) && endpoint->domain->connected && message->iov_count == 1 && part &&
	    !part->iov_base) {
		empty = *message;
		empty.iov_count = 0;
		message = &empty;
	}
	const int error = ol_describe_message(&request, message, kind, flags);

	request.descriptor = (uintptr_t)descriptor;
	return error ? ol_refuse(endpoint, error) : ol_submit(endpoint, &request);
}

OL_INLINE bool send_short(struct ol_endpoint *endpoint, const void *buffer, size_t length,
			  fi_addr_t address, uint64_t tag, uint64_t data, void *context,
			  uint64_t class, uint64_t flags)
{
	const uint8_t wire_flags = (class & FI_TAGGED ? OL_WIRE_TAGGED : 0) |
				   (flags & FI_REMOTE_CQ_DATA ? OL_WIRE_DATA : 0);
	struct ol_proto_ep *proto = endpoint->proto;
	struct ol_peer *peer = ol_endpoint_peer(endpoint, address);

	if (ol_unlikely(!peer || !ol_message_send_short(peer, 0, wire_flags, tag, data, buffer,
							length, ol_more(flags))))
		return false;
	if (!(flags & OL_SILENT) && endpoint->tx.cq &&
	    (!endpoint->tx.selective || (flags & FI_COMPLETION)))
		ol_cq_complete(endpoint->tx.cq, context, class | FI_SEND, 0, NULL, 0, 0);
	ol_counter_count(endpoint->tx.sends, false);
	proto->poll_budget -= (int64_t)length + OL_SEND_OVERHEAD;
	if (ol_unlikely(proto->poll_budget < 0))
		ol_ep_renew_poll_budget(proto);
	return true;
}

OL_INLINE ssize_t send_one(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t address, uint64_t tag, uint64_t data, void *context,
			   uint64_t class, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;
	const size_t limit = flags & FI_INJECT ? endpoint->inject_limit : endpoint->send_limit;

	if (ol_likely(length < limit && !(flags & TRACKED_FLAGS) && (buffer || !length))) {
		struct ol_baton *baton = &endpoint->domain->proto.progress.baton;

		ol_baton_take(baton);
		const bool sent = send_short(endpoint, buffer, length, address, tag, data, context,
					     class, flags);
		ol_baton_give(baton);
		if (ol_likely(sent))
			return 0;
	}
	const struct iovec part = {(void *)buffer, length};
	const struct fi_msg_tagged message = {&part, NULL, 1, address, tag, 0, context, data};

	return submit(endpoint, &message, descriptor, class | FI_SEND, flags);
}

OL_INLINE bool receive_short(struct ol_endpoint *endpoint, void *buffer, size_t length,
			     void *descriptor, fi_addr_t address, uint64_t tag, uint64_t ignore,
			     void *context, uint64_t flags)
{
	struct ol_pattern pattern = {tag, ignore, OL_ANY_SOURCE};

	if (address != FI_ADDR_UNSPEC && (endpoint->caps & FI_DIRECTED_RECV)) {
		const struct ol_name *name = ol_av_table_name(&endpoint->av->av_table, address);

		if (ol_unlikely(!name))
			return false;
		pattern.source = name->incarnation;
	}
	return ol_receive_post_short(endpoint->rx.queue, buffer, length, descriptor, pattern, flags,
				     context);
}

OL_INLINE ssize_t receive_one(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			      fi_addr_t address, uint64_t tag, uint64_t ignore, void *context,
			      uint64_t class, uint64_t flags)
{
	struct ol_endpoint *endpoint = ol_ep(fid)->endpoint;

	if (ol_likely(length < endpoint->receive_limit && !(flags & SPECIAL_RECEIVE_FLAGS) &&
		      (buffer || !length))) {
		struct ol_baton *baton = &endpoint->domain->proto.progress.baton;

		ol_baton_take(baton);
		const bool posted = receive_short(endpoint, buffer, length, descriptor, address,
						  tag, ignore, context, flags | class);
		ol_baton_give(baton);
		if (ol_likely(posted))
			return 0;
	}
	const struct iovec part = {buffer, length};
	const struct fi_msg_tagged message = {&part, NULL, 1, address, tag, ignore, context, 0};

	return submit(endpoint, &message, descriptor, class | FI_RECV, flags);
}

static ssize_t post_vector(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
			   uint64_t flags)
{
	const struct iovec *part = message->msg_iov;
	void *descriptor = ol_first_descriptor(fid, part, message->desc, message->iov_count);

	if (message->iov_count != 1 || !part)
		return submit(ol_ep(fid)->endpoint, message, descriptor, kind, flags);
	if (kind & FI_SEND)
		return send_one(fid, part->iov_base, part->iov_len, descriptor, message->addr,
				message->tag, flags & FI_REMOTE_CQ_DATA ? message->data : 0,
				message->context, kind & ~FI_SEND, flags);
	return receive_one(fid, part->iov_base, part->iov_len, descriptor, message->addr,
			   message->tag, message->ignore, message->context, kind & ~FI_RECV, flags);
}

static ssize_t post_tagged(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t kind,
			   uint64_t flags)
{
	const int error = message ? ol_check_call_flags(flags, kind)
				  : ol_fail(FI_EINVAL, "the message is NULL");

	return error ? ol_refuse(ol_ep(fid)->endpoint, error)
		     : post_vector(fid, message, kind, flags);
}

static ssize_t post_untagged(struct fid_ep *fid, const struct fi_msg *message, uint64_t kind,
			     uint64_t flags)
{
	const struct fi_msg_tagged tagged =
		message ? ol_as_tagged(message) : (struct fi_msg_tagged){0};

	return post_tagged(fid, message ? &tagged : NULL, kind, flags);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t source, void *context)
{
	return receive_one(fid, buffer, length, descriptor, source, 0, 0, context, FI_MSG,
			   ol_ep(fid)->rx_flags);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t source, void *context)
{
	const struct fi_msg_tagged message = {parts, descriptors, count, source, 0, 0, context, 0};

	return post_vector(fid, &message, FI_MSG | FI_RECV, ol_ep(fid)->rx_flags);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	return post_untagged(fid, message, FI_MSG | FI_RECV, flags);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			fi_addr_t to, void *context)
{
	return send_one(fid, buffer, length, descriptor, to, 0, 0, context, FI_MSG,
			ol_ep(fid)->tx_flags);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t to, void *context)
{
	const struct fi_msg_tagged message = {parts, descriptors, count, to, 0, 0, context, 0};

	return post_vector(fid, &message, FI_MSG | FI_SEND, ol_ep(fid)->tx_flags);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	return post_untagged(fid, message, FI_MSG | FI_SEND, flags);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to)
{
	return send_one(fid, buffer, length, NULL, to, 0, 0, NULL, FI_MSG, OL_INJECT_CALL);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			    uint64_t data, fi_addr_t to, void *context)
{
	return send_one(fid, buffer, length, descriptor, to, 0, data, context, FI_MSG,
			ol_ep(fid)->tx_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t to)
{
	return send_one(fid, buffer, length, NULL, to, 0, data, NULL, FI_MSG,
			OL_INJECT_CALL | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg ol_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			   fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return receive_one(fid, buffer, length, descriptor, source, tag, ignore, context, FI_TAGGED,
			   ol_ep(fid)->rx_flags & ~FI_MULTI_RECV);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			    size_t count, fi_addr_t source, uint64_t tag, uint64_t ignore,
			    void *context)
{
	const struct fi_msg_tagged message = {parts, descriptors, count,   source,
					      tag,   ignore,	  context, 0};

	return post_vector(fid, &message, FI_TAGGED | FI_RECV,
			   ol_ep(fid)->rx_flags & ~FI_MULTI_RECV);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	return post_tagged(fid, message, FI_TAGGED | FI_RECV, flags);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t to, uint64_t tag, void *context)
{
	return send_one(fid, buffer, length, descriptor, to, tag, 0, context, FI_TAGGED,
			ol_ep(fid)->tx_flags);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			    size_t count, fi_addr_t to, uint64_t tag, void *context)
{
	const struct fi_msg_tagged message = {parts, descriptors, count, to, tag, 0, context, 0};

	return post_vector(fid, &message, FI_TAGGED | FI_SEND, ol_ep(fid)->tx_flags);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	return post_tagged(fid, message, FI_TAGGED | FI_SEND, flags);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t to,
			     uint64_t tag)
{
	return send_one(fid, buffer, length, NULL, to, tag, 0, NULL, FI_TAGGED, OL_INJECT_CALL);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buffer, size_t length,
			       void *descriptor, uint64_t data, fi_addr_t to, uint64_t tag,
			       void *context)
{
	return send_one(fid, buffer, length, descriptor, to, tag, data, context, FI_TAGGED,
			ol_ep(fid)->tx_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t to, uint64_t tag)
{
	return send_one(fid, buffer, length, NULL, to, tag, data, NULL, FI_TAGGED,
			OL_INJECT_CALL | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged ol_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
