/* Acts on the steps that a peer sends, and on the end of its session. */
#include <stdlib.h>

#include "proto/connected/step.h"

static void on_request(struct ol_peer *peer, uint64_t nonce, struct ol_connect_data data)
{
	struct ol_listener *listener = peer->ep->connected.listener;
	const struct ol_connect_request request = {peer->name, nonce, peer->session.id};

	if (!listener || !listener->queue(listener, &request, data))
		ol_listener_answer(peer->ep, &request,
				   listener ? OL_CONNECT_BUSY : OL_CONNECT_REJECT, OL_NO_DATA);
}

static bool is_listener_of(const struct ol_connected *client, const struct ol_peer *peer)
{
	return client && client->state == OL_REQUESTING &&
	       peer->entry.key == ol_peer_id(peer->ep, &client->asking->listener);
}

static void on_answer(struct ol_connected *client, struct ol_peer *listener, unsigned step,
		      struct ol_connect_data data)
{
	if (step == OL_CONNECT_REJECT) {
		ol_connected_end(client, FI_ECONNREFUSED, data);
	} else if (step == OL_CONNECT_BUSY) {
		client->asking->waits_turn = true;
		ol_drop_session(listener);
	} else {
		client->asking->taken = true;
		client->asking->since = ol_now();
	}
}

/* False if the step is not one that this side waits for. */
static bool take_step(struct ol_peer *peer, unsigned step, uint64_t nonce,
		      struct ol_connect_data data)
{
	struct ol_connected *own = peer->rx ? peer->rx->connected : peer->ep->connected.client;

	if (!own || own->nonce != nonce)
		return false;
	if (step == OL_CONNECT_READY && own->state == OL_ACCEPTING) {
		ol_connected_begin(own, OL_NO_DATA);
	} else if (step == OL_CONNECT_ACCEPT && own->state == OL_REQUESTING) {
		ol_connected_attach(own, peer);
		ol_step_send(peer, OL_CONNECT_READY, nonce, OL_NO_DATA);
		ol_connected_begin(own, data);
	} else if (step < OL_CONNECT_ACCEPT && is_listener_of(own, peer)) {
		on_answer(own, peer, step, data);
	} else {
		return false;
	}
	return true;
}

void ol_connect_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_connect step;

	if (!ol_unpack(&reader, &step, sizeof(step)) || reader.left > OL_CONNECT_DATA_MAX ||
	    step.header.flags > OL_CONNECT_READY) {
		ol_conn_reject(&peer->conn, "a malformed step of connecting");
		return;
	}
	const struct ol_connect_data data = {reader.at, reader.left};

	if (step.header.flags == OL_CONNECT_REQUEST)
		on_request(peer, step.nonce, data);
	else if (take_step(peer, step.header.flags, step.nonce, data))
		return;
	else if (peer->rx)
		ol_conn_reject(&peer->conn, "a step of connecting out of turn");
	else
		ol_drop_session(peer); /* such as an ACCEPT for a client that has given up */
}

/* The other side's application may have refused, so only other causes are the user's to mend. */
static void fail_to_connect(struct ol_connected *connected, const struct ol_peer *peer)
{
	const int error = peer->conn.error;
	const bool refused =
		error == FI_ECONNREFUSED || error == FI_ECONNRESET || error == FI_ENOTCONN;

	if (!refused)
		free(ol_error_text(peer, error));
	ol_connected_end(connected,
			 !refused			     ? error
			 : connected->state == OL_REQUESTING ? FI_ECONNREFUSED
							     : FI_ECONNABORTED,
			 OL_NO_DATA);
}

void ol_connected_peer_lost(struct ol_peer *peer)
{
	struct ol_connected *client = peer->ep->connected.client;
	struct ol_connected *attached = peer->rx ? peer->rx->connected : NULL;

	peer->rx = NULL;
	peer->delivery = (struct ol_delivery){0};
	if (attached && attached->state == OL_CONNECTED) {
		/* After an orderly end the receives stay, for the application to cancel. */
		if (!peer->closing && !peer->said_goodbye && !attached->shares_queue)
			ol_receive_fail_all(attached->rx, peer);
		ol_connected_end(attached, 0, OL_NO_DATA);
	} else if (attached) {
		fail_to_connect(attached, peer);
	} else if (is_listener_of(client, peer) && !peer->closing &&
		   !(client->asking->taken && peer->said_goodbye)) {
		fail_to_connect(client, peer);
	}
}
