#include "proto/connected/step.h"

#include <stdlib.h>

#include "proto/cm/cm.h"
#include "proto/core/finish.h"
#include "proto/core/sendq.h"
#include "proto/core/trust.h"

static bool send_frame(struct ol_op *op)
{
	char *frame = ol_reserve(op->peer, op->length);

	if (!frame)
		return false;
	ol_pack(frame, op->buffer, op->length);
	ol_commit(op->peer, op->length, OL_FRAME_URGENT);
	ol_op_finish(op, 0);
	return true;
}

void ol_step_send(struct ol_peer *peer, enum ol_connect_step step, uint64_t nonce,
		  struct ol_connect_data data)
{
	const struct ol_wire_connect header = {{.type = OL_CONNECT, .flags = step}, nonce};
	struct ol_proto_ep *ep = peer->ep;

	if (peer->conn.state == OL_CONN_IDLE)
		ol_cm_connect(&peer->conn);
	struct ol_op *op = ol_op_new_for_peer(peer);

	if (!op)
		return;
	op->length = sizeof(header) + data.length;
	op->buffer = malloc(op->length);
	if (!op->buffer) {
		ol_conn_fail(&peer->conn, -ol_fail_system(ENOMEM, "connect"), "no memory");
		return;
	}
	ol_copy_bytes(ol_pack(op->buffer, &header, sizeof(header)), data.bytes, data.length);
	op->request.kind = op->request.flags = 0;
	op->send = send_frame;
	ol_sendq_request(op);
	if (ep->options.connected && !ol_timer_armed(&ep->connected.tick))
		ol_timer_arm(&ep->domain->progress.timers, &ep->connected.tick,
			     ol_now() + OL_CONNECTED_TICK);
}

void ol_drop_session(struct ol_peer *peer)
{
	peer->closing = true;
	ol_conn_fail(&peer->conn, FI_ECANCELED, "this side has ended the connection");
}

bool ol_connected_ask(struct ol_connected *connected)
{
	struct ol_asking *asking = connected->asking;
	struct ol_peer *listener = ol_peer_get(connected->rx->ep, &asking->listener, false);

	asking->waits_turn = !listener || listener->conn.state == OL_CONN_FAILING;
	if (!asking->waits_turn)
		ol_step_send(listener, OL_CONNECT_REQUEST, connected->nonce,
			     (struct ol_connect_data){asking->data, asking->length});
	return listener;
}

static void stop_asking(struct ol_connected *connected)
{
	struct ol_proto_ep *ep = connected->rx->ep;
	struct ol_peer *listener =
		connected->asking ? ol_peer_find(ep, ol_peer_id(ep, &connected->asking->listener))
				  : NULL;

	if (listener && listener != connected->peer)
		ol_drop_session(listener);
	free(connected->asking);
	connected->asking = NULL;
}

void ol_connected_attach(struct ol_connected *connected, struct ol_peer *peer)
{
	connected->rx->connected = connected;
	connected->peer = peer;
	peer->rx = connected->rx;
	if (peer->conn.state == OL_CONN_READY)
		ol_trust_review(peer);
}

void ol_connected_begin(struct ol_connected *connected, struct ol_connect_data data)
{
	stop_asking(connected);
	connected->state = OL_CONNECTED;
	connected->tx->peer = connected->peer;
	connected->changed(connected, 0, data);
}

void ol_connected_end(struct ol_connected *connected, int error, struct ol_connect_data data)
{
	const bool was_connected = connected->state == OL_CONNECTED;

	stop_asking(connected);
	connected->state = OL_DISCONNECTED;
	connected->peer = connected->tx->peer = NULL;
	connected->changed(connected, was_connected ? 0 : error, data);
}
