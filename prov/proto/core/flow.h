/*
 * Flow control, which bounds the memory that unexpected messages take at a receiver.
 *
 * When they fill half the limit, the receiver tells its senders to use rendezvous. The other half
 * is for eager messages that are already on their way. The links' windows bound those; with too
 * many peers for that, each peer gets an eager credit: the bytes that it may send before it must
 * ask again.
 *
 * A peer may use its old credit until it hears of a lower one, so the difference goes to no other
 * peer until it has answered.
 */
#ifndef OL_PROTO_CORE_FLOW_H
#define OL_PROTO_CORE_FLOW_H

#include "proto/core/peer.h"

/* Ids for PINGs of flow control. No operation has them. */
enum {
	OL_CREDIT_RENEW_ID = 1, /* its answer renews an eager credit */
	OL_CREDIT_RECLAIM_ID,	/* its answer shows that a lower one was heard */
};

/*
 * The receiver's side: when a peer gets a channel, has connected, has reconnected, and loses the
 * channel.
 */
void ol_flow_open(struct ol_peer *peer);
void ol_flow_start(struct ol_peer *peer);
void ol_flow_resume(struct ol_peer *peer);
void ol_flow_close(struct ol_peer *peer);
uint8_t ol_flow_credit_log(const struct ol_peer *peer);
/*
 * Moves the peer's eager credit towards its fair share. Call it on any sign that it could use more.
 */
void ol_flow_review(struct ol_peer *peer);
void ol_flow_credit_reclaimed(struct ol_peer *peer);
/* Call the first when an unexpected message is stored, and the second when one is released. */
void ol_flow_tighten(struct ol_peer *peer);
void ol_flow_loosen(struct ol_proto_ep *ep);

/* The sender's side. */
void ol_flow_arrive(struct ol_peer *peer, const struct ol_wire_control *control);
void ol_credit_set(struct ol_peer *peer, uint8_t log);
void ol_credit_renew(struct ol_peer *peer);
/* False if the message must wait until earlier ones are known to have arrived. */
bool ol_credit_covers(struct ol_peer *peer, size_t length);
void ol_credit_spend(struct ol_peer *peer, size_t length);

/* The longest message that may be eager, of those that are at most `most` bytes. */
static inline size_t ol_eager_limit(const struct ol_peer *peer, size_t most)
{
	if (peer->tx_flow.level)
		return OL_ALWAYS_EAGER_MAX;
	return peer->tx_flow.credit_log ? ol_min(most, 1U << peer->tx_flow.credit_log) : most;
}

/* For the short path: spends from an eager credit, unless it is time to ask for more. */
OL_INLINE bool ol_credit_spend_short(struct ol_peer *peer, size_t length)
{
	if (!peer->short_limit || peer->tx_flow.level || !peer->tx_flow.credit_log ||
	    length > peer->conn.eager_max ||
	    peer->tx_flow.spent + length > 1U << peer->tx_flow.credit_log >>
		    !peer->tx_flow.spent_when_asked)
		return false;
	peer->tx_flow.spent += (uint32_t)length;
	return true;
}

static inline bool ol_credit_applies(const struct ol_peer *peer, size_t length)
{
	return peer->tx_flow.credit_log && length > OL_ALWAYS_EAGER_MAX;
}

#endif
