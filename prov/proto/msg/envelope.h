/* What the first frame of a message says about it, however its payload travels. */
#ifndef OL_PROTO_MSG_ENVELOPE_H
#define OL_PROTO_MSG_ENVELOPE_H

#include "proto/core/op.h"
#include "proto/msg/receive.h"

static inline struct ol_wire_message ol_message_header(const struct ol_op *op,
						       enum ol_frame_type type)
{
	return (struct ol_wire_message){ol_op_header(op, type), op->request.tag, op->request.data};
}

/* Whether an eager message completes only when the peer has answered it. */
static inline bool ol_message_wants_answer(const struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	if (peer->ep->options.datagram)
		return false;
	/*
	 * FI_TRANSMIT_COMPLETE needs no answer on a local link: a frame in shared memory outlives
	 * its sender.
	 */
	return (op->request.flags & FI_DELIVERY_COMPLETE) ||
	       ((op->request.flags & FI_TRANSMIT_COMPLETE) &&
		(!peer->conn.link->attr.local || peer->conn.channel != peer->conn.bottom));
}

/* `flags` are those of the frame's header. */
OL_INLINE struct ol_envelope ol_envelope_of(const struct ol_peer *peer, unsigned flags,
					    uint64_t tag, uint64_t data, uint64_t length)
{
	const bool tagged = flags & OL_WIRE_TAGGED;
	const bool has_data = flags & OL_WIRE_DATA;

	return (struct ol_envelope){
		.kind = FI_RECV | (tagged ? FI_TAGGED : FI_MSG) |
			(has_data ? FI_REMOTE_CQ_DATA : 0),
		.tag = tagged ? tag : 0,
		.data = has_data ? data : 0,
		.length = length,
		.source = peer->entry.key,
	};
}

/* An operation that receives a message keeps its envelope. */
static inline void ol_op_keep_envelope(struct ol_op *op, const struct ol_envelope *envelope)
{
	op->request.kind = envelope->kind;
	op->request.tag = envelope->tag;
	op->request.data = envelope->data;
	op->incoming.length = envelope->length;
}

static inline struct ol_envelope ol_op_envelope(const struct ol_op *op)
{
	return (struct ol_envelope){op->request.kind, op->request.tag, op->request.data,
				    op->incoming.length, op->peer->entry.key};
}

#endif
