#include "proto/cm/channel.h"

#include <stdlib.h>

#include "proto/cm/delivery.h"
#include "proto/core/flow.h"
#include "proto/core/op.h"
#include "stats/stats.h"

void ol_conn_stop_link(struct ol_conn *conn)
{
	if (conn->bottom)
		conn->link->ops->stop(conn->bottom);
}

void ol_conn_close_pipe(struct ol_conn *conn)
{
	if (conn->channel && conn->channel != conn->bottom)
		ol_pipe_close(conn->channel);
	conn->channel = NULL;
}

void ol_conn_destroy_channel(struct ol_conn *conn)
{
	struct ol_progress *progress = &ol_conn_ep(conn)->domain->progress;
	struct ol_channel *bottom = conn->bottom;
	bool was_engine = false;

	if (!bottom)
		return;
	const bool in_item = progress->in_work_item && !conn->link->attr.destroys_with_baton;

	conn->bottom = NULL;
	ol_flow_close(conn->peer);
	if (in_item)
		ol_progress_unlock(progress, &was_engine);
	conn->link->ops->destroy(bottom);
	if (in_item)
		ol_progress_relock(progress, was_engine);
}

void ol_conn_close_stats(struct ol_conn *conn)
{
	if (conn->peer->parent)
		free(conn->stats);
	else if (conn->stats)
		ol_stats_close_peer(ol_conn_ep(conn)->stats, conn->stats);
	conn->stats = NULL;
}

static void save_frames(struct ol_conn *conn)
{
	if (!conn->channel)
		return;
	conn->peer->session.doubtful = conn->channel->unconfirmed(conn->channel);
	if (!ol_pipe_save(conn->channel))
		ol_conn_fail(conn, FI_ENOMEM, "there is no memory here for its frames");
	ol_conn_close_pipe(conn);
}

static void ignore(void *owner, const void *frame, size_t length)
{
}

void ol_conn_drop_channel(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;

	if (peer->session.replays) {
		/* A frame that came now would be acknowledged, and never delivered. */
		if (conn->bottom)
			conn->bottom->deliver = ignore;
		ol_conn_stop_link(conn);
		save_frames(conn);
	} else {
		ol_conn_stop_link(conn);
		ol_delivery_abandon(peer);
		ol_conn_close_pipe(conn);
		ol_conn_close_stats(conn);
		ol_peer_end_session(peer);
	}
	ol_conn_destroy_channel(conn);
	conn->discards = false;
}

void ol_conn_retire_channel(struct ol_conn *conn)
{
	struct ol_peer *peer = conn->peer;

	ol_conn_stop_link(conn);
	save_frames(conn);
	/* The adapter can reach their memory until the channel is destroyed, outside the baton. */
	ol_list_for_each(node, &peer->ops) {
		struct ol_op *op = ol_container_of(node, struct ol_op, held);

		op->busy |= op->reg_count != 0;
	}
	ol_conn_destroy_channel(conn);
	conn->token = 0;
	peer->ep->upcalls->restart(peer);
}
