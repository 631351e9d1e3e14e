#include "proto/msg/message.h"

#include "proto/core/flow.h"
#include "proto/msg/envelope.h"
#include "proto/msg/fetch.h"
#include "proto/msg/fragment.h"
#include "proto/msg/unexpected.h"

static bool send_eager(struct ol_op *op)
{
	struct ol_wire_message header = ol_message_header(op, OL_MESSAGE);
	const bool answered = ol_message_wants_answer(op);
	const bool rationed = ol_credit_applies(op->peer, op->length);

	if (rationed && !ol_credit_covers(op->peer, op->length))
		return false;
	char *frame = ol_reserve(op->peer, sizeof(header) + op->length);
	if (!frame)
		return false;
	if (!answered)
		header.header.id = 0;
	ol_fill(op, 0, ol_pack(frame, &header, sizeof(header)), op->length);
	ol_commit(op->peer, sizeof(header) + op->length,
		  OL_FRAME_MESSAGE | (answered ? OL_FRAME_URGENT : 0) | ol_more(op->request.flags));
	if (rationed)
		ol_credit_spend(op->peer, op->length);
	if (answered)
		ol_await(op, OL_AWAITS_DONE);
	else
		ol_op_finish(op, 0);
	return true;
}

static bool send_rts(struct ol_op *op)
{
	struct {
		struct ol_wire_message message;
		uint64_t length;
	} header = {ol_message_header(op, OL_MESSAGE_RTS), op->length};

	if (!ol_rts_send(op, &header, sizeof(header), OL_REG_REMOTE_READ,
			 OL_AWAITS_DONE | OL_AWAITS_CTS))
		return false;
	/*
	 * An inject that goes by rendezvous is fetched from a copy, so it completes now, and no
	 * fence waits for it.
	 */
	if (ol_message_is_owed(op) && !ol_message_wants_answer(op)) {
		if (op->report)
			op->report(op, 0);
		op->report = NULL;
		op->begun = false;
		ol_sendq_request_ended(op);
	}
	return true;
}

bool ol_message_send(struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	if (peer->ep->options.datagram) {
		if (sizeof(struct ol_wire_message) + op->length <= peer->conn.channel->frame_max)
			return send_eager(op);
		ol_op_finish(op, FI_EMSGSIZE);
		return true;
	}
	if (!(op->request.flags & FI_MATCH_COMPLETE)) {
		if (op->length <= ol_eager_limit(peer, peer->conn.eager_max))
			return send_eager(op);
		if (op->length <=
		    ol_eager_limit(peer, ol_fragments_best(peer, op->request.flags & OL_EXCHANGE)))
			return ol_fragments_send(op);
	}
	op->send = send_rts;
	return send_rts(op);
}

OL_INLINE struct ol_envelope open_envelope(struct ol_peer *peer, unsigned flags, uint64_t tag,
					   uint64_t data, uint64_t length)
{
	ol_stats_count(&peer->conn.stats->rx[flags & OL_WIRE_TAGGED], length);
	return ol_envelope_of(peer, flags, tag, data, length);
}

/* Whether a receive has a first buffer that is long enough, and makes one plain entry. */
OL_INLINE bool is_plain(const struct ol_rx *rx, const struct ol_receive *receive, size_t length)
{
	const uint64_t wanted = rx->selective ? FI_COMPLETION : 0;

	return (receive->flags & (FI_MULTI_RECV | OL_DEFERRED | wanted)) == wanted &&
	       receive->buffer.count && length <= receive->buffer.part[0].iov_len && rx->cq &&
	       !rx->ep->options.reports_source;
}

/* ol_receive_fill for such a receive. */
OL_INLINE void fill_plain(struct ol_rx *rx, struct ol_receive *receive,
			  const struct ol_envelope *envelope, const void *payload)
{
	struct ol_receive_queue *queue = rx->queue;
	void *buffer = receive->buffer.part[0].iov_base;
	void *context = receive->context;

	ol_match_unpost(ol_matcher_for(queue, envelope->kind), &receive->match);
	ol_pool_put(&queue->domain->receives, receive);
	ol_copy_bytes(buffer, payload, envelope->length);
	ol_cq_complete(rx->cq, context, envelope->kind, envelope->length, buffer, envelope->data,
		       envelope->tag);
	ol_counter_count(rx->counter, false);
}

