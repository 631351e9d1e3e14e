#include "proto/cm/keepalive.h"

#include <stdio.h>

#include "proto/cm/cm_msg.h"
#include "proto/core/sendq.h"

#define ASK_EVERY 16 /* ticks, at the rarest */

void ol_keepalive_discount_absence(const struct ol_proto_ep *ep, const struct ol_timer *timer,
				   uint64_t now, uint64_t *heard_at)
{
	const uint64_t missed_at = timer->deadline + 2 * ol_keepalive_interval(ep);

	if (now <= missed_at)
		return;
	/*
	 * If everything that arrived has been read, only the excess lateness is discounted: a
	 * caller that always polls rarely must still time out. Otherwise an answer may be waiting,
	 * so the silence starts anew.
	 */
	*heard_at = ep->domain->progress.caught_up ? ol_min(now, *heard_at + now - missed_at) : now;
}

/*
 * Whether this side waits for the peer: for an operation, or for flow control to let it send again.
 */
static bool is_awaited(const struct ol_conn *conn)
{
	return !ol_list_empty(&conn->peer->ops) || conn->peer->tx_flow.level == OL_FLOW_HOLD;
}

/*
 * Sends HELLO to find out whether another process has taken the address over. That process would
 * drop frames in silence, but it refuses a CM message.
 */
static void ask_who_is_there(const struct ol_conn *conn)
{
	struct ol_cm_msg hello =
		ol_cm_msg_make(ol_conn_ep(conn), OL_CM_HELLO, &conn->peer->name, conn->token);

	ol_cm_msg_send(ol_conn_ep(conn), conn->link, &conn->peer->name, &hello, NULL);
}

/*
 * Only a frame counts as hearing the peer; an acknowledgement of the stages does not. On a reliable
 * channel one PING is enough, since it is resent.
 */
static bool needs_ping(struct ol_conn *conn, bool silence_counts)
{
	if (conn->link->attr.local || !ol_list_empty(&conn->peer->sendq.replies))
		return false;
	if (conn->channel->drained(conn->channel))
		return is_awaited(conn);
	return (!conn->keepalive.pinged || !(conn->channel->gives & OL_RELIABLE)) &&
	       (silence_counts || is_awaited(conn));
}

/*
 * True at ever longer intervals, since each question adds to the load of a peer that is only busy.
 */
static bool is_time_to_ask(struct ol_conn *conn)
{
	const unsigned ticks = ++conn->keepalive.silent_ticks;

	if (ticks == 2 * ASK_EVERY)
		conn->keepalive.silent_ticks = ASK_EVERY;
	return ticks > 1 && !(ticks & (ticks - 1));
}

static bool read_backlog(const struct ol_conn *conn, struct ol_pipe_backlog *backlog)
{
	return conn->state == OL_CONN_READY && !conn->link->attr.detects_death &&
	       conn->channel != conn->bottom && ol_pipe_backlog(conn->channel, backlog) &&
	       backlog->oldest_bytes;
}

/*
 * Whether the same packet has been the oldest unacknowledged one for a whole tick. Frames from the
 * peer then do not show that ours reach it: a path may drop only long packets, or only one way.
 */
static bool is_stuck(struct ol_conn *conn)
{
	const uint16_t before = conn->keepalive.oldest_packet;
	struct ol_pipe_backlog backlog;

	if (!read_backlog(conn, &backlog))
		return false;
	conn->keepalive.oldest_packet = (uint16_t)backlog.oldest;
	return conn->keepalive.oldest_packet == before;
}

static void time_out(struct ol_conn *conn, double seconds)
{
	struct ol_pipe_backlog backlog;
	char cause[128];

	if (!read_backlog(conn, &backlog) || !backlog.peer_answers) {
		ol_conn_fail(conn, FI_ETIMEDOUT, "no answer for %.1f s over %s", seconds,
			     ol_link_names[conn->link->kind]);
		return;
	}
	snprintf(cause, sizeof(cause),
		 "it answers, but for %.1f s a packet of %u bytes has not reached it over %s",
		 seconds, backlog.oldest_bytes, ol_link_names[conn->link->kind]);
	ol_conn_fail_with(conn, FI_ETIMEDOUT, cause,
			  "lower the interface's MTU to the path's, or let ICMP through");
}

static void check(struct ol_conn *conn, uint64_t now)
{
	const uint64_t timeout = ol_conn_ep(conn)->domain->settings.peer_timeout;
	const struct ol_link_ops *link = conn->link->ops;
	/* An adapter acknowledges for a process that is busy, and the kernel answers for shm. */
	const bool silence_counts =
		!conn->link->attr.detects_death && !(conn->peer->name.flags & OL_NAME_CALLER);

	if (link->alive && !link->alive(conn->bottom)) {
		conn->peer->gone = conn->link->attr.local;
		ol_conn_fail(conn, FI_ECONNRESET, "its process has ended");
	} else if (silence_counts && now > conn->keepalive.heard_at + timeout) {
		time_out(conn, (double)timeout / OL_SECOND);
	} else if (needs_ping(conn, silence_counts)) {
		conn->keepalive.pinged = true;
		ol_send_control(conn->peer, OL_PING, 0, 0);
	}
	if (conn->link->attr.by_ip && is_time_to_ask(conn))
		ask_who_is_there(conn);
}

static void keepalive_tick(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, keepalive.tick);
	const uint64_t now = ol_now();

	ol_list_for_each_safe(node, &ep->keepalive.watched) {
		struct ol_conn *conn = ol_container_of(node, struct ol_conn, node);

		if (!is_stuck(conn) && conn->heard) {
			ol_keepalive_note_heard(conn, now);
		} else {
			ol_keepalive_discount_absence(ep, timer, now, &conn->keepalive.heard_at);
			check(conn, now);
		}
		/*
		 * A connection that needs keep-alives stays watched while it is in use, or the next
		 * send would leave the short path only to start the watch again.
		 */
		if (conn->state == OL_CONN_READY && !is_awaited(conn) &&
		    (!conn->heard || conn->link->attr.detects_death) &&
		    conn->channel->drained(conn->channel)) {
			ol_list_remove(node);
			ol_sendq_update_short_limit(conn->peer);
		}
		conn->heard = false;
	}
	if (!ol_list_empty(&ep->keepalive.watched))
		ol_keepalive_arm(ep, now);
}

void ol_keepalive_init(struct ol_proto_ep *ep)
{
	ol_list_init(&ep->keepalive.watched);
	ol_timer_init(&ep->keepalive.tick, keepalive_tick);
}

void ol_keepalive_probe(struct ol_conn *conn)
{
	if (conn->link->attr.local) {
		conn->keepalive.heard_at = ol_now();
		check(conn, conn->keepalive.heard_at);
		return;
	}
	ol_keepalive_start(conn);
	ol_send_control(conn->peer, OL_PING, 0, 0);
}
