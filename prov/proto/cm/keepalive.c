#include "proto/cm/keepalive.h"

#include <stdio.h>

#include "proto/cm/ask.h"
#include "proto/cm/death.h"
#include "proto/cm/failover.h"
#include "proto/cm/notice.h"
#include "proto/cm/paths.h"
#include "proto/cm/ports.h"
#include "proto/core/sendq.h"

#define ALWAYS_FITS 1100 /* bytes of a packet */
#define SUSPECT_LOSSES 4 /* of one packet, after which the MTU is probed */
#define ASK_EVERY 16	 /* ticks, at the rarest */
/* A lane is cheap to lose, and its owner's transfers wait for it. */
#define OWN_LANE_TIMEOUT (450 * OL_MS)
/* For so long a silent peer whose neighbours answer is taken to be busy. */
#define BUSY_TIME (5 * OL_SECOND)
/* An endpoint sends so many PINGs a tick, and others only after so long a silence. */
#define PINGS_AT_ONCE 4
#define PING_LATEST (4 * OL_SECOND)
#define PEERS_LANE_TIMEOUT (5 * OL_SECOND)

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
	struct ol_cm_msg hello = ol_cm_msg_for(conn->peer, OL_CM_HELLO, conn->token);

	ol_path_send(conn->peer, conn->path, &hello, NULL);
}

/*
 * An adapter should report a peer that has gone, but Soft-RoCE can stop in the middle of its
 * retries. The peer's host may still tell that its port is closed.
 */
