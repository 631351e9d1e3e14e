/* Makes this side's half of a channel, and joins the peer's half to it. */
#include <stdlib.h>

#include "proto/cm/channel.h"
#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/cm/paths.h"
#include "proto/cm/session.h"
#include "proto/core/failure.h"
#include "proto/core/flow.h"
#include "proto/core/trust.h"
#include "stats/stats.h"

#define WRITE_MAX (16 * OL_KIB)

static void channel_failed(void *owner, int error, const char *cause)
{
	struct ol_conn *conn = &((struct ol_peer *)owner)->conn;
	const bool of_path =
		error == FI_ETIMEDOUT || error == FI_ECONNRESET || error == FI_ENETDOWN;

	if (conn->handshake && conn->state != OL_CONN_FAILING) {
		conn->handshake->lost_path |= of_path && !conn->link->attr.local;
		ol_handshake_switch(conn, cause);
	} else if (of_path) {
		ol_conn_break(conn, error, cause);
	} else {
		ol_conn_fail(conn, error, "%s", cause);
	}
}

bool ol_half_create(struct ol_conn *conn, struct ol_path path)
{
	struct ol_handshake *handshake = conn->handshake;
	struct ol_peer *peer = conn->peer;
	struct ol_progress *progress = &peer->ep->domain->progress;
	struct ol_link *link = ol_path_link(peer->ep, path);
	const struct ol_name name = ol_path_name(peer, path);
	const bool replays = (peer->ep->config.wire.needs & OL_IN_ORDER) == OL_IN_ORDER;
	struct ol_channel *bottom = NULL;
	bool was_engine;

	/*
	 * Leave the idle state first: in it, a post would start a handshake and fi_av_remove would
	 * free the peer.
	 */
	if (conn->state != OL_CONN_FAILING)
		ol_conn_set_state(conn, OL_CONN_HELLO_SENT);
	conn->link = link;
	conn->path = path;
	handshake->param =
		(struct ol_conn_param){.token = (uint32_t)ol_random() | 1,
				       .flags = (ol_trust_begin(peer) ? 0 : OL_CONN_NO_RDMA) |
						(replays ? OL_CONN_REPLACEABLE : 0)};
	handshake->fds.fd[0] = handshake->fds.fd[1] = -1;
	handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	const int error =
		link->ops->create(link, &name, &handshake->param, &handshake->fds, &bottom);
	ol_progress_relock(progress, was_engine);
	handshake->busy = false;
	if (error) {
		ol_handshake_switch(conn, fi_strerror(-error));
		return false;
	}
	conn->bottom = bottom;
	conn->token = handshake->param.token;
	if (!peer->session.id)
		peer->session.id = conn->token;
	ol_flow_open(peer);
	return true;
}

static uint8_t rail_number(const struct ol_conn *conn)
{
	return conn->link->attr.local
		       ? 0
		       : 1 + ol_link_family(conn->link) * OL_RAILS_MAX + conn->path.local;
}

static void describe(struct ol_stats_peer *stats, const struct ol_conn *conn,
		     const struct ol_cm_msg *msg)
{
	const struct ol_link_host *host = &ol_conn_ep(conn)->host;
	const struct ol_name theirs = ol_path_name(conn->peer, conn->path);
	const struct ol_name own = ol_name_on_rail(&host->name, &host->rails,
						   ol_path_family(conn->path), conn->path.local);

	stats->incarnation = msg->from.incarnation;
	stats->rank = msg->rank;
	stats->rail = rail_number(conn);
	stats->lid = theirs.lid;
	stats->local_lid = own.lid;
	memcpy(stats->gid, theirs.gid, sizeof(stats->gid));
	memcpy(stats->local_gid, own.gid, sizeof(stats->local_gid));
	/* The host name is printed in messages, so only plain characters are kept. */
	for (size_t i = 0; i + 1 < sizeof(msg->host) && msg->host[i]; i++)
		stats->host[i] = msg->host[i] > ' ' && msg->host[i] <= '~' ? msg->host[i] : '?';
}

/* A lane's record is not published, since its parent counts the same transfers. */
static struct ol_stats_peer *make_stats(const struct ol_conn *conn)
{
	if (!conn->peer->parent)
		return ol_stats_open_peer(ol_conn_ep(conn)->stats, conn->link->kind);
	struct ol_stats_peer *stats = aligned_alloc(OL_CACHE_LINE, sizeof(*stats));

	return stats ? memset(stats, 0, sizeof(*stats)) : NULL;
}

/* A record is for one link and rail, so a session that moves to another gets a new one. */
static int open_stats(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	if (!conn->stats || conn->stats->link != conn->link->kind ||
	    conn->stats->rail != rail_number(conn)) {
		struct ol_stats_peer *stats = make_stats(conn);

		if (!stats)
			return -FI_ENOMEM;
		if (conn->stats)
			ol_delivery_carry_counts(conn->peer);
		ol_conn_close_stats(conn);
		conn->stats = stats;
	}
	describe(conn->stats, conn, msg);
	return 0;
}

static void adopt(struct ol_conn *conn, struct ol_channel *top, const struct ol_cm_msg *msg)
{
	struct ol_peer *peer = conn->peer;
	const struct ol_ep_upcalls *upcalls = peer->ep->upcalls;

	top->owner = peer;
	top->deliver = peer->parent ? upcalls->deliver_on_lane : upcalls->deliver;
	top->fail = channel_failed;
	conn->channel = top;
	conn->heard = false;
	conn->remote_token = msg->param.token;
	peer->session.replays = top != conn->bottom && ol_pipe_replays(top);
	ol_credit_set(peer, msg->credit_log);
	ol_trust_take_native_keys(peer, (msg->flags & OL_CM_NATIVE_KEYS) &&
						!(msg->param.flags & OL_CONN_NO_RDMA));
	/* A frame that may be sent again must fit any link. */
	conn->write_max =
		ol_min((peer->session.replays ? OL_FRAME_MIN : top->frame_max) - OL_WIRE_HEADER_MAX,
		       WRITE_MAX);
	conn->eager_max = ol_min(conn->write_max, OL_EAGER_MAX);
}

bool ol_half_join(struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	struct ol_peer *peer = conn->peer;
	struct ol_progress *progress = &peer->ep->domain->progress;
	const struct ol_link_ops *link = conn->link->ops;
	struct ol_channel *top = NULL;
	bool was_engine;

	if (!peer->parent && ((!peer->session.established && !ol_delivery_settle(peer, msg)) ||
			      !ol_session_join(peer, msg)))
		return false;
	conn->handshake->busy = true;
	ol_progress_unlock(progress, &was_engine);
	int error = link->join(conn->bottom, &msg->param, &arrival->fds);
	ol_progress_relock(progress, was_engine);
	conn->handshake->busy = false;
	if (!error)
		error = open_stats(conn, msg);
	if (!error)
		error = ol_pipe_open(peer->ep->pipeline, conn->bottom, &msg->wire, conn->token,
				     msg->param.token, peer->parent ? NULL : &peer->session.replay,
				     &top);
	if (!error) {
		adopt(conn, top, msg);
		error = link->start(conn->bottom);
	}
	if (error)
		ol_handshake_switch(conn, fi_strerror(-error));
	else if (peer->session.established && !peer->session.replays)
		ol_conn_reject(conn, "other stages than before");
	return !error;
}
