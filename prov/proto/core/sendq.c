#include "proto/core/sendq.h"

#include "stats/stats.h"

#define BATCH 64 /* operations from one list in one pass */
#define RETRY_MIN (200 * OL_US)
#define RETRY_MAX (20 * OL_MS)

void ol_sendq_update_short_limit(struct ol_peer *peer)
{
	const bool open = peer->conn.state == OL_CONN_READY &&
			  ol_list_empty(&peer->sendq.requests) && !peer->sendq.barriers &&
			  peer->tx_flow.level != OL_FLOW_HOLD &&
			  !ol_keepalive_must_start(&peer->conn);

	if (!open)
		peer->short_limit = 0;
	else if (peer->tx_flow.level || peer->tx_flow.credit_log)
		peer->short_limit = 1 + OL_ALWAYS_EAGER_MAX;
	else
		peer->short_limit = 1 + peer->conn.eager_max;
}

static bool may_begin(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (peer->sendq.barriers ||
	    (peer->tx_flow.level == OL_FLOW_HOLD && (op->request.kind & FI_SEND)))
		return false;
	if (!(op->request.flags & FI_FENCE))
		return true;
	return !peer->sendq.open_requests && ((peer->conn.channel->gives & OL_ORDERED) ||
					      peer->conn.channel->drained(peer->conn.channel));
}

static bool send_request(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	if (!op->begun) {
		if (!may_begin(op))
			return false;
		op->begun = true;
		peer->sendq.open_requests++;
		if (op->request.kind) {
			ol_stats_count(&peer->conn.stats->tx[ol_class_of(op->request.kind)],
				       op->length);
			ol_stats_count_size(peer->ep->stats, op->length);
		}
	}
	return op->send(op);
}

void ol_sendq_request_ended(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;

	peer->sendq.open_requests--;
	if (op->barrier) {
		peer->sendq.barriers--;
		ol_sendq_update_short_limit(peer);
	}
}

static int flush_list(struct ol_list *list, int limit)
{
	int sent = 0;

	for (; sent < limit && !ol_list_empty(list); sent++) {
		struct ol_op *op = ol_list_first(list, struct ol_op, queued);

		if (op->peer->conn.state != OL_CONN_READY ||
		    !(op->in_requests ? send_request(op) : op->send(op)))
			break;
	}
	return sent;
}

void ol_sendq_retry_later(struct ol_proto_ep *ep)
{
	if (!ol_timer_armed(&ep->sendq.retry))
		ol_timer_arm(&ep->domain->progress.timers, &ep->sendq.retry,
			     ol_now() + ep->sendq.retry_delay);
}

/*
 * No event announces room in a channel, so while a peer is stalled every frame wakes the engine and
 * a timer retries.
 */
static void set_stalled(struct ol_peer *peer, bool stalled)
{
	struct ol_proto_ep *ep = peer->ep;
	struct ol_progress *progress = &ep->domain->progress;

	if (stalled)
		ol_sendq_retry_later(ep);
	if (stalled == peer->sendq.stalled)
		return;
	peer->sendq.stalled = stalled;
	ep->stats->stalls += stalled;
	if (stalled)
		ol_progress_add_listener(progress);
	else
		ol_progress_remove_listener(progress);
}

void ol_sendq_stop(struct ol_peer *peer)
{
	set_stalled(peer, false);
	ol_list_remove(&peer->sendq.node);
}

static int flush(struct ol_peer *peer)
{
	int work = flush_list(&peer->sendq.replies, BATCH);

	work += flush_list(&peer->sendq.requests, BATCH);
	/* One step of a stream is a batch of frames already. */
	work += flush_list(&peer->sendq.streams, 1);
	if (ol_peer_has_cma_ops(peer) && peer->conn.state == OL_CONN_READY)
		work += peer->cma->poll(peer);
	ol_sendq_update_short_limit(peer);
	if (peer->conn.state != OL_CONN_READY ||
	    (ol_sendq_empty(peer) && !ol_peer_has_cma_ops(peer)))
		ol_sendq_stop(peer);
	else if (!work || ol_sendq_empty(peer))
		set_stalled(peer, !ol_sendq_empty(peer));
	return work;
}

