#include "proto/rma/rma.h"

#include "proto/core/trust.h"
#include "proto/core/written.h"
#include "proto/rma/short.h"
#include "proto/rndv/rndv.h"
#include "proto/rndv/stripe.h"
#include "stats/stats.h"

/* Hands the operation to the adapter if the target need take no part in it. */
static bool go_native(struct ol_op *op, unsigned flags)
{
	const struct ol_request *request = &op->request;
	struct ol_peer *peer = op->peer;
	struct ol_range remote = request->ranges[0];

	if (request->range_count != 1 || !op->length || (request->flags & FI_REMOTE_CQ_DATA) ||
	    op->restarted)
		return false;
	if (ol_range_is_native(peer, remote)) {
		remote.key >>= 32;
	} else {
		const unsigned served = ol_range_by_rkey(peer, &remote, flags & OL_RDMA_WRITE);

		if (!served)
			return false;
		op->counted = (flags & OL_RDMA_WRITE) && (served & OL_RKEY_COUNTED);
	}
	ol_zcopy_prepare(op, &remote, 1, flags | (request->flags & FI_MORE ? OL_RDMA_MORE : 0));
	op->by_rdma = true;
	op->send = ol_zcopy_send;
	peer->conn.stats->rdma_operations++;
	return true;
}

struct ol_op *ol_short_by_rkey(struct ol_peer *peer, void *buffer, struct ol_range remote,
			       unsigned copy_flags, uint64_t flags)
{
	const bool writes = copy_flags & OL_RDMA_WRITE;
	struct ol_range native = remote;

	if (!peer->short_limit || !peer->rkeys)
		return NULL;
	const unsigned served = ol_range_by_rkey(peer, &native, writes);

	if (!served)
		return writes ? ol_short_write(peer, buffer, remote, flags) : NULL;
	struct ol_op *op = ol_short_rdma(peer, buffer, remote, native.address, (uint32_t)native.key,
					 copy_flags);

	if (op && writes && (served & OL_RKEY_COUNTED)) {
		op->request.flags = flags;
		ol_written_send(op);
	}
	return op;
}

/* Where order is promised, nothing may overtake an operation that goes on over time. */
static void hold_back_others(struct ol_op *op)
{
	const struct ol_ep_options *options = &op->peer->ep->options;

	if (op->barrier ||
	    !(op->request.kind & FI_WRITE ? options->write_order : options->strict_order))
		return;
	op->barrier = true;
	op->peer->sendq.barriers++;
}

static bool send_write_eager(struct ol_op *op)
{
	struct ol_access_header header;
	const size_t header_length = ol_access_header_make(op, OL_WRITE, &header);

	/* Only a datagram endpoint's frames can be too short for this. */
	if (header_length + op->length > op->peer->conn.channel->frame_max) {
		ol_op_finish(op, FI_EMSGSIZE);
		return true;
	}
	char *frame = ol_reserve(op->peer, header_length + op->length);
	if (!frame)
		return false;
	ol_fill(op, 0, ol_pack(frame, &header, header_length), op->length);
	ol_commit(op->peer, header_length + op->length,
		  OL_FRAME_URGENT | ol_more(op->request.flags) |
			  (op->request.flags & FI_REMOTE_CQ_DATA ? 0 : OL_FRAME_REPEATABLE));
	if (op->peer->ep->options.datagram)
		ol_op_finish(op, 0);
	else
		ol_await(op, OL_AWAITS_DONE);
	return true;
}

static bool send_write_rts(struct ol_op *op)
{
	struct ol_access_header header;

	return ol_rts_send(op, &header, ol_access_header_make(op, OL_WRITE_RTS, &header),
			   OL_REG_REMOTE_READ, OL_AWAITS_DONE | OL_AWAITS_CTS);
}

bool ol_write_send(struct ol_op *op)
{
	if (op->peer->ep->options.datagram)
		return send_write_eager(op);
	/* It starts again after a break, but the target has counted it, and so has its data. */
	if (op->written_sent) {
		ol_sendq_remove(op);
		ol_op_finish(op, 0);
		return true;
	}
	/* An adapter's key serves one rail, so the target fetches what is to be striped. */
	if (!ol_stripe_suits(op->peer, op->length) &&
	    go_native(op, OL_RDMA_WRITE | OL_RDMA_VISIBLE)) {
		/* Any other takes several work requests, or may wait for a registration. */
		if (op->request.local.count > 1 ||
		    op->length > ol_min(op->peer->conn.link->staged_max, OL_DESCRIPTOR_USE_ABOVE))
			hold_back_others(op);
		op->peer->sendq.last_write = op->id;
		return ol_zcopy_send(op);
	}
	if (op->peer->ep->options.write_order && !op->restarted &&
	    !ol_write_keeps_order(op->peer, false))
		return false;
	op->peer->sendq.last_write = op->id;
	if (op->length <= op->peer->conn.write_max) {
		op->send = send_write_eager;
	} else {
		hold_back_others(op);
		op->send = send_write_rts;
	}
	return op->send(op);
}