static OL_NOINLINE void arrive_slow(struct ol_peer *peer, struct ol_wire_header header,
				    uint64_t tag, uint64_t data, const void *payload, size_t length)
{
	struct ol_rx *rx = ol_rx_for(peer, header.context);

	if (!rx)
		return;
	const struct ol_envelope envelope = open_envelope(peer, header.flags, tag, data, length);
	struct ol_receive *receive = peer->ep->closing ? NULL : ol_receive_find(rx, &envelope);

	if (receive && is_plain(rx, receive, length))
		fill_plain(rx, receive, &envelope, payload);
	else if (receive)
		ol_receive_fill(rx, receive, &envelope, payload);
	else if (!ol_unexpected_keep(peer, rx, &envelope, payload, NULL))
		return;
	if (header.id) {
		ol_send_done(peer, header.id, 0);
		ol_progress_request(&peer->ep->domain->progress, OL_URGENCY_PROMPT);
	}
}

/*
 * The short path: a message for the first context that wants no answer, and matches the oldest
 * receive. `tagged` is a constant.
 */
OL_INLINE bool arrive_short(struct ol_peer *peer, uint8_t tagged, uint8_t has_data, uint64_t tag,
			    uint64_t data, struct ol_reader payload)
{
	const struct ol_envelope envelope =
		ol_envelope_of(peer, tagged | has_data, tag, data, payload.left);
	struct ol_rx *rx = peer->rx;

	if (ol_unlikely(!rx || peer->ep->closing))
		return false;
	struct ol_posted *oldest =
		ol_match_oldest(&rx->queue->matchers[tagged], envelope.tag, envelope.source);
	struct ol_receive *receive =
		oldest ? ol_container_of(oldest, struct ol_receive, match) : NULL;

	if (ol_unlikely(!receive || !is_plain(rx, receive, payload.left)))
		return false;
	ol_stats_count(&peer->conn.stats->rx[tagged], payload.left);
	fill_plain(rx, receive, &envelope, payload.at);
	return true;
}

void ol_message_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	const unsigned flags_shift = 8 * offsetof(struct ol_wire_header, flags);
	struct ol_reader reader = {frame, length};
	struct ol_wire_header header;
	uint64_t word;
	uint64_t tag;
	uint64_t data;

	if (ol_unlikely(length < sizeof(struct ol_wire_message))) {
		ol_conn_reject(&peer->conn, "a message without its header");
		return;
	}
	ol_unpack(&reader, &word, sizeof(word));
	ol_unpack(&reader, &tag, sizeof(tag));
	ol_unpack(&reader, &data, sizeof(data));
	const uint8_t has_data = word >> flags_shift & OL_WIRE_DATA;
	const uint64_t rest = word & ~((uint64_t)OL_WIRE_DATA << flags_shift);

	if (ol_likely(rest == (OL_MESSAGE | (uint64_t)OL_WIRE_TAGGED << flags_shift))
		    ? arrive_short(peer, OL_WIRE_TAGGED, has_data, tag, data, reader)
		    : rest == OL_MESSAGE && arrive_short(peer, 0, has_data, tag, data, reader))
		return;
	memcpy(&header, &word, sizeof(header));
	arrive_slow(peer, header, tag, data, reader.at, reader.left);
}

void ol_message_rts_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_message message;
	struct ol_rts rts;
	uint64_t total;

	if (!ol_unpack(&reader, &message, sizeof(message)) ||
	    !ol_unpack(&reader, &total, sizeof(total)) ||
	    !ol_rts_unpack(&reader, message.header.id, total, &rts)) {
		ol_conn_reject(&peer->conn, "a malformed RTS");
		return;
	}
	struct ol_rx *rx = ol_rx_for(peer, message.header.context);
	if (!rx)
		return;
	const struct ol_envelope envelope =
		open_envelope(peer, message.header.flags, message.tag, message.data, total);
	struct ol_receive *receive = peer->ep->closing ? NULL : ol_receive_find(rx, &envelope);

	ol_flow_review(peer);
	if (receive)
		ol_message_fetch(peer, rx, receive, &envelope, &rts);
	else
		ol_unexpected_keep(peer, rx, &envelope, NULL, &rts);
}
