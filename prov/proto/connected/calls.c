/* What the application does to a connected endpoint or a listener. */
#include <stdlib.h>

#include "proto/connected/step.h"
#include "proto/core/op.h"
#include "proto/msg/linger.h"
#include "proto/msg/unexpected.h"

int ol_connected_request(struct ol_connected *connected, const struct ol_name *listener,
			 struct ol_connect_data data)
{
	struct ol_asking *asking = malloc(sizeof(*asking) + data.length);

	if (!asking)
		return ol_fail_system(ENOMEM, "connect");
	*asking =
		(struct ol_asking){.listener = *listener, .since = ol_now(), .length = data.length};
	ol_copy_bytes(asking->data, data.bytes, data.length);
	connected->asking = asking;
	connected->nonce = ol_random();
	if (!ol_connected_ask(connected)) {
		free(asking);
		connected->asking = NULL;
		return -FI_ENOMEM;
	}
	connected->state = OL_REQUESTING;
	connected->rx->ep->connected.client = connected;
	return 0;
}

/* Lets a teardown that is queued, or that another thread is running, go on. */
static void run_teardowns(struct ol_proto_ep *ep)
{
	ol_progress_await_work_item(&ep->domain->progress);
	ol_progress_pass(&ep->domain->progress);
}

int ol_connected_accept(struct ol_connected *connected, const struct ol_connect_request *request,
			struct ol_connect_data data)
{
	struct ol_proto_ep *ep = connected->rx->ep;
	struct ol_peer *peer;

	/* An earlier client at this address may have died unnoticed. */
	while ((peer = ol_peer_get(ep, &request->client, false)) &&
	       peer->conn.state != OL_CONN_IDLE) {
		ol_conn_fail(&peer->conn, FI_ECONNRESET, "another process has taken its address");
		run_teardowns(ep);
	}
	if (!peer)
		return -FI_ENOMEM;
	connected->nonce = request->nonce;
	connected->state = OL_ACCEPTING;
	ol_connected_attach(connected, peer);
	ol_step_send(peer, OL_CONNECT_ACCEPT, request->nonce, data);
	return 0;
}

void ol_listener_answer(struct ol_proto_ep *ep, const struct ol_connect_request *request,
			enum ol_connect_step step, struct ol_connect_data data)
{
	struct ol_peer *peer = ol_peer_find(ep, ol_peer_id(ep, &request->client));

	if (!peer || !peer->session.established || peer->session.id != request->session)
		return;
	/* The client now ends the session, which is no failure. */
	peer->closing |= !peer->rx;
	ol_step_send(peer, step, request->nonce, data);
}

int ol_connected_shut_down(struct ol_connected *connected, bool lingers)
{
	struct ol_proto_ep *ep = connected->rx->ep;
	const bool says_goodbye = lingers && connected->state == OL_CONNECTED;

	if (connected->peer)
		connected->peer->closing = true;
	if (!connected->shares_queue)
		ol_receive_fail_all(connected->rx, NULL);
	ol_unexpected_purge(connected->rx);
	if (connected->state == OL_REQUESTING)
		ol_connected_end(connected, FI_ECANCELED, OL_NO_DATA);
	if (says_goodbye && connected->peer)
		ol_say_goodbye(ep, connected->peer->entry.key);
	if (connected->peer)
		ol_conn_fail(&connected->peer->conn,
			     says_goodbye && connected->peer->conn.state == OL_CONN_READY
				     ? FI_ENOTCONN
				     : FI_ECANCELED,
			     "this side has ended the connection");
	while (connected->peer)
		run_teardowns(ep);
	const int error = ep->close_error;

	ep->close_error = 0;
	return error;
}

int ol_connected_close(struct ol_connected *connected, bool lingers)
{
	struct ol_proto_ep *ep = connected->rx->ep;

	/* A teardown that has left the baton holds operations that are in no peer's list. */
	ol_progress_await_work_item(&ep->domain->progress);
	connected->rx->closing = !connected->shares_queue;
	if (connected->peer) {
		ol_list_for_each(node, &connected->peer->ops) {
			struct ol_op *op = ol_container_of(node, struct ol_op, held);

			if (op->posted)
				op->report = NULL;
		}
	}
	const int error = ol_connected_shut_down(connected, lingers);

	ol_list_remove(&connected->tx->node);
	ep->connected.client = NULL;
	return error;
}
