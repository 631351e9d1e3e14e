#include "proto/throttle.h"

#include "proto/liveness.h"
#include "proto/outbox.h"

/* Powers of two. From the last two on, a link's own window is the tighter bound. */
#define ALLOWANCE_LEAST 6
#define WINDOW_SHM 19
#define WINDOW_NETWORK 20

_Static_assert(1 << ALLOWANCE_LEAST == OL_UNTHROTTLED_MAX, "less would change nothing");

/* 0 if the peer needs none. */
static uint8_t allowance_for(const struct ol_peer *peer)
{
	const uint8_t log = peer->port->allowance_log;

	return log < (peer->link->kind == OL_LINK_SHM ? WINDOW_SHM : WINDOW_NETWORK) ? log : 0;
}

static void tell(struct ol_peer *peer)
{
	const struct ol_wire_control control = {
		.header = {.type = OL_THROTTLE,
			   .flags = allowance_for(peer),
			   .id = ++peer->told_serial},
		.value = peer->port->throttle,
	};

	peer->told_throttle = peer->port->throttle;
	ol_send_control_slowly(peer, control);
}

/* It grows only by two steps or more, so that a peer that comes and goes costs the rest nothing. */
static bool share_out(struct ol_port *port)
{
	const uint64_t share =
		port->core->settings.unexpected_bytes / 2 / ol_max(HASH_COUNT(port->peers), 1);
	const uint8_t log =
		ol_min(63 - __builtin_clzll(share | OL_UNTHROTTLED_MAX), WINDOW_NETWORK + 1);
	const uint8_t old = port->allowance_log;

	if (log == old || log == old + 1)
		return false;
	port->allowance_log = log;
	return true;
}

void ol_throttle_welcome(struct ol_peer *peer)
{
	struct ol_port *port = peer->port;

	if (port->options.datagram)
		return;
	const bool changed = share_out(port);

	if (port->throttle || allowance_for(peer))
		tell(peer);
	for (struct ol_peer *other = port->peers; changed && other; other = other->hh.next)
		if (other != peer && other->state == OL_PEER_READY &&
		    (other->told_serial || allowance_for(other)))
			tell(other);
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
	for (struct ol_peer *peer = port->peers; peer; peer = peer->hh.next)
		if (peer->told_throttle > throttle)
			tell(peer);
}

void ol_throttle_arrive(struct ol_peer *peer, const struct ol_wire_control *control)
{
	const uint8_t log = control->header.flags;

	/* An unordered channel may bring an older one later. */
	if ((int32_t)(control->header.id - peer->throttle_serial) <= 0)
		return;
	peer->throttle_serial = control->header.id;
	peer->throttle = ol_min(control->value, OL_THROTTLE_HOLD);
	peer->allowance_log = log >= ALLOWANCE_LEAST && log <= WINDOW_NETWORK ? log : 0;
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
