#include "api/transfer.h"

#include <unistd.h>

#include "api/info.h"
#include "api/trigger.h"
#include "proto/msg/post_receive.h"
#include "proto/post.h"

/* Flags that applications pass along and that change nothing here. */
#define IDLE_FLAGS                                                                                 \
	(OL_CLASS_CAPS | OL_ACCESS_CAPS | FI_SEND | FI_RECV | FI_MORE | FI_REMOTE_CQ_DATA)

/* An application that probes less often is at work, and does not wait. */
#define PROBE_PAUSE_MAX OL_SECOND

int ol_describe_vector(struct ol_vector *vector, const void *parts, size_t count, size_t unit)
{
	ol_vector_clear(vector);
	if (count > OL_VECTOR_MAX || (count && !parts))
		return ol_fail(FI_EINVAL, "a vector is NULL or has more parts than iov_limit, %d",
			       OL_VECTOR_MAX);
	for (size_t i = 0; i < count; i++) {
		struct iovec part;

		memcpy(&part, (const char *)parts + i * sizeof(part), sizeof(part));
		if (__builtin_mul_overflow(part.iov_len, unit, &part.iov_len) ||
		    part.iov_len > OL_LENGTH_MAX - vector->length)
			return ol_fail(FI_EMSGSIZE, "a buffer is longer than the address space");
		if (part.iov_len && !part.iov_base)
			return ol_fail(FI_EINVAL, "a buffer of %zu bytes is NULL", part.iov_len);
		ol_vector_add(vector, part.iov_base, part.iov_len);
	}
	return 0;
}

int ol_describe_ranges(struct ol_request *request, const void *ranges, size_t count, size_t unit,
		       size_t length)
{
	size_t left = length;
	bool fits = true;

	if (count > OL_VECTOR_MAX || (count && !ranges))
		return ol_fail(FI_EINVAL,
			       "the remote vector is NULL or has more parts than rma_iov_limit, %d",
			       OL_VECTOR_MAX);
	request->range_count = (uint8_t)count;
	for (size_t i = 0; fits && i < count; i++) {
		struct ol_range *range = &request->ranges[i];

		memcpy(range, (const char *)ranges + i * sizeof(*range), sizeof(*range));
		fits = !__builtin_mul_overflow(range->length, unit, &range->length) &&
		       !__builtin_sub_overflow(left, range->length, &left);
	}
	if (!fits || left)
		return ol_fail(FI_EINVAL, "the remote ranges do not add up to the local %zu bytes",
			       length);
	return 0;
}

/* fi_mr(3) lets a program leave the array's pointer unset, so the kernel does the reading. */
void *ol_read_descriptor(void **descriptors)
{
	void *descriptor = NULL;

	process_vm_readv(getpid(), &(struct iovec){&descriptor, sizeof(descriptor)}, 1,
			 &(struct iovec){descriptors, sizeof(descriptor)}, 1, 0);
	return descriptor;
}

int ol_check_call_flags(uint64_t flags, uint64_t kind)
{
	if ((kind & FI_ATOMIC) && (flags & FI_TAGGED))
		return ol_fail(FI_EOPNOTSUPP, "an atomic cannot target a tagged receive");
	if (!(kind & FI_RECV))
		return ol_check_flags(flags, IDLE_FLAGS | OL_TX_OP_FLAGS, "a transmit");
	return ol_check_flags(flags,
			      IDLE_FLAGS | FI_COMPLETION | FI_TRIGGER | OL_LEVEL_FLAGS |
				      (kind & FI_TAGGED
					       ? FI_PEEK | FI_CLAIM | FI_DISCARD | FI_ONLOAD_SINK
					       : FI_MULTI_RECV),
			      "a receive");
}

static int bind_transmit(struct ol_endpoint *endpoint, struct ol_request *request)
{
	struct ol_tx *tx = &endpoint->tx;
	const unsigned context = endpoint->av ? ol_av_context(endpoint->av, request->address) : 0;
	const bool reads = request->kind & FI_READ;

	if ((request->kind & (FI_READ | FI_ATOMIC)) && endpoint->proto->options.datagram)
		return ol_fail(FI_EOPNOTSUPP, "a datagram endpoint has no reads or atomics");
	if (request->local.length > endpoint->length_max)
		return ol_fail(FI_EMSGSIZE, "%zu bytes are more than max_msg_size, %zu",
			       request->local.length, endpoint->length_max);
	if (request->kind == (FI_RMA | FI_READ))
		request->flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	if ((request->flags & FI_INJECT) && request->local.length > OL_INJECT_MAX)
		return ol_fail(FI_EMSGSIZE, "%zu bytes are more than inject_size, %zu",
			       request->local.length, OL_INJECT_MAX);
	if (context >= OL_CONTEXTS_MAX)
		return ol_fail(FI_EINVAL, "address %#llx is not in the address vector",
			       (unsigned long long)request->address);
	request->receive_context = (uint8_t)context;
	if (endpoint->av)
		request->address = ol_av_index(endpoint->av, request->address);
	request->sender = tx;
	request->cq = tx->cq;
	if (!tx->selective && !(request->flags & (OL_SILENT | OL_DEFERRED)))
		request->flags |= FI_COMPLETION;
	if ((request->flags & (OL_DEFERRED | FI_COMPLETION)) != OL_DEFERRED)
		request->counter = request->kind & FI_SEND ? tx->sends
				   : reads		   ? tx->reads
							   : tx->writes;
	if (request->counter == request->deferred_counter)
		request->counter = NULL;
	return 0;
}

