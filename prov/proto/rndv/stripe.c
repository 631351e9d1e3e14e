#include "proto/rndv/stripe.h"

#include "proto/rndv/cts.h"
#include "proto/rndv/rndv.h"

#define IN_FLIGHT (2 * OL_STRIPE_PIECE) /* on a lane, so that it is busy while it asks for more */
#define PACE_LASTS OL_SECOND		/* a lane that has been idle for longer is timed anew */
#define NONE_LOST UINT64_MAX

static void count(const struct ol_op *piece)
{
	const struct ol_conn *conn = &piece->peer->conn;

	ol_host_rail_stats(&piece->peer->ep->host, ol_path_family(conn->path), conn->path.local)
		->striped_bytes += piece->length;
	if (ol_peer_root(piece->peer)->conn.stats)
		ol_peer_root(piece->peer)->conn.stats->striped_bytes += piece->length;
}

/* NULL without memory. */
static struct ol_op *make_piece(struct ol_peer *lane, struct ol_op *whole, uint64_t offset,
				size_t length, void (*report)(struct ol_op *op, int error))
{
	struct ol_op *piece = ol_op_new_for_peer(lane);

	if (!piece)
		return NULL;
	piece->request = (struct ol_request){0};
	for (size_t done = 0; done < length; done = piece->request.local.length) {
		const struct iovec part = ol_vector_at(&whole->request.local, offset + done);

		ol_vector_add(&piece->request.local, part.iov_base,
			      ol_min(part.iov_len, length - done));
	}
	piece->length = length;
	piece->report = report;
	piece->piece.whole = whole;
	piece->piece.offset = offset;
	whole->pieces++;
	return piece;
}

/* The sender's side. */

static void report_served(struct ol_op *piece, int error)
{
	struct ol_op *whole = piece->piece.whole;

	if (!error)
		count(piece);
	if (!--whole->pieces && whole->ended)
		ol_op_finish(whole, whole->error);
}

void ol_piece_arrive(struct ol_peer *lane, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_piece request;
	struct ol_rts rts;

	if (!ol_unpack(&reader, &request, sizeof(request)) || !request.length ||
	    !ol_rts_unpack(&reader, request.header.id, request.length, &rts)) {
		ol_conn_reject(&lane->conn, "a malformed request for a piece");
		return;
	}
	struct ol_op *whole = ol_op_find(lane->parent, request.sender_id, OL_AWAITS_CTS);

	if (!whole || whole->pieces == UINT16_MAX || request.bytes > whole->length ||
	    request.length > whole->length - request.bytes) {
		ol_send_done(lane, rts.id, FI_ECANCELED);
		return;
	}
	struct ol_op *piece = make_piece(lane, whole, request.bytes, request.length, report_served);

	ol_progress_request(ol_op_progress(whole), OL_URGENCY_BULK);
	if (piece)
		ol_rndv_answer_read(piece, &rts);
}

/* The receiver's side. */

static bool send_request(struct ol_op *piece)
{
	const struct ol_wire_piece request = {.header = {.type = OL_PIECE, .id = piece->id},
					      .bytes = piece->piece.offset,
					      .sender_id = piece->piece.whole->remote_id,
					      .length = (uint32_t)piece->length};

	return ol_rts_send(piece, &request, sizeof(request), OL_REG_REMOTE_WRITE,
			   OL_AWAITS_DONE | OL_AWAITS_DATA);
}

/* In nanoseconds from now, if the lane took another piece. */
static uint64_t done_in(const struct ol_lane_load *load)
{
	return (load->bytes + OL_STRIPE_PIECE) * load->pace / OL_MIB;
}

/* Whether the other lanes would move all that is left before this one had moved another piece. */
static bool would_straggle(const struct ol_peer *peer, unsigned rail, uint64_t left)
{
	const uint64_t time = done_in(&peer->lanes->load[rail]);
	uint64_t others = 0;

	for (unsigned other = 0; other < OL_RAILS_MAX; other++) {
		const struct ol_lane_load *load = &peer->lanes->load[other];
		const uint64_t bytes = load->pace ? time * OL_MIB / load->pace : 0;

		if (other != rail && ol_lane_ready(peer, other) && done_in(load) < time &&
		    bytes > load->bytes)
			others += (bytes - load->bytes) / OL_STRIPE_PIECE * OL_STRIPE_PIECE;
	}
	return others >= left;
}

/*
 * The lane that would finish another piece first, of those with room. NULL if it is better to wait.
 */
static struct ol_peer *choose_lane(struct ol_peer *peer, uint64_t left, uint64_t now)
{
	struct ol_lane_load *loads = peer->lanes->load;
	struct ol_peer *best = NULL;

