#include "proto/msg/fragment.h"

#include <stdlib.h>

#include "proto/core/flow.h"
#include "proto/msg/envelope.h"
#include "proto/msg/fetch.h"
#include "proto/msg/unexpected.h"
#include "stats/stats.h"

struct first_header {
	struct ol_wire_message message;
	uint64_t length;
};

/*
 * A fragment fits any link, since the connection may change in the middle of a message. They are of
 * one length, so that the receiver's copy of each overlaps with the sender's of the next.
 */
static size_t fragment_length(const struct ol_op *op)
{
	const size_t count = (op->length + OL_EAGER_MAX - 1) / OL_EAGER_MAX;

	return ol_min(op->length - op->sent,
		      ol_round_up((op->length + count - 1) / count, OL_CACHE_LINE));
}

static bool send_fragment(struct ol_op *op, const void *header, size_t header_length)
{
	struct ol_peer *peer = op->peer;
	const size_t length = fragment_length(op);
	/*
	 * Over a network the last fragment wakes the peer's engine, so that the copies overlap with
	 * its computing. On one host the wake-up would cost more than they do.
	 */
	const bool urgent = !peer->conn.link->attr.local || ol_message_wants_answer(op);
	char *frame = ol_reserve(peer, header_length + length);

	if (!frame)
		return false;
	ol_fill(op, op->sent, ol_pack(frame, header, header_length), length);
	op->sent += length;
	ol_commit(peer, header_length + length,
		  op->sent < op->length ? 0 : OL_FRAME_MESSAGE | (urgent ? OL_FRAME_URGENT : 0));
	return true;
}

static bool send_rest(struct ol_op *op)
{
	const struct ol_wire_header header = {.type = OL_MESSAGE_NEXT};

	while (op->sent < op->length)
		if (!send_fragment(op, &header, sizeof(header)))
			return false;
	if (ol_message_wants_answer(op))
		ol_await(op, OL_AWAITS_DONE);
	else
		ol_op_finish(op, 0);
	return true;
}

bool ol_fragments_send(struct ol_op *op)
{
	struct first_header header = {ol_message_header(op, OL_MESSAGE_FIRST), op->length};
	const bool rationed = ol_credit_applies(op->peer, op->length);

	if (!ol_message_wants_answer(op))
		header.message.header.id = 0;
	if ((rationed && !ol_credit_covers(op->peer, op->length)) ||
	    !send_fragment(op, &header, sizeof(header)))
		return false;
	op->send = send_rest;
	if (rationed)
		ol_credit_spend(op->peer, op->length);
	return send_rest(op);
}

/* Without a receive, the message is put together in a buffer. */
static struct ol_op *begin_unexpected(struct ol_peer *peer, const struct ol_envelope *envelope)
{
	struct ol_op *op = ol_op_new_for_peer(peer);

	if (!op)
		return NULL;
	op->buffer = malloc(envelope->length);
	if (!op->buffer) {
		ol_conn_fail(&peer->conn,
			     -ol_fail_system(ENOMEM, "keep a message that has no receive"),
			     "there is no memory here for its messages");
		return NULL;
	}
	op->length = envelope->length;
	ol_op_keep_envelope(op, envelope);
	ol_vector_set(&op->request.local, op->buffer, op->length);
	return op;
}

/* A receive may have been posted since the first fragment. */
static bool place_unexpected(const struct ol_op *op, struct ol_rx *rx)
{
	const struct ol_envelope envelope = ol_op_envelope(op);
	struct ol_receive *receive = op->peer->ep->closing ? NULL : ol_receive_find(rx, &envelope);

	if (!receive)
		return ol_unexpected_keep(op->peer, rx, &envelope, op->buffer, NULL);
	ol_receive_fill(rx, receive, &envelope, op->buffer);
	return true;
}

/* A message counts as received only when it is whole; see cm/delivery.h. */
static void end(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	struct ol_rx *rx =
		op->buffer ? ol_rx_for(peer, op->request.receive_context) : op->incoming.rx;

	if (!rx)
		return;
	ol_stats_count(&peer->conn.stats->rx[ol_class_of(op->request.kind)], op->incoming.length);
	op->answers = !op->buffer || place_unexpected(op, rx);
	ol_op_finish(op, 0);
}

static void store(struct ol_op *op, struct ol_reader payload)
{
	if (payload.left > op->incoming.length - op->moved) {
		ol_conn_reject(&op->peer->conn, "a fragment that lies outside its message");
		return;
	}
	/* The receive may be shorter than the message. */
	if (op->moved < op->length)
		ol_vector_scatter(&op->request.local, op->moved, payload.at,
				  ol_min(payload.left, op->length - op->moved));
	op->moved += payload.left;
	if (op->moved == op->incoming.length)
		end(op);
}

void ol_fragment_first_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct first_header header;

	if (!ol_unpack(&reader, &header, sizeof(header)) || !header.length ||
	    header.length > (peer->session.replays ? OL_FRAGMENTS_MAX : ol_fragments_max(peer)) ||
	    ol_op_find(peer, peer->fragmented, OL_AWAITS_FRAGMENT)) {
		ol_conn_reject(&peer->conn, "a malformed first fragment");
		return;
	}
	const struct ol_wire_message *message = &header.message;
	struct ol_rx *rx = ol_rx_for(peer, message->header.context);
	if (!rx)
		return;
	const struct ol_envelope envelope = ol_envelope_of(
		peer, message->header.flags, message->tag, message->data, header.length);
	struct ol_receive *receive = peer->ep->closing ? NULL : ol_receive_find(rx, &envelope);
	struct ol_op *op = receive ? ol_message_accept(peer, rx, receive, &envelope)
				   : begin_unexpected(peer, &envelope);
	if (!op)
		return;
	op->request.receive_context = message->header.context;
	op->remote_id = message->header.id;
	op->awaits = OL_AWAITS_FRAGMENT;
	peer->fragmented = op->id;
	/* If the rest never comes, the receive must fail. */
	ol_keepalive_watch(&peer->conn);
	store(op, reader);
}

void ol_fragment_next_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_op *op = ol_op_find(peer, peer->fragmented, OL_AWAITS_FRAGMENT);
	struct ol_reader reader = {frame, length};
	struct ol_wire_header header;

	if (op && ol_unpack(&reader, &header, sizeof(header)))
		store(op, reader);
	else
		ol_conn_reject(&peer->conn, "a fragment of no message");
}