static void ask_its_host(struct ol_conn *conn)
{
	const enum ol_link_kind kind = ol_conn_ep(conn)->cm.kinds[OL_RAIL_IP];
	struct ol_cm_msg hello = ol_cm_msg_for(conn->peer, OL_CM_HELLO, conn->token);

	ol_paths_ask(conn->peer, kind, ol_paths_to(conn->peer, kind), OL_FIRST_PAIR, &hello);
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

/* Returns the remedy. */
static const char *describe_silence(const struct ol_conn *conn, uint64_t time, char *cause,
				    size_t size)
{
	const double seconds = (double)time / OL_SECOND;
	struct ol_pipe_backlog backlog;

	if (!read_backlog(conn, &backlog) || !backlog.peer_answers) {
		snprintf(cause, size, "no answer for %.1f s over %s", seconds,
			 ol_link_names[conn->link->kind]);
		return ol_remedy_for(FI_ETIMEDOUT);
	}
	snprintf(cause, size,
		 "it answers, but for %.1f s a packet of %u bytes has not reached it over %s",
		 seconds, backlog.oldest_bytes, ol_link_names[conn->link->kind]);
	return "lower the interface's MTU to the path's, or let ICMP through";
}

static uint64_t timeout_of(const struct ol_peer *peer)
{
	if (peer->parent)
		return peer->lane < OL_RAILS_MAX ? OWN_LANE_TIMEOUT : PEERS_LANE_TIMEOUT;
	return peer->ep->domain->settings.peer_timeout;
}

/* Whether the peer's process is there and does nothing, as under a debugger. */
static bool is_stopped(const struct ol_conn *conn)
{
	struct ol_pipe_backlog backlog;

	return ol_peer_resumes(conn->peer) &&
	       !(read_backlog(conn, &backlog) && backlog.peer_answers) &&
	       ol_host_answers(conn->peer);
}

/* False if the silence has ended the connection. */
static bool bear_silence(struct ol_conn *conn, uint64_t silence)
{
	const uint64_t timeout = timeout_of(conn->peer);
	const uint64_t time = ol_min(timeout, OL_NOTICE_TIME);
	char cause[128];

	if (silence > time / 2 && is_stopped(conn)) {
		conn->keepalive.heard_at += silence - time / 2;
		return true;
	}
	if (silence <= time)
		return true;
	const char *remedy =
		describe_silence(conn, silence > timeout ? timeout : time, cause, sizeof(cause));

	if (silence > timeout)
		ol_conn_fail_with(conn, FI_ETIMEDOUT, cause, remedy);
	else
		ol_notice_outage(conn->peer, cause, remedy);
	return silence <= timeout;
}

/* Where many peers are slow at once, a PING to each at every tick would slow them further. */
static bool may_ping(const struct ol_conn *conn, uint64_t now)
{
	return ol_conn_ep(conn)->keepalive.pings < PINGS_AT_ONCE ||
	       now > conn->keepalive.heard_at + ol_min(PING_LATEST, timeout_of(conn->peer) / 4);
}

static void check(struct ol_conn *conn, uint64_t now)
{
	const struct ol_link_ops *link = conn->link->ops;
	/* An adapter acknowledges for a process that is busy, and the kernel answers for shm. */
	const bool silence_counts =
		!conn->link->attr.detects_death && !(conn->peer->name.flags & OL_NAME_CALLER);

	if (link->alive && !link->alive(conn->bottom)) {
		conn->peer->gone = conn->link->attr.local;
		ol_conn_break(conn, FI_ECONNRESET, "its process has ended");
		return;
	}
	if (silence_counts && !bear_silence(conn, now - ol_min(conn->keepalive.heard_at, now)))
		return;
	if (may_ping(conn, now) && needs_ping(conn, silence_counts)) {
		ol_conn_ep(conn)->keepalive.pings++;
		conn->keepalive.pinged = true;
		ol_send_control(conn->peer, OL_PING, 0, 0);
	}
}

/* A connection with no other path to try has only `ask_who_is_there`. */
static bool has_other_paths(const struct ol_conn *conn)
{
	const struct ol_proto_ep *ep = ol_conn_ep(conn);

	return !conn->peer->parent &&
	       ((ep->host.name.flags & conn->peer->name.flags & OL_NAME_VERBS) ||
		ep->host.rails.further[OL_RAIL_IP] || conn->peer->rails ||
		ep->cm.fallback_kind != OL_LINK_KINDS);
}

/*
 * Whether other peers have been heard over the same path since this one fell silent. Questions
 * would then only add to its load.
 */
static bool seems_busy(const struct ol_conn *conn, uint64_t now)
{
	return conn->link->attr.by_ip && now < conn->keepalive.heard_at + BUSY_TIME &&
	       ol_path_heard_at(conn->peer, conn->path) >
		       conn->keepalive.heard_at + ol_keepalive_interval(ol_conn_ep(conn));
}

static void note_heard(struct ol_conn *conn, uint64_t now)
{
	const struct ol_name name = ol_path_name(conn->peer, conn->path);

	ol_keepalive_note_heard(conn, now);
	if (conn->link->attr.by_ip)
		ol_ports_note_heard(ol_conn_ep(conn), conn->path, &name);
}

/*
 * Short packets get through and a long one does not. A new connection cuts the saved frames to fit.
 */
static void probe_mtu(struct ol_conn *conn)
{
	struct ol_pipe_backlog backlog;

	if (!conn->link->ops->probe_mtu || !ol_peer_resumes(conn->peer) ||
	    !read_backlog(conn, &backlog) || backlog.oldest_losses < SUSPECT_LOSSES ||
	    backlog.oldest_bytes < ALWAYS_FITS)
		return;
	if (conn->link->ops->probe_mtu(conn->bottom, !conn->keepalive.probes_mtu))
		ol_conn_break(conn, FI_EMSGSIZE, "the path drops long packets");
	conn->keepalive.probes_mtu = true;
}

static void tend(struct ol_conn *conn, const struct ol_timer *timer, uint64_t now)
{
	const bool stuck = is_stuck(conn);

	conn->keepalive.probes_mtu &= stuck;
	/* The count wraps to a late tick, so that the first ones come only once. */
	if (!stuck)
		conn->keepalive.stuck_ticks = 0;
	else if (!++conn->keepalive.stuck_ticks)
		conn->keepalive.stuck_ticks = 1U << 15;
	if (!stuck && conn->heard) {
		note_heard(conn, now);
		return;
	}
	ol_keepalive_discount_absence(ol_conn_ep(conn), timer, now, &conn->keepalive.heard_at);
	check(conn, now);
	if (stuck)
		probe_mtu(conn);
	if (conn->state != OL_CONN_READY || seems_busy(conn, now))
		return;
	if (stuck && has_other_paths(conn))
		ol_failover_look_around(conn);
	else if (conn->link->attr.by_ip && !conn->peer->parent && is_time_to_ask(conn))
		ask_who_is_there(conn);
	else if (conn->link->attr.detects_death && !conn->link->attr.local && !conn->peer->parent &&
		 is_time_to_ask(conn))
		ask_its_host(conn);
}

static void keepalive_tick(struct ol_timer *timer)
{
	struct ol_proto_ep *ep = ol_container_of(timer, struct ol_proto_ep, keepalive.tick);
	const uint64_t now = ol_now();

	ep->keepalive.pings = 0;
	ol_list_for_each_safe(node, &ep->keepalive.watched) {
		struct ol_conn *conn = ol_container_of(node, struct ol_conn, node);

		if (conn->state == OL_CONN_READY)
			tend(conn, timer, now);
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
