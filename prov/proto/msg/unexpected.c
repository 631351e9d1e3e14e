#include "proto/msg/unexpected.h"

#include <stdlib.h>

#include "proto/core/flow.h"
#include "proto/core/sendq.h"
#include "proto/msg/fetch.h"

#define POOLED_BYTES OL_ALWAYS_EAGER_MAX

struct arrival {
	struct ol_unexpected match; /* once claimed, `order` is in the queue's claimed list */
	struct ol_rx *rx;
	uint64_t data;
	uint64_t length;
	void *claimant;
	uint32_t kind;
	uint32_t stored;  /* bytes in `body` */
	uint32_t session; /* that brought its RTS; 0: it is eager */
	uint32_t token;	  /* of the connection for which the RTS's spans hold */
	_Alignas(8) char body[];
};

_Static_assert(sizeof(struct arrival) + POOLED_BYTES <= 3 * OL_CACHE_LINE, "a million are kept");

void ol_unexpected_pool_init(struct ol_pool *pool)
{
	ol_pool_init(pool, sizeof(struct arrival) + POOLED_BYTES);
}

bool ol_unexpected_keep(struct ol_peer *peer, struct ol_rx *rx, const struct ol_envelope *envelope,
			const void *payload, const struct ol_rts *rts)
{
	struct ol_proto_ep *ep = peer->ep;
	const size_t stored = rts ? ol_rts_size(rts) : envelope->length;

	/*
	 * A closing endpoint answers an RTS at once: its sender may be closing too, and waiting for
	 * that.
	 */
	if (ol_peer_is_closing(peer) && rts)
		ol_send_done(peer, rts->id, FI_ENOTCONN);
	if (ol_peer_is_closing(peer) || (ep->options.datagram && ep->flow.level))
		return true;
	struct arrival *arrival = stored <= POOLED_BYTES ? ol_pool_get(&ep->domain->arrivals)
							 : malloc(sizeof(*arrival) + stored);
	if (!arrival) {
		/* The message is not counted, which is how its sender learns of the loss. */
		peer->conn.stats->rx[ol_class_of(envelope->kind)].messages--;
		ol_conn_fail(&peer->conn,
			     -ol_fail_system(ENOMEM, "keep a message that has no receive"),
			     "there is no memory here for its messages");
		return false;
	}
	arrival->match.tag = envelope->tag;
	arrival->match.source = envelope->source;
	arrival->rx = rx;
	arrival->data = envelope->data;
	arrival->length = envelope->length;
	arrival->kind = (uint32_t)envelope->kind;
	arrival->stored = (uint32_t)stored;
	arrival->session = rts ? peer->session.id : 0;
	arrival->token = peer->conn.token;
	ol_copy_bytes(arrival->body, rts ? rts : payload, stored);
	ol_match_keep(ol_matcher_for(rx->queue, envelope->kind), &arrival->match);

	ep->unexpected_count++;
	ep->unexpected_bytes += rts ? 0 : stored;
	ol_flow_tighten(peer);
	return true;
}

/* Frees an arrival that is in no list. */
static void release(struct arrival *arrival)
{
	struct ol_proto_ep *ep = arrival->rx->ep;

	ep->unexpected_count--;
	ep->unexpected_bytes -= arrival->session ? 0 : arrival->stored;
	if (arrival->stored <= POOLED_BYTES)
		ol_pool_put(&ep->domain->arrivals, arrival);
	else
		free(arrival);
	if (ep->flow.level)
		ol_flow_loosen(ep);
}

static struct ol_envelope envelope_of(const struct arrival *arrival)
{
	return (struct ol_envelope){arrival->kind, arrival->match.tag, arrival->data,
				    arrival->length, arrival->match.source};
}

/* The peer that sent this RTS, or NULL if that session has ended. */
static struct ol_peer *rts_sender(const struct arrival *arrival, struct ol_rts *rts)
{
	struct ol_peer *peer = ol_peer_find(arrival->rx->ep, arrival->match.source);

	memcpy(rts, arrival->body, arrival->stored);
	if (!peer || peer->session.id != arrival->session ||
	    (peer->conn.state != OL_CONN_READY && !ol_peer_resumes(peer)))
		return NULL;
	if (peer->conn.token != arrival->token)
		rts->remote_count = 0;
	return peer;
}