static bool send_read(struct ol_op *op)
{
	struct ol_access_header header;

	return ol_rts_send(op, &header, ol_access_header_make(op, OL_READ, &header),
			   OL_REG_REMOTE_WRITE, OL_AWAITS_DONE | OL_AWAITS_DATA);
}

static bool send_striped_read(struct ol_op *op)
{
	struct ol_access_header header;
	const size_t length = ol_access_header_make(op, OL_READ, &header);

	header.access.header.flags |= OL_WIRE_STRIPED;
	return ol_rts_send(op, &header, length, 0, OL_AWAITS_DONE | OL_AWAITS_RTS);
}

bool ol_read_send(struct ol_op *op)
{
	const bool striped = ol_stripe_is_ready(op->peer, op->length);

	if (!striped && go_native(op, 0))
		return ol_zcopy_send(op);
	hold_back_others(op);
	op->send = striped ? send_striped_read : send_read;
	return op->send(op);
}

void ol_read_rts_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_reader reader = {frame, length};
	struct ol_wire_piece rts;

	if (!ol_unpack(&reader, &rts, sizeof(rts)) || !rts.sender_id) {
		ol_conn_reject(&peer->conn, "a malformed answer to a read");
		return;
	}
	struct ol_op *op = ol_op_find(peer, rts.header.id, OL_AWAITS_RTS);

	if (!op)
		return;
	/* The target fails the read if its region closes. */
	op->awaits = OL_AWAITS_DONE;
	ol_rndv_recv_start(op, &(struct ol_rts){.id = rts.sender_id});
}

bool ol_access_parse(struct ol_peer *peer, const void *frame, size_t length,
		     struct ol_access *access)
{
	const struct ol_wire_header *header = &access->header.access.header;
	bool valid;

	access->rest = (struct ol_reader){frame, length};
	access->length = 0;
	valid = ol_unpack(&access->rest, &access->header.access, sizeof(access->header.access)) &&
		header->ranges <= OL_VECTOR_MAX && header->id;
	for (unsigned i = 0; valid && i < header->ranges; i++) {
		struct ol_range *range = &access->header.ranges[i];

		valid = ol_unpack(&access->rest, range, sizeof(*range)) &&
			range->length <= OL_LENGTH_MAX - access->length;
		access->length += valid ? range->length : 0;
	}
	if (!valid) {
		ol_conn_reject(&peer->conn, "a malformed read, write or atomic");
		return false;
	}
	ol_progress_request(&peer->ep->domain->progress, OL_URGENCY_PROMPT);
	access->rx = ol_rx_for(peer, header->context);
	return access->rx;
}

bool ol_access_permit(struct ol_peer *peer, struct ol_access *access, uint64_t permission)
{
	const struct ol_wire_header *header = &access->header.access.header;

	if (ol_peer_is_trusted(peer) &&
	    ol_regions_resolve(peer->ep->domain, access->header.ranges, header->ranges, permission,
			       &access->target))
		return true;
	ol_send_done(peer, header->id, FI_EACCES);
	return false;
}

void ol_access_report(struct ol_peer *peer, struct ol_rx *rx, uint64_t kind, uint64_t data,
		      const struct ol_target *target)
{
	ol_stats_count(&peer->conn.stats->rx[ol_class_of(kind)], target->memory.length);
	if (peer->ep->closing)
		return;
	if (kind & FI_REMOTE_CQ_DATA) {
		const struct ol_cqe cqe = {
			.entry = {.flags = kind,
				  .len = target->memory.length,
				  .buf = target->memory.count ? target->memory.part[0].iov_base
							      : NULL,
				  .data = data}};

		ol_rx_push(rx, cqe, peer->entry.key);
	}
	/*
	 * An atomic that fetches and stores is a read to the endpoint, and a write to
	 * the region.
	 */
	ol_counter_count(kind & FI_REMOTE_READ ? rx->remote_reads : rx->remote_writes, false);
	if (!(kind & FI_REMOTE_WRITE))
		return;
	for (unsigned i = 0; i < target->region_count; i++) {
		unsigned first = 0;

		while (target->regions[first] != target->regions[i])
			first++;
		if (first == i)
			ol_counter_count(target->regions[i]->counter, false);
	}
}

