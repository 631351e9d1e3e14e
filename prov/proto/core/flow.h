/*
 * Keeps what a receiver holds for messages with no receive within its limits. From half the limit
 * on payload it has senders offer their messages. The other half is for what is on its way by
 * then: the links' windows, or if the peers are too many for that, an allowance for each.
 *
 * A peer may act on an allowance until it has heard of a lower one, so the difference goes to no
 * other peer until it has answered.
 */
#ifndef OL_PROTO_CORE_FLOW_H
#define OL_PROTO_CORE_FLOW_H

#include "proto/core/peer.h"

/* So much is kept in the place of an offer, so nothing would be gained by offering it. */
#define OL_UNTHROTTLED_MAX 64

/* The ids of pings, which no operation has. */
enum {
	OL_ALLOWANCE_ID = 1, /* its answer renews an allowance */
	OL_RECALL_ID,	     /* its answer shows that a lower one was heard */
};

/* The receiver's side: when a peer gets a channel, has connected, and loses the channel. */
void ol_throttle_admit(struct ol_peer *peer);
void ol_throttle_welcome(struct ol_peer *peer);
void ol_throttle_forget(struct ol_peer *peer);
uint8_t ol_throttle_allowance(const struct ol_peer *peer);
/* Moves its allowance towards its share. Call it on any sign that it could use more. */
void ol_throttle_review(struct ol_peer *peer);
void ol_throttle_recalled(struct ol_peer *peer);
/* When a message was kept, and when one was let go. */
void ol_throttle_tighten(struct ol_peer *peer);
void ol_throttle_loosen(struct ol_port *port);

/* The sender's side. */
void ol_throttle_arrive(struct ol_peer *peer, const struct ol_wire_control *control);
void ol_allowance_set(struct ol_peer *peer, uint8_t log);
void ol_allowance_renew(struct ol_peer *peer);
/* False if the message must wait until earlier ones are known to have arrived. */
bool ol_allowance_covers(struct ol_peer *peer, size_t length);
void ol_allowance_spend(struct ol_peer *peer, size_t length);

/* The longest message that may be sent whole. */
static inline size_t ol_whole_max(const struct ol_peer *peer)
{
	if (peer->throttle)
		return OL_UNTHROTTLED_MAX;
	return peer->allowance_log ? ol_min(peer->eager_max, 1U << peer->allowance_log)
				   : peer->eager_max;
}

/* For the short path: spends from an allowance, unless it is time to ask for more. */
OL_INLINE bool ol_allowance_spend_plain(struct ol_peer *peer, size_t length)
{
	if (!peer->direct_limit || peer->throttle || !peer->allowance_log ||
	    length > peer->eager_max ||
	    peer->spent + length > 1U << peer->allowance_log >> !peer->spent_when_asked)
		return false;
	peer->spent += (uint32_t)length;
	return true;
}

static inline bool ol_allowance_applies(const struct ol_peer *peer, size_t length)
{
	return peer->allowance_log && length > OL_UNTHROTTLED_MAX;
}

#endif
