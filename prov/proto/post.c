#include "proto/post.h"

#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/msg/message.h"
#include "proto/rma/rma.h"

/* Bytes that a caller may post before it is made to poll. */
#define POLL_BUDGET ((int64_t)(256 * OL_KIB))
#define TIME_PER_EXCESS_BYTE 30 /* nanoseconds, for 32 MiB a second */

void ol_ep_renew_poll_budget(struct ol_proto_ep *ep)
{
	ep->poll_budget = POLL_BUDGET;
	ol_progress_turn(&ep->domain->progress);
}

static bool send_flush(struct ol_op *op)
{
	const struct ol_wire_control ping = {.header = {.type = OL_PING, .id = op->id}};
	char *frame = ol_reserve(op->peer, sizeof(ping));

	if (!frame)
		return false;
	ol_pack(frame, &ping, sizeof(ping));
	ol_commit(op->peer, sizeof(ping), OL_FRAME_URGENT);
	ol_await(op, OL_AWAITS_DONE);
	return true;
}

/*
 * Short sends complete before they are delivered, so a fence first waits for a PING's round trip.
 */
static bool post_flush(struct ol_peer *peer)
{
	struct ol_op *op = ol_op_new(peer);

	if (!op)
		return false;
	op->request.kind = 0;
	op->request.flags = FI_FENCE;
	op->send = send_flush;
	ol_sendq_request(op);
	return true;
}

static void keep_copy(struct ol_vector *vector, char *copy)
{
	const size_t length = vector->length;

	ol_vector_gather(vector, 0, copy, length);
	ol_vector_set(vector, copy, length);
}

void ol_request_keep_buffers(struct ol_request *request, char *copy)
{
	keep_copy(&request->local, copy);
	if (request->kind & FI_ATOMIC)
		keep_copy(&request->compare, copy + request->local.length);
}

static bool copy_inject(struct ol_op *op)
{
	struct ol_proto_domain *domain = op->peer->ep->domain;
	const size_t length = ol_request_copy_length(&op->request);

	if (length <= OL_POOLED_COPY_MAX)
		op->inject_copy = ol_pool_get(&domain->inject_copies);
	else if ((op->inject_copy = op->buffer = malloc(length)))
		domain->copied_bytes += op->request.local.length;
	if (op->inject_copy)
		ol_request_keep_buffers(&op->request, op->inject_copy);
	return op->inject_copy;
}

static struct ol_op *make_op(struct ol_peer *peer, const struct ol_request *request)
{
	const bool atomic = request->kind & FI_ATOMIC;
	struct ol_op *op = ol_op_new(peer);

	if (!op)
		return NULL;
	memcpy(&op->request, request, offsetof(struct ol_request, ranges[1]));
	for (unsigned i = 1; i < request->range_count; i++)
		op->request.ranges[i] = request->ranges[i];
	op->length = request->local.length;
	if (atomic) {
		op->request.result = request->result;
		op->request.compare = request->compare;
		op->length = ol_max(op->length, request->result.length);
	}
	if ((request->flags & FI_INJECT) && !copy_inject(op)) {
		ol_op_finish(op, FI_ENOMEM);
		return NULL;
	}
	op->posted = true;
	op->report = ol_op_report;
	op->send = atomic		     ? ol_atomic_send
		   : request->kind & FI_SEND ? ol_message_send
		   : request->kind & FI_READ ? ol_read_send
					     : ol_write_send;
	return op;
}

/*
 * Bounds the copies of long injects that a flooded receiver has left with their sender. Past the
 * limit they are slowed and not stopped, since a program may receive nothing until it has sent all.
 */
static bool has_too_many_copies(struct ol_proto_domain *domain, const struct ol_request *request)
{
	if (domain->copied_bytes < domain->settings.unexpected_bytes ||
	    ol_request_copy_length(request) <= OL_POOLED_COPY_MAX)
		return false;
	const uint64_t now = ol_now();

	if (now < domain->next_copy_at)
		return true;
	domain->next_copy_at = now + request->local.length * TIME_PER_EXCESS_BYTE;
	return false;
}

static bool must_wait(const struct ol_peer *peer, const struct ol_request *request)
{
	return !(request->flags & OL_TRIGGERED) &&
	       (peer->sendq.queued_requests >= OL_SENDQ_MAX || !ol_op_may_post(peer->ep->domain) ||
		(peer->tx_flow.level == OL_FLOW_HOLD && (request->kind & FI_SEND)) ||
		has_too_many_copies(peer->ep->domain, request));
}

int ol_peer_post(struct ol_peer *peer, const struct ol_request *request)
{
	struct ol_proto_ep *ep = peer->ep;

	if (ol_unlikely(must_wait(peer, request))) {
		ep->poll_budget = -1;
		return -FI_EAGAIN;
	}
	if (ol_unlikely(request->flags & FI_FENCE) && !ep->options.datagram && !post_flush(peer))
		return -FI_ENOMEM;
	struct ol_op *op = make_op(peer, request);
	if (!op)
		return -FI_ENOMEM;
	if ((request->kind & FI_SEND) && peer->conn.state == OL_CONN_READY &&
	    op->length <= ol_max(peer->conn.eager_max, peer->conn.link->attr.fragments_max))
		ep->poll_budget -= (int64_t)op->length + OL_SEND_OVERHEAD;
	ol_sendq_request(op);
	if (ol_unlikely(peer->conn.state == OL_CONN_IDLE))
		ol_cm_connect(&peer->conn);
	else if (peer->sendq.queued_requests && peer->conn.state == OL_CONN_READY &&
		 peer->conn.link->attr.needs_poll_for_room)
		ep->poll_budget = -1;
	return 0;
}

int ol_ep_post(struct ol_proto_ep *ep, const struct ol_request *request)
{
	struct ol_peer *peer = ol_peer_cached(ep, request->address);
	const int error = ol_likely(peer) ? 0 : ol_peer_resolve(ep, request->address, &peer);

	return error ? error : ol_peer_post(peer, request);
}

bool ol_ep_cancel(struct ol_proto_ep *ep, void *context)
{
	ol_for_each_peer(peer, ep) {
		ol_list_for_each(node, &peer->sendq.requests) {
			struct ol_op *op = ol_container_of(node, struct ol_op, queued);

			if (op->posted && !op->begun && op->request.context == context) {
				ol_op_finish(op, FI_ECANCELED);
				return true;
			}
		}
	}
	return false;
}
