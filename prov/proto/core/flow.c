#include "proto/core/flow.h"

#include "proto/core/sendq.h"

/* Eager credits, as base-2 logarithms of bytes. No link has more in flight than the greatest. */
#define CREDIT_LEAST 6
#define CREDIT_GREATEST 20

_Static_assert(1 << CREDIT_LEAST == OL_ALWAYS_EAGER_MAX, "less would change nothing");

static uint8_t window_of(const struct ol_peer *peer)
{
	return peer->conn.link->attr.window_log;
}

static uint8_t log_of(uint64_t bytes)
{
	return 63 - __builtin_clzll(bytes | OL_ALWAYS_EAGER_MAX);
}

/* As on the wire, where 0 means any amount. */
uint8_t ol_flow_credit_log(const struct ol_peer *peer)
{
	return peer->rx_flow.told_log < window_of(peer) ? peer->rx_flow.told_log : 0;
}

static void tell(struct ol_peer *peer)
{
	const struct ol_wire_control control = {
		.header = {.type = OL_FLOW,
			   .flags = ol_flow_credit_log(peer),
			   .id = ++peer->rx_flow.told_serial},
		.value = peer->ep->flow.level,
	};

	peer->rx_flow.told_level = peer->ep->flow.level;
	ol_send_control_slow(peer, control);
	ol_keepalive_watch(&peer->conn);
}

static uint64_t granted_to(const struct ol_peer *peer)
{
	return peer->rx_flow.granted_log ? UINT64_C(1) << peer->rx_flow.granted_log : 0;
}

static void grant_credit(struct ol_peer *peer, uint8_t log)
{
	peer->ep->flow.granted -= granted_to(peer);
	peer->rx_flow.granted_log = peer->rx_flow.told_log = log;
	peer->ep->flow.granted += granted_to(peer);
}

static uint64_t for_each_peer(const struct ol_proto_ep *ep, uint64_t bytes)
{
	return bytes / ol_max(ep->peers.count, 1);
}

static uint8_t share_of(const struct ol_peer *peer)
{
	return ol_min(peer->ep->flow.share_log, window_of(peer));
}

/*
 * The eager credit that a peer can have now. It is less than a fair share while other peers have
 * yet to give theirs back, so that some is always left.
 */
static uint8_t affordable(const struct ol_peer *peer)
{
	const struct ol_proto_ep *ep = peer->ep;
	const uint64_t budget = ep->flow.level ? 0 : ep->domain->settings.unexpected_bytes / 2;
	const uint64_t taken = ol_min(ep->flow.granted - granted_to(peer), budget);

	return ol_min(share_of(peer), log_of(for_each_peer(ep, budget - taken)));
}

void ol_flow_review(struct ol_peer *peer)
{
	if (peer->conn.state != OL_CONN_READY || !peer->rx_flow.granted_log ||
	    peer->rx_flow.told_log < peer->rx_flow.granted_log ||
	    peer->rx_flow.told_log == share_of(peer))
		return;
	if (peer->rx_flow.told_log > share_of(peer)) {
		peer->rx_flow.told_log = share_of(peer);
		tell(peer);
		ol_send_control(peer, OL_PING, OL_CREDIT_RECLAIM_ID, 0);
	} else if (affordable(peer) > peer->rx_flow.told_log) {
		grant_credit(peer, affordable(peer));
		tell(peer);
	}
}

void ol_flow_credit_reclaimed(struct ol_peer *peer)
{
	grant_credit(peer, peer->rx_flow.told_log);
	ol_flow_review(peer);
}

/*
 * Sets each peer's fair share. The shares add up to half the budget, which leaves room for new
 * peers. They grow only by a factor of four or more, so that one peer that comes and goes does not
 * change them.
 */
static void share_out(struct ol_proto_ep *ep)
{
	const uint8_t log =
		ol_min(log_of(for_each_peer(ep, ep->domain->settings.unexpected_bytes / 4)),
		       CREDIT_GREATEST + 1);

	if (log != ep->flow.share_log + 1)
		ep->flow.share_log = log;
}

void ol_flow_open(struct ol_peer *peer)
{
	if (peer->ep->options.datagram || peer->parent)
		return;
	share_out(peer->ep);
	grant_credit(peer, affordable(peer));
}

