#include "proto/cm/channel.h"

#include "proto/cm/delivery.h"
#include "proto/core/flow.h"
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
	const bool in_item = progress->in_work_item;
	bool was_engine = false;

	if (!bottom)
		return;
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
	if (conn->stats)
		ol_stats_close_peer(ol_conn_ep(conn)->stats, conn->stats);
	conn->stats = NULL;
}

void ol_conn_drop_channel(struct ol_conn *conn)
{
	ol_conn_stop_link(conn);
	ol_delivery_abandon(conn->peer);
	ol_conn_close_pipe(conn);
	ol_conn_destroy_channel(conn);
	ol_conn_close_stats(conn);
	conn->discards = false;
}
