#include "proto/cm/delivery.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/core/op.h"

static uint32_t count_messages(const struct ol_stats_flow *flows)
{
	return (uint32_t)(flows[OL_CLASS_MSG].messages + flows[OL_CLASS_TAGGED].messages);
}

uint32_t ol_delivery_received(const struct ol_peer *peer)
{
	return peer->session.earlier_received + count_messages(peer->conn.stats->rx);
}

static uint32_t count_sent(const struct ol_peer *peer)
{
	return peer->session.earlier_sent + count_messages(peer->conn.stats->tx);
}

void ol_delivery_carry_counts(struct ol_peer *peer)
{
	peer->session.earlier_sent = count_sent(peer);
	peer->session.earlier_received = ol_delivery_received(peer);
}

static bool has_unconfirmed(const struct ol_peer *peer)
{
	struct ol_channel *channel = peer->conn.channel;

	return channel ? channel->unconfirmed(channel) : peer->session.doubtful;
}

void ol_delivery_acknowledge(struct ol_peer *peer, uint32_t received)
{
	peer->delivery.acknowledged = true;
	peer->delivery.sent = received;
}

/* Records the counts of a session that was established, and says what they show. */
static enum ol_delivery_state record_counts(struct ol_peer *peer)
{
	const struct ol_delivery told = peer->delivery;
	const uint32_t sent = count_sent(peer);

	peer->delivery = (struct ol_delivery){
		.incarnation = (uint32_t)peer->name.incarnation,
		.connection = ol_delivery_connection(peer),
		.sent = sent,
		.received = ol_delivery_received(peer),
	};
	if (told.acknowledged)
		return told.sent == sent ? OL_DELIVERY_COMPLETE : OL_DELIVERY_LOST;
	if (!sent || !has_unconfirmed(peer))
		return OL_DELIVERY_COMPLETE;
	/* A connected endpoint has no further handshake that could bring the count. */
	return ol_peer_is_unreachable(peer) || peer->ep->options.connected
		       ? OL_DELIVERY_LOST
		       : OL_DELIVERY_UNCONFIRMED;
}

/* The peer may have sent messages before this side finished the handshake. */
static bool was_used(const struct ol_peer *peer)
{
	return peer->session.established || (peer->conn.channel && peer->conn.heard);
}

void ol_delivery_abandon(struct ol_peer *peer)
{
	if (was_used(peer) && !peer->ep->options.datagram && !peer->parent)
		record_counts(peer);
}

static void add_loss_to_cause(struct ol_peer *peer)
{
	char text[OL_LINE_MAX];

	if (!peer->conn.cause)
		return;
	snprintf(text, sizeof(text), "%s. Completed sends to it may not have arrived",
		 peer->conn.cause->bytes);
	free(peer->conn.cause);
	peer->conn.cause = ol_err_data_make(text, strlen(text) + 1);
}

/* What the loss of a connection's operations means for delivery. */
struct failed_ops {
	bool unsent_message;
	bool silent_inject; /* the application counts it as sent, and its failure makes no entry */
};

static struct failed_ops survey(struct ol_proto_ep *ep, const struct ol_list *doomed)
{
	struct failed_ops found = {false};

	ol_list_for_each(node, &ep->transmitters)
		ol_container_of(node, struct ol_tx, node)->told = false;
	ol_list_for_each(node, doomed) {
		const struct ol_op *op = ol_container_of(node, struct ol_op, held);

		if (!op->posted)
			continue;
		found.unsent_message |= op->in_requests && (op->request.kind & FI_SEND);
		if (op->report && !ep->closing)
			op->request.sender->told = true;
		else if (!(op->request.kind & FI_READ))
			found.silent_inject |= op->request.flags & FI_INJECT;
	}
	return found;
}

bool ol_delivery_assess(struct ol_peer *peer, const struct ol_list *doomed)
{
	struct ol_proto_ep *ep = peer->ep;
	struct ol_delivery *delivery = &peer->delivery;

	if (ep->options.datagram || ep->host.closing || peer->parent ||
	    peer->conn.error == FI_ECANCELED)
		return false;
	const struct failed_ops found = survey(ep, doomed);
	bool lost;

	if (was_used(peer)) {
		const enum ol_delivery_state state = record_counts(peer);

		delivery->state = state;
		lost = state == OL_DELIVERY_LOST;
	} else {
		/*
		 * The handshake that was to bring the peer's count has failed, or has refuted ours.
		 */
		lost = delivery->state == OL_DELIVERY_UNCONFIRMED;
	}
	/* A socket address that has never answered may be a server that is yet to start. */
	if (found.unsent_message && !(peer->name.flags & OL_NAME_SOCKET)) {
		lost |= delivery->state == OL_DELIVERY_UNCONFIRMED;
		delivery->incarnation = (uint32_t)peer->name.incarnation;
		delivery->state = OL_DELIVERY_LOST;
	}
	if (lost)
		delivery->state = OL_DELIVERY_LOST;
	/* If both ends are closing, nobody wanted the messages that were still on their way. */
	if (!(lost || found.silent_inject) ||
	    (ol_peer_is_closing(peer) && peer->conn.error == FI_ENOTCONN))
		return false;
	add_loss_to_cause(peer);
	return true;
}

void ol_delivery_report(struct ol_peer *peer)
{
	struct ol_proto_ep *ep = peer->ep;

	if (ol_peer_is_closing(peer)) {
		ol_ep_note_undelivered(ep, peer->conn.error, peer->conn.cause);
		return;
	}
	free(ol_error_text(peer, peer->conn.error));
	ol_list_for_each(node, &ep->transmitters) {
		const struct ol_tx *tx = ol_container_of(node, struct ol_tx, node);
		const struct ol_request lost = {
			.kind = FI_SEND, .cq = tx->cq, .counter = tx->sends};

		/*
		 * A context whose operation failed has been told already. It gets no second entry,
		 * because Open MPI before 4.1.7 crashes on an entry with no context.
		 */
		if (!tx->told && (!ep->options.connected || tx->peer == peer))
			ol_report_transmit_error(peer, &lost, peer->conn.error);
	}
}

bool ol_delivery_settle(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	struct ol_delivery *delivery = &peer->delivery;

	if (ol_delivery_bars(peer, &msg->from)) {
		ol_delivery_refuse(peer);
		return false;
	}
	/* A peer that does not have our address forgets its count with the connection. */
	if (delivery->connection && delivery->connection == msg->last_connection)
		delivery->state = delivery->sent == msg->last_received ? OL_DELIVERY_COMPLETE
								       : OL_DELIVERY_UNCONFIRMED;
	if (delivery->state != OL_DELIVERY_UNCONFIRMED) {
		delivery->state = OL_DELIVERY_COMPLETE;
		return true;
	}
	if (delivery->incarnation == (uint32_t)msg->from.incarnation) {
		ol_conn_fail(&peer->conn, FI_ECONNRESET,
			     "the connection broke with messages on their way");
	} else {
		/*
		 * The lost messages were for the process that had this address before, so the new
		 * one is not barred.
		 */
		peer->name = ol_name_socket_form(&peer->name);
		ol_conn_fail(&peer->conn, FI_ECONNRESET, "another process has taken its address");
	}
	return false;
}

void ol_delivery_refuse(struct ol_peer *peer)
{
	ol_conn_fail_with(&peer->conn, FI_ECONNABORTED,
			  "an earlier message to it was lost, and no later one may take its place",
			  "to begin anew, remove its address and insert it again");
}