static OL_NOINLINE void serve_write(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_access access;

	if (!ol_access_parse(peer, frame, length, &access))
		return;
	if (access.rest.left != access.length) {
		ol_conn_reject(&peer->conn, "a write whose data does not fit its ranges");
		return;
	}
	if (!ol_access_permit(peer, &access, FI_REMOTE_WRITE))
		return;
	ol_vector_scatter(&access.target.memory, 0, access.rest.at, access.length);
	ol_access_report(peer, access.rx, FI_RMA | FI_REMOTE_WRITE | ol_access_data_flag(&access),
			 access.header.access.data, &access.target);
	if (!peer->ep->options.datagram)
		ol_send_done(peer, access.header.access.header.id, 0);
}

void ol_write_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_proto_domain *domain = peer->ep->domain;
	struct ol_short_access access;
	char *target = ol_short_parse(peer, frame, length, &access) &&
				       access.rest.left == access.range.length
			       ? ol_region_resolve_short(domain, access.range, FI_REMOTE_WRITE)
			       : NULL;

	if (ol_unlikely(!target)) {
		serve_write(peer, frame, length);
		return;
	}
	ol_copy_bytes(target, access.rest.at, access.rest.left);
	ol_short_report(peer, &access, OL_CLASS_WRITE);
	ol_send_done(peer, access.header.id, 0);
	ol_progress_request(&domain->progress, OL_URGENCY_PROMPT);
}

static void report_served(struct ol_op *op, int error)
{
	struct ol_target target = {.memory = op->request.local, .region_count = op->region_count};

	memcpy(target.regions, op->target.regions, sizeof(target.regions));
	if (!error)
		ol_access_report(op->peer, op->incoming.rx, op->request.kind, op->request.data,
				 &target);
}

/* Makes the operation that serves a long request. NULL if the request has been answered already. */
static struct ol_op *begin_serving(struct ol_peer *peer, struct ol_access *access, uint64_t kind,
				   struct ol_rts *rts)
{
	if (!ol_rts_unpack(&access->rest, access->header.access.header.id, access->length, rts)) {
		ol_conn_reject(&peer->conn, "a read or write whose memory does not fit its ranges");
		return NULL;
	}
	struct ol_op *op = ol_access_permit(peer, access, kind) ? ol_op_new_for_peer(peer) : NULL;
	if (!op)
		return NULL;
	ol_regions_hold(op, &access->target);
	op->incoming.rx = access->rx;
	op->report = report_served;
	op->request.kind = FI_RMA | kind;
	op->request.data = access->header.access.data;
	op->request.descriptor = op->request.flags = 0;
	op->remote_id = rts->id;
	op->answers = true;
	return op;
}

void ol_write_rts_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_rts rts;
	struct ol_access access;
	struct ol_op *op = ol_access_parse(peer, frame, length, &access)
				   ? begin_serving(peer, &access, FI_REMOTE_WRITE, &rts)
				   : NULL;

	if (op) {
		op->request.kind |= ol_access_data_flag(&access);
		ol_rndv_recv_start(op, &rts);
	}
}

static bool send_read_rts(struct ol_op *op)
{
	const struct ol_wire_piece rts = {.header = {.type = OL_READ_RTS, .id = op->remote_id},
					  .sender_id = op->id};

	return ol_rts_send(op, &rts, sizeof(rts), 0, OL_AWAITS_DONE | OL_AWAITS_CTS);
}

void ol_read_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_rts rts;
	struct ol_access access;
	struct ol_op *op = ol_access_parse(peer, frame, length, &access)
				   ? begin_serving(peer, &access, FI_REMOTE_READ, &rts)
				   : NULL;

	if (!op)
		return;
	if (!op->length) {
		ol_op_finish(op, 0);
	} else if (access.header.access.header.flags & OL_WIRE_STRIPED) {
		ol_keepalive_watch(&peer->conn);
		ol_sendq_reply(op, send_read_rts);
	} else {
		ol_rndv_answer_read(op, &rts);
	}
}
