#include "proto/msg/message.h"

#include "proto/core/flow.h"
#include "proto/msg/fetch.h"
#include "proto/msg/unexpected.h"

static struct ol_wire_message header_of(const struct ol_op *op, enum ol_frame_type type)
{
	return (struct ol_wire_message){ol_op_header(op, type), op->request.tag, op->request.data};
}

static bool wants_answer(const struct ol_op *op)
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

static bool send_eager(struct ol_op *op)
{
	struct ol_wire_message header = header_of(op, OL_MESSAGE);
	const bool answered = wants_answer(op);
	const bool rationed = ol_credit_applies(op->peer, op->length);

	if (rationed && !ol_credit_covers(op->peer, op->length))
		return false;
	char *frame = ol_reserve(op->peer, sizeof(header) + op->length);
	if (!frame)
		return false;
	if (!answered)
		header.header.id = 0;
	ol_vector_gather(&op->request.local, 0, ol_pack(frame, &header, sizeof(header)),
			 op->length);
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
	} header = {header_of(op, OL_MESSAGE_RTS), op->length};

	if (!ol_rts_send(op, &header, sizeof(header), OL_REG_REMOTE_READ,
			 OL_AWAITS_DONE | OL_AWAITS_CTS))
		return false;
	/*
	 * An inject that goes by rendezvous is fetched from a copy, so it completes now, and no
	 * fence waits for it.
	 */
	if (ol_message_is_owed(op) && !wants_answer(op)) {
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
	if (op->length <= ol_eager_limit(peer) && !(op->request.flags & FI_MATCH_COMPLETE))
		return send_eager(op);
	op->send = send_rts;
	return send_rts(op);
}

OL_INLINE struct ol_envelope open_envelope(struct ol_peer *peer, unsigned flags, uint64_t tag,
					   uint64_t data, uint64_t length)
{
	const bool tagged = flags & OL_WIRE_TAGGED;
	const bool has_data = flags & OL_WIRE_DATA;

	ol_stats_count(&peer->conn.stats->rx[tagged], length);
	return (struct ol_envelope){
		.kind = FI_RECV | (tagged ? FI_TAGGED : FI_MSG) |
			(has_data ? FI_REMOTE_CQ_DATA : 0),
		.tag = tagged ? tag : 0,
		.data = has_data ? data : 0,
		.length = length,
		.source = peer->entry.key,
	};
}

OL_INLINE struct ol_receive *find_receive(struct ol_rx *rx, const struct ol_envelope *envelope)
{
	struct ol_posted *posted = ol_match_find(ol_matcher_for(rx->queue, envelope->kind),
						 envelope->tag, envelope->source);

	return posted ? ol_container_of(posted, struct ol_receive, match) : NULL;
}

/* ol_receive_fill for the common case: a first buffer that is long enough, and one plain entry. */
OL_INLINE bool fill_short(struct ol_rx *rx, struct ol_receive *receive,
			  const struct ol_envelope *envelope, const void *payload)
{
	const uint64_t wanted = rx->selective ? FI_COMPLETION : 0;

	if (ol_unlikely((receive->flags & (FI_MULTI_RECV | OL_DEFERRED | wanted)) != wanted ||
			!receive->buffer.count ||
			envelope->length > receive->buffer.part[0].iov_len || !rx->cq ||
			rx->ep->options.reports_source))
		return false;
	void *buffer = receive->buffer.part[0].iov_base;

	ol_copy_bytes(buffer, payload, envelope->length);
	ol_match_unpost(ol_matcher_for(rx->queue, envelope->kind), &receive->match);
	ol_cq_complete(rx->cq, receive->context, envelope->kind, envelope->length, buffer,
		       envelope->data, envelope->tag);
	ol_counter_count(rx->counter, false);
	ol_pool_put(&rx->queue->domain->receives, receive);
	return true;
}

static OL_NOINLINE void arrive_slow(struct ol_peer *peer, struct ol_rx *rx, uint32_t id,
				    struct ol_receive *receive, const struct ol_envelope *envelope,
				    const void *payload)
{
	if (receive)
		ol_receive_fill(rx, receive, envelope, payload);
	else if (!ol_unexpected_keep(peer, rx, envelope, payload, NULL))
		return;
	if (id) {
		ol_send_done(peer, id, 0);
		ol_progress_request(&peer->ep->domain->progress, OL_URGENCY_PROMPT);
	}
}

void ol_message_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_header header;
	uint64_t tag;
	uint64_t data;

	if (ol_unlikely(length < sizeof(struct ol_wire_message))) {
		ol_conn_reject(&peer->conn, "a message without its header");
		return;
	}
	ol_unpack(&reader, &header, sizeof(header));
	ol_unpack(&reader, &tag, sizeof(tag));
	ol_unpack(&reader, &data, sizeof(data));

	struct ol_rx *rx = ol_rx_for(peer, header.context);
	if (ol_unlikely(!rx))
		return;
	const struct ol_envelope envelope =
		open_envelope(peer, header.flags, tag, data, reader.left);
	struct ol_receive *receive = peer->ep->closing ? NULL : find_receive(rx, &envelope);

	/*
	 * The general path gets a copy of the envelope, so that the original can stay in registers.
	 */
	if (ol_unlikely(!receive || header.id || !fill_short(rx, receive, &envelope, reader.at)))
		arrive_slow(peer, rx, header.id, receive,
			    &(struct ol_envelope){envelope.kind, envelope.tag, envelope.data,
						  envelope.length, envelope.source},
			    reader.at);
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
	struct ol_receive *receive = peer->ep->closing ? NULL : find_receive(rx, &envelope);

	ol_flow_review(peer);
	if (receive)
		ol_message_fetch(peer, rx, receive, &envelope, &rts);
	else
		ol_unexpected_keep(peer, rx, &envelope, NULL, &rts);
}
