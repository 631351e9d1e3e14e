/* Tagged and untagged messages: eager in one frame, or by rendezvous. */
#ifndef OL_PROTO_MSG_MESSAGE_H
#define OL_PROTO_MSG_MESSAGE_H

#include "proto/core/flow.h"
#include "proto/core/sendq.h"
#include "proto/msg/receive.h"
#include "proto/rndv/rndv.h"
#include "stats/stats.h"

/* An operation's `send`. */
bool ol_message_send(struct ol_op *op);

/* Whether it is an inject, which the application counts as sent even while its RTS waits. */
static inline bool ol_message_is_owed(const struct ol_op *op)
{
	return op->inject_copy && (op->request.kind & FI_SEND) &&
	       !(op->request.flags & FI_MATCH_COMPLETE);
}

void ol_message_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_message_rts_arrive(struct ol_peer *peer, const void *frame, size_t length);

/*
 * The short path, for a message that wants no answer. False if it must go through the send queue.
 */
OL_INLINE bool ol_message_send_short(struct ol_peer *peer, uint8_t context, uint8_t flags,
				     uint64_t tag, uint64_t data, const void *payload,
				     size_t length, unsigned frame_flags)
{
	const size_t frame_length = sizeof(struct ol_wire_message) + length;
	const uint64_t header = OL_MESSAGE | flags << 8 * offsetof(struct ol_wire_header, flags) |
				context << 8 * offsetof(struct ol_wire_header, context);

	if (ol_unlikely(length >= peer->short_limit) && !ol_credit_spend_short(peer, length))
		return false;
	char *frame = ol_reserve(peer, frame_length);
	if (ol_unlikely(!frame))
		return false;
	/* Word by word, for the reason given at ol_cq_complete. */
	frame = ol_pack(frame, &header, sizeof(header));
	frame = ol_pack(frame, &tag, sizeof(tag));
	frame = ol_pack(frame, &data, sizeof(data));
	ol_copy_or_stream(frame, payload, length, &peer->conn.channel->streaming);
	ol_commit(peer, frame_length, OL_FRAME_MESSAGE | frame_flags);
	ol_stats_count(&peer->conn.stats->tx[flags & OL_WIRE_TAGGED], length);
	ol_stats_count_size(peer->ep->stats, length);
	return true;
}

_Static_assert(OL_CLASS_MSG == 0 && (int)OL_CLASS_TAGGED == (int)OL_WIRE_TAGGED, "see above");

#endif