void ol_flow_start(struct ol_peer *peer)
{
	ol_flow_review(peer);
	if (peer->ep->flow.level > peer->rx_flow.told_level && !peer->ep->options.datagram)
		tell(peer);
}

/* An OL_FLOW that was sent again may have undone the credit of the handshake. */
void ol_flow_resume(struct ol_peer *peer)
{
	tell(peer);
	ol_flow_review(peer);
}

void ol_flow_close(struct ol_peer *peer)
{
	grant_credit(peer, 0);
}

void ol_flow_tighten(struct ol_peer *peer)
{
	struct ol_proto_ep *ep = peer->ep;
	const struct ol_settings *settings = &ep->domain->settings;

	if (ep->unexpected_count >= settings->unexpected_count) {
		if (ep->flow.level != OL_FLOW_HOLD)
			ol_alert(
				"%zu messages have no receive, so senders are held back until some "
				"are received; if the job stalls, raise FI_ONLOAD_UNEXPECTED_COUNT",
				settings->unexpected_count);
		ep->flow.level = OL_FLOW_HOLD;
	} else if (ep->unexpected_bytes >= settings->unexpected_bytes / 2 && !ep->flow.level) {
		ep->flow.level = OL_FLOW_RNDV;
	}
	if (ep->flow.level > peer->rx_flow.told_level && !ep->options.datagram)
		tell(peer);
}

void ol_flow_loosen(struct ol_proto_ep *ep)
{
	const struct ol_settings *settings = &ep->domain->settings;
	enum ol_flow_level flow_level = ep->flow.level;

	if (ep->unexpected_count < settings->unexpected_count - settings->unexpected_count / 8)
		flow_level = ep->unexpected_bytes > settings->unexpected_bytes / 4 ? OL_FLOW_RNDV
										   : OL_FLOW_FREE;
	if (flow_level >= ep->flow.level)
		return;
	ep->flow.level = flow_level;
	ol_for_each_peer(peer, ep) {
		/* A peer that connected while credit was scarce may now get more. */
		ol_flow_review(peer);
		if (peer->rx_flow.told_level > flow_level)
			tell(peer);
	}
}

void ol_credit_set(struct ol_peer *peer, uint8_t log)
{
	peer->tx_flow.credit_log = log >= CREDIT_LEAST && log <= CREDIT_GREATEST ? log : 0;
}

void ol_flow_arrive(struct ol_peer *peer, const struct ol_wire_control *control)
{
	/* An unordered channel may deliver an older OL_FLOW after a newer one. */
	if ((int32_t)(control->header.id - peer->tx_flow.serial) <= 0)
		return;
	peer->tx_flow.serial = control->header.id;
	peer->tx_flow.level = ol_min(control->value, OL_FLOW_HOLD);
	ol_credit_set(peer, control->header.flags);
	if (peer->tx_flow.level == OL_FLOW_HOLD)
		ol_keepalive_watch(&peer->conn);
	ol_sendq_update_short_limit(peer);
}

/*
 * Renews the eager credit with a PING. Its answer comes after any OL_FLOW that the earlier messages
 * caused.
 */
static void ask_for_more(struct ol_peer *peer)
{
	if (peer->tx_flow.spent_when_asked)
		return;
	peer->tx_flow.spent_when_asked = peer->tx_flow.spent;
	ol_send_control(peer, OL_PING, OL_CREDIT_RENEW_ID, 0);
}

void ol_credit_renew(struct ol_peer *peer)
{
	peer->tx_flow.spent -= peer->tx_flow.spent_when_asked;
	peer->tx_flow.spent_when_asked = 0;
}

bool ol_credit_covers(struct ol_peer *peer, size_t length)
{
	if (peer->tx_flow.spent + length <= 1U << peer->tx_flow.credit_log)
		return true;
	ask_for_more(peer);
	return false;
}

void ol_credit_spend(struct ol_peer *peer, size_t length)
{
	peer->tx_flow.spent += (uint32_t)length;
	if (peer->tx_flow.spent > 1U << peer->tx_flow.credit_log >> 1)
		ask_for_more(peer);
}