	for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++) {
		struct ol_lane_load *load = &loads[rail];

		if (!load->bytes && now > load->since + PACE_LASTS)
			load->pace = 0;
		/* A lane whose pace is unknown gets one piece, to time it by. */
		if (ol_lane_ready(peer, rail) && load->bytes < (load->pace ? IN_FLIGHT : 1) &&
		    (!best || done_in(load) < done_in(&loads[best->lane])))
			best = peer->lanes->all[rail];
	}
	return best && !would_straggle(peer, best->lane, left) ? best : NULL;
}

static bool has_ready_lane(const struct ol_peer *peer)
{
	for (unsigned rail = 0; rail < OL_RAILS_MAX; rail++)
		if (ol_lane_ready(peer, rail))
			return true;
	return false;
}

static struct ol_op *op_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_op, queued);
}

/* As far as it matters for `would_straggle`. */
static uint64_t bytes_left(const struct ol_lanes *lanes)
{
	uint64_t left = 0;

	for (struct ol_list *node = lanes->ops.next; node != &lanes->ops && left < 64 * IN_FLIGHT;
	     node = node->next)
		left += op_of(node)->length - op_of(node)->stripe.next;
	return left;
}

static void fetch_by_cts(struct ol_op *op)
{
	op->awaits |= OL_AWAITS_DATA;
	ol_sendq_reply(op, ol_cts_send);
}

static void report_fetched(struct ol_op *piece, int error);

static void give_out(struct ol_peer *peer)
{
	struct ol_lanes *lanes = peer->lanes;
	const uint64_t now = ol_now();

	while (!ol_list_empty(&lanes->ops) && peer->conn.state != OL_CONN_FAILING) {
		struct ol_op *op = op_of(lanes->ops.next);
		const size_t length = ol_min(op->length - op->stripe.next, OL_STRIPE_PIECE);
		struct ol_peer *lane = choose_lane(peer, bytes_left(lanes), now);

		if (!lane && has_ready_lane(peer))
			return;
		if (!lane) {
			/* The end of its last piece will take it up again. */
			ol_sendq_remove(op);
			if (!op->pieces)
				fetch_by_cts(op);
			continue;
		}
		struct ol_op *piece = make_piece(lane, op, op->stripe.next, length, report_fetched);
		struct ol_lane_load *load = &lanes->load[lane->lane];

		if (!piece)
			continue;
		if (!load->bytes)
			load->since = now;
		load->bytes += length;
		op->stripe.next += length;
		if (op->stripe.next == op->length)
			ol_sendq_remove(op);
		piece->send = send_request;
		ol_sendq_request(piece);
	}
}

static void time_piece(struct ol_lane_load *load, uint64_t length)
{
	const uint64_t now = ol_now();
	/* A pause says nothing of the rail, and must not make the products overflow. */
	const uint64_t pace = ol_min(now - load->since, OL_SECOND) * OL_MIB / length + 1;

	if (length == OL_STRIPE_PIECE)
		load->pace = load->pace ? (3 * load->pace + pace) / 4 : pace;
	load->since = now;
}

/* The operation has no piece in flight, and is in no list. All before `next` or `lost` has come. */
static void take_up(struct ol_op *op)
{
	op->stripe.next = ol_min(op->stripe.next, op->stripe.lost);
	op->stripe.lost = NONE_LOST;
	if (op->ended || op->stripe.next == op->length)
		ol_op_finish(op, op->error);
	else if (op->stripe.refused)
		fetch_by_cts(op);
	else
		ol_list_prepend(&op->peer->lanes->ops, &op->queued);
}

static void report_fetched(struct ol_op *piece, int error)
{
	struct ol_peer *lane = piece->peer;
	struct ol_lane_load *load = &lane->parent->lanes->load[lane->lane];
	struct ol_op *op = piece->piece.whole;

	load->bytes -= piece->length;
	if (error) {
		op->stripe.lost = ol_min(op->stripe.lost, piece->piece.offset);
		op->stripe.refused |= lane->conn.state == OL_CONN_READY;
		ol_sendq_remove(op);
	} else {
		count(piece);
		time_piece(load, piece->length);
	}
	if (!--op->pieces && ol_list_empty(&op->queued))
		take_up(op);
	give_out(lane->parent);
}

void ol_stripe_start(struct ol_op *op)
{
	op->stripe.next = 0;
	op->stripe.lost = NONE_LOST;
	op->stripe.refused = false;
	ol_list_append(&op->peer->lanes->ops, &op->queued);
	give_out(op->peer);
}
