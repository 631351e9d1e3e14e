#include "proto/core/flow.h"

#include "proto/cm/keepalive.h"
#include "proto/core/sendq.h"

/* Base-2 logarithms of bytes. From the last two on, a link's own window is the tighter bound. */
#define ALLOWANCE_LEAST 6
#define WINDOW_SHM 19
#define WINDOW_NETWORK 20

_Static_assert(1 << ALLOWANCE_LEAST == OL_UNTHROTTLED_MAX, "less would change nothing");

static uint8_t window_of(const struct ol_peer *peer)
{
	return peer->link->kind == OL_LINK_SHM ? WINDOW_SHM : WINDOW_NETWORK;
}

static uint8_t log_of(uint64_t bytes)
{
	return 63 - __builtin_clzll(bytes | OL_UNTHROTTLED_MAX);
}

/* As on the wire, where 0 means any amount. */
uint8_t ol_throttle_allowance(const struct ol_peer *peer)
{
	return peer->told_log < window_of(peer) ? peer->told_log : 0;
}

static void tell(struct ol_peer *peer)
{
	const struct ol_wire_control control = {
		.header = {.type = OL_THROTTLE,
			   .flags = ol_throttle_allowance(peer),
			   .id = ++peer->told_serial},
		.value = peer->port->throttle,
	};

	peer->told_throttle = peer->port->throttle;
	ol_send_control_slowly(peer, control);
	ol_liveness_watch(peer);
}

static uint64_t granted_to(const struct ol_peer *peer)
{
	return peer->granted_log ? UINT64_C(1) << peer->granted_log : 0;
}

static void grant(struct ol_peer *peer, uint8_t log)
{
	peer->port->granted -= granted_to(peer);
	peer->granted_log = peer->told_log = log;
	peer->port->granted += granted_to(peer);
}

static uint64_t for_each_peer(const struct ol_port *port, uint64_t bytes)
{
	return bytes / ol_max(port->peers.count, 1);
}

static uint8_t share_of(const struct ol_peer *peer)
{
	return ol_min(peer->port->share_log, window_of(peer));
}

/* Less than its share while others have yet to give theirs back, so that some is always left. */
static uint8_t affordable(const struct ol_peer *peer)
{
	const struct ol_port *port = peer->port;
	const uint64_t budget = port->throttle ? 0 : port->core->settings.unexpected_bytes / 2;
	const uint64_t taken = ol_min(port->granted - granted_to(peer), budget);

	return ol_min(share_of(peer), log_of(for_each_peer(port, budget - taken)));
}

void ol_throttle_review(struct ol_peer *peer)
{
	if (peer->state != OL_PEER_READY || !peer->granted_log ||
	    peer->told_log < peer->granted_log || peer->told_log == share_of(peer))
		return;
	if (peer->told_log > share_of(peer)) {
		peer->told_log = share_of(peer);
		tell(peer);
		ol_send_control(peer, OL_PING, OL_RECALL_ID, 0);
	} else if (affordable(peer) > peer->told_log) {
		grant(peer, affordable(peer));
		tell(peer);
	}
}

void ol_throttle_recalled(struct ol_peer *peer)
{
	grant(peer, peer->told_log);
	ol_throttle_review(peer);
}

/*
 * The shares come to half the budget, which leaves room for newcomers. They grow only by two steps
 * or more, so that a peer that comes and goes costs the rest nothing.
 */
static void share_out(struct ol_port *port)
{
	const uint8_t log =
		ol_min(log_of(for_each_peer(port, port->core->settings.unexpected_bytes / 4)),
		       WINDOW_NETWORK + 1);

	if (log != port->share_log + 1)
		port->share_log = log;
}

void ol_throttle_admit(struct ol_peer *peer)
{
	if (peer->port->options.datagram)
		return;
	share_out(peer->port);
	grant(peer, affordable(peer));
}

void ol_throttle_welcome(struct ol_peer *peer)
{
	ol_throttle_review(peer);
	if (peer->port->throttle > peer->told_throttle && !peer->port->options.datagram)
		tell(peer);
}

void ol_throttle_forget(struct ol_peer *peer)
{
	grant(peer, 0);
}

void ol_throttle_tighten(struct ol_peer *peer)
{
	struct ol_port *port = peer->port;
	const struct ol_settings *settings = &port->core->settings;

	if (port->unexpected_count >= settings->unexpected_count) {
		if (port->throttle != OL_THROTTLE_HOLD)
			ol_alert(
				"%zu messages have no receive, so senders are held back until some "
				"are received; if the job stalls, raise FI_ONLOAD_UNEXPECTED_COUNT",
				settings->unexpected_count);
		port->throttle = OL_THROTTLE_HOLD;
	} else if (port->unexpected_bytes >= settings->unexpected_bytes / 2 && !port->throttle) {
		port->throttle = OL_THROTTLE_OFFERS;
	}
	if (port->throttle > peer->told_throttle && !port->options.datagram)
		tell(peer);
}

void ol_throttle_loosen(struct ol_port *port)
{
	const struct ol_settings *settings = &port->core->settings;
	enum ol_throttle throttle = port->throttle;

	if (port->unexpected_count < settings->unexpected_count - settings->unexpected_count / 8)
		throttle = port->unexpected_bytes > settings->unexpected_bytes / 4
				   ? OL_THROTTLE_OFFERS
				   : OL_THROTTLE_NONE;
	if (throttle >= port->throttle)
		return;
	port->throttle = throttle;
	ol_for_each_peer(peer, port) {
		/* One that came meanwhile was allowed next to nothing. */
		ol_throttle_review(peer);
		if (peer->told_throttle > throttle)
			tell(peer);
	}
}

void ol_allowance_set(struct ol_peer *peer, uint8_t log)
{
	peer->allowance_log = log >= ALLOWANCE_LEAST && log <= WINDOW_NETWORK ? log : 0;
}

void ol_throttle_arrive(struct ol_peer *peer, const struct ol_wire_control *control)
{
	/* An unordered channel may bring an older one later. */
	if ((int32_t)(control->header.id - peer->throttle_serial) <= 0)
		return;
	peer->throttle_serial = control->header.id;
	peer->throttle = ol_min(control->value, OL_THROTTLE_HOLD);
	ol_allowance_set(peer, control->header.flags);
	if (peer->throttle == OL_THROTTLE_HOLD)
		ol_liveness_watch(peer);
	ol_outbox_update_gate(peer);
}

/* The answer follows any throttle that the messages before it have earned. */
static void ask_for_more(struct ol_peer *peer)
{
	if (peer->spent_when_asked)
		return;
	peer->spent_when_asked = peer->spent;
	ol_send_control(peer, OL_PING, OL_ALLOWANCE_ID, 0);
}

void ol_allowance_renew(struct ol_peer *peer)
{
	peer->spent -= peer->spent_when_asked;
	peer->spent_when_asked = 0;
}

bool ol_allowance_covers(struct ol_peer *peer, size_t length)
{
	if (peer->spent + length <= 1U << peer->allowance_log)
		return true;
	ask_for_more(peer);
	return false;
}

void ol_allowance_spend(struct ol_peer *peer, size_t length)
{
	peer->spent += (uint32_t)length;
	if (peer->spent > 1U << peer->allowance_log >> 1)
		ask_for_more(peer);
}
