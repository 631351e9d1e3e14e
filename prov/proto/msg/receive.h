/* Posted receives, and their completion. Used with the baton. */
#ifndef OL_PROTO_MSG_RECEIVE_H
#define OL_PROTO_MSG_RECEIVE_H

#include "proto/core/failure.h"
#include "proto/core/peer.h"
#include "proto/msg/match.h"

/* Receives and unexpected messages. Several endpoints may share one. */
struct ol_receive_queue {
	struct ol_matcher matchers[2]; /* untagged, tagged */
	struct ol_list claimed;
	struct ol_proto_domain *domain;
	size_t min_multi_recv;
};

/* A receive context: where an endpoint's messages are matched and reported. */
struct ol_rx {
	struct ol_receive_queue *queue;
	struct ol_proto_ep *ep; /* NULL for a shared queue's own context */
	/* Each may be NULL. */
	struct ol_cq *cq;
	struct ol_counter *counter;
	struct ol_counter *remote_reads;
	struct ol_counter *remote_writes;
	struct ol_connected *connected;
	bool selective;
	bool closing; /* it reports nothing more, though its endpoint goes on */
};

struct ol_receive {
	struct ol_posted match;
	void *context;
	uint64_t flags; /* the operation's, with FI_MSG or FI_TAGGED */
	struct ol_counter *deferred_counter;
	struct ol_vector buffer;
	uint64_t descriptor; /* as in struct ol_request */
	/* Of a multi-receive buffer. */
	size_t used;
	uint32_t pieces; /* messages that have a place in it and are not complete */
	bool exhausted;
};

/* A message, apart from its payload. */
struct ol_envelope {
	uint64_t kind; /* completion flags */
	uint64_t tag;
	uint64_t data;
	uint64_t length;
	uint64_t source;
};

void ol_receive_queue_init(struct ol_receive_queue *queue, struct ol_proto_domain *domain);

/* Drops the posted receives without completions. */
void ol_receive_queue_clear(struct ol_receive_queue *queue);

/* The same, and frees the queue. Its endpoints have closed. */
void ol_receive_queue_destroy(struct ol_receive_queue *queue);

/* True if a receive with this context was unmatched, and has now failed with FI_ECANCELED. */
bool ol_receive_cancel(struct ol_rx *rx, void *context);

/* Fails the unmatched receives that are directed at a peer, with its error and cause. */
void ol_receive_fail_from(struct ol_rx *rx, const struct ol_peer *peer);

/* Likewise for those that name no source, as on a connected endpoint. NULL cancels them. */
void ol_receive_fail_all(struct ol_rx *rx, const struct ol_peer *peer);

/*
 * Gives a message of `length` bytes its place in a receive, which leaves the queue unless it has
 * room for more. `place` may be shorter than the message.
 */
void ol_receive_take(struct ol_receive_queue *queue, struct ol_receive *receive, size_t length,
		     struct ol_vector *place);

/* Completes a message that was given `place`. `err_data` goes with an error; it may be NULL. */
void ol_receive_complete(struct ol_rx *rx, struct ol_receive *receive,
			 const struct ol_envelope *envelope, const struct ol_vector *place,
			 int error, struct ol_err_data *err_data);

/* ol_receive_take, a copy of the payload, and ol_receive_complete. */
void ol_receive_fill(struct ol_rx *rx, struct ol_receive *receive,
		     const struct ol_envelope *envelope, const void *payload);

/* Queues an entry for something that came from `source`, with its address if that is wanted. */
void ol_rx_push(struct ol_rx *rx, struct ol_cqe cqe, uint64_t source);

/* NULL, and the connection fails, if the endpoint has no such context. */
OL_INLINE struct ol_rx *ol_rx_for(struct ol_peer *peer, unsigned context)
{
	struct ol_rx *rx = !context		       ? peer->rx
			   : context < OL_ALL_CONTEXTS ? peer->ep->contexts[context]
						       : NULL;

	if (ol_unlikely(!rx))
		ol_conn_fail(&peer->conn, FI_ENORX,
			     "it sent to receive context %u, which is not enabled", context);
	return rx;
}

OL_INLINE struct ol_matcher *ol_matcher_for(struct ol_receive_queue *queue, uint64_t flags)
{
	return &queue->matchers[!!(flags & FI_TAGGED)];
}

/* The receive that a message would match, or NULL. */
OL_INLINE struct ol_receive *ol_receive_find(struct ol_rx *rx, const struct ol_envelope *envelope)
{
	struct ol_posted *posted = ol_match_find(ol_matcher_for(rx->queue, envelope->kind),
						 envelope->tag, envelope->source);

	return posted ? ol_container_of(posted, struct ol_receive, match) : NULL;
}

/* The short path of a plain receive. False if it must go through ol_receive_post. */
OL_INLINE bool ol_receive_post_short(struct ol_receive_queue *queue, void *buffer, size_t length,
				     void *descriptor, struct ol_pattern pattern, uint64_t flags,
				     void *context)
{
	struct ol_matcher *matcher = ol_matcher_for(queue, flags);
	struct ol_pool *pool = &queue->domain->receives;

	if (ol_unlikely(matcher->unexpected_count || !pool->free || ol_matcher_is_due(matcher)))
		return false;
	struct ol_receive *receive = ol_pool_get(pool);

	receive->match.pattern.tag = pattern.tag;
	receive->match.pattern.ignore = pattern.ignore;
	receive->match.pattern.source = pattern.source;
	receive->context = context;
	receive->flags = flags;
	receive->deferred_counter = NULL;
	receive->descriptor = (uintptr_t)descriptor;
	receive->buffer.length = length;
	receive->buffer.count = length != 0;
	receive->buffer.part[0] = (struct iovec){buffer, length};
	ol_match_post(matcher, &receive->match);
	return true;
}

#endif