int ol_request_bind(struct ol_endpoint *endpoint, struct ol_request *request)
{
	if (ol_unlikely(!endpoint->enabled))
		return ol_fail(FI_EOPBADSTATE, "the endpoint is not enabled");
	if (ol_unlikely(
		    !ol_endpoint_takes(endpoint, request->kind & FI_RECV ? FI_RECV : FI_TRANSMIT)))
		return ol_fail(FI_EOPNOTSUPP, "this operation needs a %s context",
			       request->kind & FI_RECV ? "receive" : "transmit");
	if (!(request->kind & FI_RECV))
		return bind_transmit(endpoint, request);
	/* A claimed message has its source already, and Open MPI passes 0. */
	if (!(endpoint->caps & FI_DIRECTED_RECV) ||
	    (request->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
		request->address = FI_ADDR_UNSPEC;
	if (request->address == FI_ADDR_UNSPEC)
		return 0;
	if (!endpoint->av)
		return ol_fail(
			FI_ENOAV,
			"a directed receive needs an enabled endpoint on its shared context");
	request->address = ol_av_index(endpoint->av, request->address);
	return 0;
}

static int post_connected(struct ol_peer *peer, const struct ol_request *request)
{
	if (!peer || peer->closing || peer->conn.state == OL_CONN_FAILING)
		return ol_fail(FI_ENOTCONN, "the endpoint is not connected");
	return ol_peer_post(peer, request);
}

int ol_request_start(struct ol_endpoint *endpoint, const struct ol_request *request)
{
	if (endpoint->av)
		ol_av_catch_up(endpoint->av);
	if (!(request->kind & FI_RECV))
		return endpoint->msg_ep ? post_connected(endpoint->tx.peer, request)
					: ol_ep_post(endpoint->proto, request);
	if (request->address == FI_ADDR_UNSPEC)
		return ol_receive_post(&endpoint->rx, request, OL_ANY_SOURCE);

	const struct ol_name *name = ol_av_table_name(&endpoint->av->av_table, request->address);
	if (!name)
		return ol_fail(FI_EINVAL, "address %lld is not in the address vector",
			       (long long)request->address);
	return ol_receive_post(&endpoint->rx, request, name->incarnation);
}

ssize_t ol_refuse(struct ol_endpoint *endpoint, int error)
{
	ol_domain_enter(endpoint->domain);
	ol_progress_turn(&endpoint->domain->proto.progress);
	ol_domain_leave(endpoint->domain);
	return error;
}

/* A probe leaves no operation behind, so one that keeps finding nothing is published here. */
static void publish_probe(const struct ol_endpoint *endpoint, const struct ol_request *request)
{
	const bool directed = request->address != FI_ADDR_UNSPEC;
	const struct ol_name *name =
		directed ? ol_av_table_name(&endpoint->av->av_table, request->address) : NULL;
	const struct ol_pattern pattern = {request->tag, request->ignore,
					   name ? name->incarnation : OL_ANY_SOURCE};
	struct ol_stats_endpoint *stats = endpoint->proto->stats;
	const uint64_t now = ol_now();

	if (ol_match_search(ol_matcher_for(endpoint->rx.queue, request->kind), &pattern))
		stats->probe.since = 0;
	else if (!stats->probe.since || now - stats->probed_at > PROBE_PAUSE_MAX ||
		 stats->probe.tag != pattern.tag || stats->probe.ignore != pattern.ignore ||
		 stats->probe.incarnation != pattern.source)
		stats->probe = (struct ol_stats_waiting){
			.since = now,
			.tag = pattern.tag,
			.ignore = pattern.ignore,
			.address = (int64_t)request->address,
			.incarnation = pattern.source,
			.rank = -1,
			.operation = OL_CLASS_TAGGED,
			.is_receive = true,
			.is_probe = true,
		};
	stats->probed_at = now;
}

/* FI_PEEK polls, because a probe loop makes no other call that would. */
static void prepare_probe(const struct ol_endpoint *endpoint, const struct ol_request *request)
{
	ol_progress_poll(&endpoint->domain->proto.progress);
	ol_domain_enter(endpoint->domain);
	if (endpoint->proto)
		publish_probe(endpoint, request);
	ol_domain_leave(endpoint->domain);
}

ssize_t ol_submit(struct ol_endpoint *endpoint, struct ol_request *request)
{
	struct ol_domain *domain = endpoint->domain;
	int result = ol_request_bind(endpoint, request);

	if (result)
		return ol_refuse(endpoint, result);
	if (ol_unlikely(request->flags & FI_TRIGGER)) {
		result = (int)ol_trigger_submit(endpoint, request);
		return result ? ol_refuse(endpoint, result) : 0;
	}
	if (ol_unlikely(request->flags & FI_PEEK))
		prepare_probe(endpoint, request);
	ol_domain_enter(domain);
	result = ol_request_start(endpoint, request);
	if (endpoint->proto && ol_unlikely(endpoint->proto->poll_budget < 0))
		ol_ep_renew_poll_budget(endpoint->proto);
	ol_domain_leave(domain);
	if (ol_unlikely(result == -FI_EAGAIN))
		ol_progress_poll(&domain->proto.progress);
	else if (ol_unlikely(result))
		return ol_refuse(endpoint, result);
	return result;
}