static void consume(struct arrival *arrival, struct ol_receive *receive)
{
	const struct ol_envelope envelope = envelope_of(arrival);
	struct ol_rts rts;

	if (arrival->session)
		ol_message_fetch(rts_sender(arrival, &rts), arrival->rx, receive, &envelope, &rts);
	else
		ol_receive_fill(arrival->rx, receive, &envelope, arrival->body);
	release(arrival);
}

static void discard(struct arrival *arrival)
{
	struct ol_rts rts;
	struct ol_peer *peer = arrival->session ? rts_sender(arrival, &rts) : NULL;

	if (peer)
		ol_send_done(peer, rts.id, ol_peer_is_closing(peer) ? FI_ENOTCONN : 0);
	release(arrival);
}

void ol_unexpected_feed(struct ol_receive_queue *queue, struct ol_receive *receive)
{
	struct ol_matcher *matcher = ol_matcher_for(queue, receive->flags);
	const struct ol_pattern pattern = receive->match.pattern;
	/* The receive is still posted for as long as this count has not changed. */
	const size_t posted = matcher->posted_count;

	for (struct ol_unexpected *message;
	     matcher->posted_count == posted && (message = ol_match_search(matcher, &pattern));) {
		ol_match_drop(matcher, message);
		consume(ol_container_of(message, struct arrival, match), receive);
	}
}

static struct arrival *take_claimed(struct ol_receive_queue *queue, const void *context)
{
	ol_list_for_each(node, &queue->claimed) {
		struct arrival *arrival = ol_container_of(node, struct arrival, match.order);

		if (arrival->claimant == context) {
			ol_list_unlink(node);
			return arrival;
		}
	}
	ol_warn("FI_CLAIM: no message was claimed with this context");
	return NULL;
}

int ol_unexpected_claim(struct ol_receive_queue *queue, struct ol_receive *receive)
{
	struct arrival *arrival = take_claimed(queue, receive->context);

	if (!arrival)
		return -FI_EINVAL;
	consume(arrival, receive);
	return 0;
}

int ol_unexpected_inspect(struct ol_rx *rx, const struct ol_request *request,
			  const struct ol_pattern *pattern)
{
	struct ol_matcher *matcher = ol_matcher_for(rx->queue, request->kind);
	struct ol_cqe cqe = {.entry = {.op_context = request->context}};
	struct arrival *arrival;

	if (request->flags & FI_PEEK) {
		struct ol_unexpected *message = ol_match_search(matcher, pattern);

		if (!message) {
			cqe.entry.flags = request->kind;
			cqe.entry.tag = request->tag;
			cqe.error = FI_ENOMSG;
			ol_rx_push(rx, cqe, 0);
			return 0;
		}
		if (request->flags & (FI_CLAIM | FI_DISCARD))
			ol_match_drop(matcher, message);
		arrival = ol_container_of(message, struct arrival, match);
	} else if (!(arrival = take_claimed(rx->queue, request->context))) {
		return -FI_EINVAL;
	}
	cqe.entry.flags = arrival->kind;
	cqe.entry.len = arrival->length;
	cqe.entry.data = arrival->data;
	cqe.entry.tag = arrival->match.tag;
	ol_rx_push(arrival->rx, cqe, arrival->match.source);
	if (request->flags & FI_DISCARD) {
		discard(arrival);
	} else if (request->flags & FI_CLAIM) {
		arrival->claimant = request->context;
		ol_list_append(&rx->queue->claimed, &arrival->match.order);
	}
	return 0;
}

/* `matcher` is NULL for the claimed list. */
static void purge_list(struct ol_list *list, struct ol_matcher *matcher, const struct ol_rx *rx)
{
	ol_list_for_each_safe(node, list) {
		struct arrival *arrival = ol_container_of(node, struct arrival, match.order);

		if (arrival->rx != rx)
			continue;
		if (matcher)
			ol_match_drop(matcher, &arrival->match);
		else
			ol_list_unlink(node);
		discard(arrival);
	}
}

void ol_unexpected_purge(struct ol_rx *rx)
{
	struct ol_receive_queue *queue = rx->queue;

	for (size_t i = 0; i < ol_count_of(queue->matchers); i++)
		purge_list(&queue->matchers[i].unexpected, &queue->matchers[i], rx);
	purge_list(&queue->claimed, NULL, rx);
}