static int work(struct ol_poller *poller)
{
	struct ol_proto_ep *ep = ol_container_of(poller, struct ol_proto_ep, sendq.poller);
	int done = 0;

	ol_list_for_each_safe(node, &ep->sendq.pending_peers)
		done += flush(ol_container_of(node, struct ol_peer, sendq.node));
	if (done)
		ep->sendq.retry_delay = RETRY_MIN;
	if (ol_list_empty(&ep->sendq.pending_peers)) {
		ol_timer_cancel(&ep->sendq.retry);
		ol_progress_remove_poller(poller);
	} else if (done) {
		ol_progress_request(&ep->domain->progress, OL_URGENCY_PROMPT);
	}
	return done;
}

/* The timer only has to cause a pass, which does the work. */
static void retry(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, sendq.retry);

	ep->sendq.retry_delay = ol_min(2 * ep->sendq.retry_delay, RETRY_MAX);
	ol_timer_arm(&ep->domain->progress.timers, timer, ol_now() + ep->sendq.retry_delay);
}

void ol_sendq_init(struct ol_proto_ep *ep)
{
	ol_poller_init(&ep->sendq.poller, work, NULL);
	ol_list_init(&ep->sendq.pending_peers);
	ol_timer_init(&ep->sendq.retry, retry);
	ep->sendq.retry_delay = RETRY_MIN;
}

void ol_sendq_wake(struct ol_peer *peer)
{
	struct ol_proto_ep *ep = peer->ep;

	if (peer->conn.state != OL_CONN_READY)
		return;
	if (ol_list_empty(&peer->sendq.node))
		ol_list_append(&ep->sendq.pending_peers, &peer->sendq.node);
	ol_progress_add_poller(&ep->domain->progress, &ep->sendq.poller);
	ol_progress_request(&ep->domain->progress, OL_URGENCY_PROMPT);
	ol_keepalive_watch(&peer->conn);
}

void ol_sendq_request(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const bool first = ol_list_empty(&peer->sendq.requests);

	ol_list_append(&peer->sendq.requests, &op->queued);
	op->in_requests = true;
	peer->sendq.queued_requests++;
	if (peer->conn.state != OL_CONN_READY)
		return;
	ol_keepalive_watch(&peer->conn);
	if (!first || !send_request(op) || !ol_list_empty(&peer->sendq.requests))
		ol_sendq_wake(peer);
	ol_sendq_update_short_limit(peer);
}

static void send_through(struct ol_list *list, struct ol_op *op, bool (*send)(struct ol_op *op))
{
	struct ol_peer *peer = op->peer;

	ol_sendq_remove(op);
	op->send = send;
	ol_list_append(list, &op->queued);
	if (list->next == &op->queued && peer->conn.state == OL_CONN_READY)
		send(op);
	if (!ol_list_empty(list))
		ol_sendq_wake(peer);
}

void ol_sendq_reply(struct ol_op *op, bool (*send)(struct ol_op *op))
{
	send_through(&op->peer->sendq.replies, op, send);
}

void ol_sendq_stream(struct ol_op *op, bool (*send)(struct ol_op *op))
{
	send_through(&op->peer->sendq.streams, op, send);
}

OL_INLINE bool put_control(struct ol_peer *peer, const struct ol_wire_control *control)
{
	char *frame = ol_reserve(peer, sizeof(*control));

	if (!frame)
		return false;
	ol_pack(frame, control, sizeof(*control));
	ol_commit(peer, sizeof(*control),
		  control->header.type == OL_DONE ? OL_FRAME_REPLY : OL_FRAME_URGENT);
	return true;
}

static bool send_queued_control(struct ol_op *op)
{
	if (!put_control(op->peer, &op->control))
		return false;
	ol_sendq_remove(op);
	ol_op_release(op, op->peer->ep->domain);
	return true;
}

OL_NOINLINE void ol_send_control_slow(struct ol_peer *peer, struct ol_wire_control control)
{
	if (peer->conn.state != OL_CONN_READY && !ol_peer_resumes(peer))
		return;
	struct ol_op *op = ol_op_new_for_peer(peer);
	if (op) {
		op->control = control;
		ol_sendq_reply(op, send_queued_control);
	}
}

bool ol_send_probe(struct ol_peer *peer)
{
	return put_control(peer, &(struct ol_wire_control){.header.type = OL_PING});
}

void ol_send_control(struct ol_peer *peer, enum ol_frame_type type, uint32_t id, uint32_t value)
{
	const struct ol_wire_control control = {.header = {.type = type, .id = id}, .value = value};

	if (ol_unlikely(peer->conn.state != OL_CONN_READY || !ol_list_empty(&peer->sendq.replies) ||
			!put_control(peer, &control)))
		ol_send_control_slow(peer, control);
}
