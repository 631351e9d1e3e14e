/*
 * What waits to be sent to a peer. A receiver never waits for room: it queues its answer here. So
 * answers cannot be held up by requests, and two peers cannot block each other.
 */
#ifndef OL_PROTO_CORE_SENDQ_H
#define OL_PROTO_CORE_SENDQ_H

#include "base/causality.h"
#include "proto/core/op.h"
#include "proto/core/watch.h"

/* Requests that wait for one peer, past which a post gets -FI_EAGAIN. */
#define OL_SENDQ_MAX 1024

void ol_sendq_init(struct ol_proto_ep *ep);

/* Sends a posted operation now, or in its turn. */
void ol_sendq_request(struct ol_op *op);

/*
 * Sends a step that needs only room in the channel, now or ahead of the requests. The operation
 * leaves any list that it is in.
 */
void ol_sendq_reply(struct ol_op *op, bool (*send)(struct ol_op *op));

/* Queues bulk data, which is sent after replies and requests. */
void ol_sendq_stream(struct ol_op *op, bool (*send)(struct ol_op *op));

/* Has every pass look at the peer's send queue and CMA queue, until they are empty. */
void ol_sendq_wake(struct ol_peer *peer);

/* Arms a timer, with back-off, so that passes go on while any peer has something queued. */
void ol_sendq_retry_later(struct ol_proto_ep *ep);

/* Stops sending, when the connection ends. The operations stay in their lists. */
void ol_sendq_stop(struct ol_peer *peer);

/* Recomputes `short_limit`. */
void ol_sendq_update_short_limit(struct ol_peer *peer);

void ol_sendq_request_ended(struct ol_op *op);

void ol_send_control(struct ol_peer *peer, enum ol_frame_type type, uint32_t id, uint32_t value);
void ol_send_control_slow(struct ol_peer *peer, struct ol_wire_control control);

/* Sends a PING before the connection is ready, if there is room. */
bool ol_send_probe(struct ol_peer *peer);

/* Does nothing for id 0. */
static inline void ol_send_done(struct ol_peer *peer, uint32_t id, int error)
{
	if (id)
		ol_send_control(peer, OL_DONE, id, (uint32_t)error);
}

static inline void ol_sendq_remove(struct ol_op *op)
{
	if (op->in_requests)
		op->peer->sendq.queued_requests--;
	op->in_requests = false;
	ol_list_remove(&op->queued);
}

/* The operation has sent its part, and waits for these frames. */
static inline void ol_await(struct ol_op *op, unsigned awaits)
{
	ol_sendq_remove(op);
	op->awaits = (uint8_t)awaits;
}

static inline bool ol_sendq_empty(const struct ol_peer *peer)
{
	return ol_list_empty(&peer->sendq.requests) && ol_list_empty(&peer->sendq.replies) &&
	       ol_list_empty(&peer->sendq.streams);
}

OL_INLINE char *ol_reserve(struct ol_peer *peer, size_t length)
{
	return peer->conn.channel->reserve(peer->conn.channel, length);
}

/* Copies part of an operation's memory into the frame that was just reserved. */
static inline void ol_fill(const struct ol_op *op, size_t offset, void *room, size_t length)
{
	ol_vector_gather_or_stream(&op->request.local, offset, room, length,
				   op->peer->conn.channel->streaming);
}

OL_INLINE void ol_commit(struct ol_peer *peer, size_t length, unsigned flags)
{
	ol_causality_send(peer->name.incarnation);
	peer->conn.channel->commit(peer->conn.channel, length, flags);
}

/* The frame flag that a request's FI_MORE asks for. */
OL_INLINE unsigned ol_more(uint64_t flags)
{
	return flags & FI_MORE ? OL_FRAME_MORE : 0;
}

#endif
