#include "proto/cm/teardown.h"

#include <stdlib.h>

#include "proto/cm/channel.h"
#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/failover.h"
#include "proto/core/finish.h"

static void collect_doomed(struct ol_peer *peer, struct ol_list *doomed)
{
	ol_list_init(doomed);
	ol_list_for_each_safe(node, &peer->ops) {
		const struct ol_op *op = ol_container_of(node, struct ol_op, held);

		/* A request that was posted after the failure waits for the next connection. */
		if (op->in_requests && op->serial > peer->failed_after && !peer->ep->closing &&
		    !peer->ep->options.connected)
			continue;
		ol_list_unlink(node);
		ol_list_append(doomed, node);
	}
}

static void fail_doomed(struct ol_list *doomed, int error)
{
	while (!ol_list_empty(doomed)) {
		struct ol_op *op = ol_list_first(doomed, struct ol_op, held);

		/* The channel is destroyed, so no RDMA is using the operation's memory. */
		op->busy = false;
		ol_op_finish(op, error);
	}
}

static void reset_peer(struct ol_peer *peer)
{
	ol_peer_end_session(peer);
	peer->closing = false;
	peer->tx_flow = (struct ol_tx_flow){0};
	peer->rx_flow = (struct ol_rx_flow){0};
	if (peer->ep->options.socket_names) {
		/* Another process may take the address over. */
		peer->name = ol_name_socket_form(&peer->name);
		peer->gone = peer->said_goodbye = false;
		free(peer->rails);
		peer->rails = NULL;
	}
}

static void reset_conn(struct ol_conn *conn)
{
	ol_conn_close_stats(conn);
	free(conn->cause);
	conn->cause = NULL;
	conn->token = 0;
	conn->cma_denied = conn->discards = false;
	ol_work_item_cancel(&conn->teardown);
	ol_conn_set_state(conn, OL_CONN_IDLE);
}

static void tear_down(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;
	struct ol_list doomed;

	ol_conn_stop_link(conn);
	collect_doomed(peer, &doomed);
	const bool lost_messages = ol_delivery_assess(peer, &doomed);
	const bool failed = ol_peer_is_unreachable(peer) || ol_delivery_bars(peer, &peer->name);

	ol_cm_abandon(conn);
	ol_conn_close_pipe(conn);
	ol_sendq_stop(peer);
	ol_list_remove(&conn->node);
	ol_conn_destroy_channel(conn);
	fail_doomed(&doomed, peer->closing ? FI_ECANCELED : conn->error);
	if (!peer->parent)
		peer->ep->upcalls->lost(peer, failed);
	if (lost_messages)
		ol_delivery_report(peer);
	if (peer->ep->options.connected && !peer->parent)
		peer->ep->upcalls->disconnected(peer);
	reset_peer(peer);
	reset_conn(conn);
}

void ol_conn_tear_down(struct ol_conn *conn)
{
	/* The pieces on lanes go first, since their operations must outlast them. */
	ol_for_each_lane(lane, conn->peer)
		if (lane->conn.state == OL_CONN_FAILING)
			tear_down(&lane->conn);
	tear_down(conn);
}

void ol_conn_suspend(struct ol_conn *conn)
{
	if (!conn->bottom)
		return;
	ol_work_item_cancel(&conn->teardown);
	ol_sendq_stop(conn->peer);
	ol_list_remove(&conn->node);
	ol_conn_retire_channel(conn);
	ol_failover_note_break(conn->peer);
}

void ol_conn_resume(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;

	if (conn->state == OL_CONN_BROKEN ||
	    (conn->state == OL_CONN_IDLE && (!ol_list_empty(&peer->sendq.requests) ||
					     peer->delivery.state == OL_DELIVERY_UNCONFIRMED)))
		ol_cm_connect(conn);
	ol_peer_release(peer);
}

void ol_conn_run_teardown(struct ol_work_item *teardown)
{
	struct ol_conn *conn = ol_container_of(teardown, struct ol_conn, teardown);

	if (conn->state == OL_CONN_BROKEN)
		ol_conn_suspend(conn);
	else
		ol_conn_tear_down(conn);
	ol_conn_resume(conn);
}
