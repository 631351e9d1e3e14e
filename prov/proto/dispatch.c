#include "proto/dispatch.h"

#include "proto/cm/cm.h"
#include "proto/cm/delivery.h"
#include "proto/connected/connected.h"
#include "proto/core/flow.h"
#include "proto/core/trust.h"
#include "proto/msg/fragment.h"
#include "proto/msg/message.h"
#include "proto/rma/rkey.h"
#include "proto/rma/rkey_serve.h"
#include "proto/rma/rma.h"
#include "proto/rndv/cma.h"
#include "proto/rndv/stripe.h"

static void on_done(struct ol_peer *peer, const struct ol_wire_control *control)
{
	struct ol_op *op = ol_op_find(peer, control->header.id, OL_AWAITS_DONE);

	if (control->header.id == OL_CREDIT_RENEW_ID)
		ol_credit_renew(peer);
	else if (control->header.id == OL_CREDIT_RECLAIM_ID)
		ol_flow_credit_reclaimed(peer);
	if (!op)
		return;
	if (control->value)
		ol_op_finish(op, control->value < FI_ERRNO_MAX ? (int)control->value : FI_EOTHER);
	else if (!op->replies_owed || (!--op->replies_owed && op->sent == op->length))
		ol_op_finish(op, 0);
}

static void control_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_control control;

	if (!ol_unpack(&reader, &control, sizeof(control))) {
		ol_conn_reject(&peer->conn, "a malformed control frame");
	} else if (control.header.type == OL_DONE) {
		on_done(peer, &control);
	} else if (control.header.type == OL_PING) {
		if (control.header.id == OL_CREDIT_RENEW_ID)
			ol_flow_review(peer);
		ol_send_control(peer, control.header.id ? OL_DONE : OL_PONG, control.header.id, 0);
	} else if (control.header.type == OL_FLOW) {
		ol_flow_arrive(peer, &control);
	} else if (control.header.type == OL_PERMIT) {
		if (control.header.id == peer->conn.remote_token)
			ol_trust_take_native_keys(peer, control.value);
	} else if (control.header.type == OL_RKEY_REVOKE) {
		ol_rkeys_forget(peer);
	} else if (control.header.type == OL_BYE) {
		ol_delivery_acknowledge(peer, control.value);
		peer->gone = peer->said_goodbye = true;
		ol_conn_fail(&peer->conn, FI_ENOTCONN, "it has closed its endpoint");
	}
}

static void piece_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	if (peer->parent)
		ol_piece_arrive(peer, frame, length);
	else
		ol_conn_reject(&peer->conn, "a request for a piece outside a lane");
}

static void (*const handlers[OL_FRAME_TYPES])(struct ol_peer *, const void *, size_t) = {
	[OL_MESSAGE] = ol_message_arrive,
	[OL_MESSAGE_RTS] = ol_message_rts_arrive,
	[OL_WRITE] = ol_write_arrive,
	[OL_WRITE_RTS] = ol_write_rts_arrive,
	[OL_READ] = ol_read_arrive,
	[OL_ATOMIC] = ol_atomic_arrive,
	[OL_CTS] = ol_cts_arrive,
	[OL_DATA] = ol_data_arrive,
	[OL_DONE] = control_arrive,
	[OL_PING] = control_arrive,
	[OL_PONG] = control_arrive,
	[OL_FLOW] = control_arrive,
	[OL_BYE] = control_arrive,
	[OL_CMA_SPLIT] = ol_cma_split_arrive,
	[OL_PERMIT] = control_arrive,
	[OL_MESSAGE_FIRST] = ol_fragment_first_arrive,
	[OL_MESSAGE_NEXT] = ol_fragment_next_arrive,
	[OL_READ_RTS] = ol_read_rts_arrive,
	[OL_PIECE] = piece_arrive,
	[OL_CONNECT] = ol_connect_arrive,
	[OL_RKEY_QUERY] = ol_rkey_query_arrive,
	[OL_RKEY] = ol_rkey_arrive,
	[OL_RKEY_REVOKE] = control_arrive,
	[OL_WRITTEN] = ol_written_arrive,
};

OL_INLINE void deliver_other(struct ol_peer *peer, unsigned type, const void *frame, size_t length)
{
	struct ol_proto_ep *ep = peer->ep;

	if (ep->domain->progress.engine_holds)
		ep->stats->frames_by_engine++;
	else
		ep->stats->frames_by_caller++;
	if (type < OL_FRAME_TYPES)
		handlers[type](peer, frame, length);
	else
		ol_conn_reject(&peer->conn, "a frame of no known type");
}

static OL_NOINLINE void deliver_unready(struct ol_peer *peer, unsigned type, const void *frame,
					size_t length)
{
	if (peer->conn.state == OL_CONN_ACCEPT_SENT || peer->conn.state == OL_CONN_PROBING)
		ol_cm_complete(&peer->conn);
	/*
	 * A failing connection's last frames are still delivered: they may be a dead process's last
	 * messages.
	 */
	if (peer->conn.state == OL_CONN_READY || peer->conn.state == OL_CONN_BROKEN ||
	    (peer->conn.state == OL_CONN_FAILING && !peer->conn.discards))
		deliver_other(peer, type, frame, length);
	else if (peer->session.replays)
		ol_conn_reject(&peer->conn, "a frame before the handshake had ended");
}

void ol_peer_deliver(void *owner, const void *frame, size_t length)
{
	struct ol_peer *peer = owner;
	const unsigned type = length ? *(const volatile uint8_t *)frame : OL_FRAME_TYPES;

	ol_causality_receive(peer->ep->host.name.incarnation);
	peer->conn.heard = true;
	if (ol_unlikely(peer->conn.state != OL_CONN_READY))
		deliver_unready(peer, type, frame, length);
	else if (ol_likely(type == OL_MESSAGE))
		ol_message_arrive(peer, frame, length);
	else
		deliver_other(peer, type, frame, length);
}

void ol_lane_deliver(void *owner, const void *frame, size_t length)
{
	const unsigned carried =
		1U << OL_PIECE | 1U << OL_DATA | 1U << OL_DONE | 1U << OL_PING | 1U << OL_PONG;
	const unsigned type = length ? *(const uint8_t *)frame : OL_FRAME_TYPES;
	struct ol_peer *lane = owner;

	if (type >= OL_FRAME_TYPES || !(carried & 1U << type)) {
		ol_conn_reject(&lane->conn, "a frame that no lane carries");
		return;
	}
	ol_peer_deliver(lane, frame, length);
	/*
	 * Its owner may give it up unheard, and the stages would then resend the answer for ever.
	 */
	ol_keepalive_watch(&lane->conn);
}
