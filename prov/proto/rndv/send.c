/* The sender of a rendezvous: sends the RTS, and the data frames if a CTS asks for them. */
#include "base/checkers.h"
#include "proto/core/trust.h"
#include "proto/rndv/cts.h"
#include "proto/rndv/reg.h"
#include "proto/rndv/rndv.h"

static void reg_next_part(struct ol_work_item *work_item)
{
	struct ol_op *op = ol_container_of(work_item, struct ol_op, work_item);
	bool registered;

	if (!ol_op_register(op, op->request.local.part[op->reg_count], &registered))
		return;
	op->no_reg = !registered;
	if (registered || ol_op_drop_regs_slow(op))
		ol_sendq_wake(op->peer);
}

/* Registers the operation's memory. False while its work item is still doing so. */
static bool reg_parts(struct ol_op *op, unsigned access)
{
	const struct ol_vector *memory = &op->request.local;

	if (op->busy || !ol_list_empty(&op->work_item.node))
		return false;
	op->memory.access = access;
	while (op->reg_count < memory->count && !op->no_reg) {
		if (!ol_op_find_reg(op, memory->part[op->reg_count])) {
			op->work_item.run = reg_next_part;
			ol_progress_defer(ol_op_progress(op), &op->work_item);
			return false;
		}
	}
	return true;
}

/* Finds the keys that the peer is to use. False if there is no room now. */
static bool open_parts(struct ol_op *op, unsigned access, uint64_t *keys)
{
	const struct ol_peer *peer = op->peer;
	unsigned granted = 0;

	for (unsigned i = 0; i < op->reg_count && !op->no_reg; i++) {
		const struct ol_reg *reg = op->memory.regs[i];

		if (reg->needs_mw && granted == op->mw_count) {
			const int error = peer->conn.link->rdma->bind_mw(
				peer->conn.bottom, reg, op->request.local.part[i], access,
				&op->memory.mws[granted]);

			if (error) {
				op->no_reg = error != -FI_EAGAIN;
				return op->no_reg;
			}
			op->mw_count++;
		}
		keys[i] = reg->needs_mw ? op->memory.mws[granted++]->key : reg->remote_key;
	}
	if (op->mw_count && op->memory.regs[0]->needs_mw && peer->conn.link->remote_invalidation)
		keys[0] |= OL_KEY_INVALIDATE;
	return true;
}

bool ol_rts_send(struct ol_op *op, const void *header, size_t header_length, unsigned access,
		 unsigned awaits)
{
	struct ol_peer *peer = op->peer;
	const struct ol_link *link = peer->conn.link;
	const struct ol_vector *memory = &op->request.local;
	uint64_t keys[OL_VECTOR_MAX] = {0};
	size_t count = 0;

	if (access && link->rdma && op->length > link->staged_max && ol_peer_may_rdma(peer)) {
		if (!reg_parts(op, access) || !open_parts(op, access, keys))
			return false;
		count = op->no_reg ? 0 : op->reg_count;
	} else if (link->cma && access == OL_REG_REMOTE_READ) {
		count = memory->count;
	}
	const size_t length = header_length + count * sizeof(struct ol_range);
	char *frame = ol_reserve(peer, length);
	if (!frame)
		return false;
	frame = ol_pack(frame, header, header_length);
	for (size_t i = 0; i < count; i++) {
		const struct ol_range remote = {(uintptr_t)memory->part[i].iov_base,
						memory->part[i].iov_len, keys[i]};

		frame = ol_pack(frame, &remote, sizeof(remote));
		if (access == OL_REG_REMOTE_WRITE)
			ol_mark_initialised(remote.address, remote.length);
	}
	ol_commit(peer, length,
		  OL_FRAME_URGENT | (op->request.kind & FI_SEND ? OL_FRAME_MESSAGE : 0) |
			  ol_more(op->request.flags));
	ol_await(op, awaits);
	if (op->length >= OL_BULK_LENGTH && !link->rdma && !link->cma)
		ol_progress_shorten_lease(ol_op_progress(op));
	return true;
}

bool ol_rts_unpack(struct ol_reader *reader, uint32_t id, uint64_t length, struct ol_rts *rts)
{
	uint64_t left = length;

	rts->id = id;
	rts->remote_count = 0;
	while (reader->left) {
		struct ol_range *remote = &rts->remote_iov[rts->remote_count];

		if (rts->remote_count++ == OL_VECTOR_MAX ||
		    !ol_unpack(reader, remote, sizeof(*remote)) || remote->length > left ||
		    remote->address + remote->length < remote->address)
			return false;
		left -= remote->length;
	}
	return id && length <= OL_LENGTH_MAX && !(rts->remote_count && left);
}

char *ol_data_reserve(struct ol_peer *peer, uint32_t id, uint32_t sender_id, uint64_t offset,
		      size_t length)
{
	const struct ol_wire_piece piece = {
		.header = {.type = OL_DATA, .id = id}, .bytes = offset, .sender_id = sender_id};
	char *frame = ol_reserve(peer, sizeof(piece) + length);

	return frame ? ol_pack(frame, &piece, sizeof(piece)) : NULL;
}

/* Over shm a lone transfer is cut in at least four, so that the two sides' copies overlap. */
static size_t piece_size(const struct ol_op *op)
{
	const size_t best = op->peer->conn.channel->frame_best - sizeof(struct ol_wire_piece);
	const size_t even = best & ~(4 * OL_KIB - 1);

	if (!op->peer->conn.link->attr.local || !even)
		return best;
	if (op->peer->sendq.open_requests > 2)
		return even;
	return ol_min(even, ol_round_up((op->length + 3) / 4, 4 * OL_KIB));
}

/*
 * If the receiver can use CMA, it finishes without this side's engine, so the engine need not
 * hurry.
 */
static enum ol_urgency data_urgency(const struct ol_op *op)
{
	return op->awaits && op->peer->conn.link->cma ? OL_URGENCY_PROMPT : ol_op_urgency(op);
}

/*
 * Lets the pipe send from the operation's memory instead of a copy. That is safe if the operation
 * lasts until the peer has answered.
 */
static bool lend_piece(struct ol_op *op, size_t length)
{
	const struct ol_peer *peer = op->peer;

	if (!op->awaits || !peer->conn.bottom->lend || peer->conn.channel == peer->conn.bottom)
		return false;
	const struct iovec part = ol_vector_at(&op->request.local, op->sent);
	if (part.iov_len < length ||
	    !ol_pipe_borrow(peer->conn.channel, sizeof(struct ol_wire_piece) + length,
			    (struct iovec){part.iov_base, length}, op))
		return false;
	op->lends = true;
	return true;
}

static bool send_data(struct ol_op *op)
{
	struct ol_peer *peer = op->peer;
	const uint64_t start = op->sent;
	const size_t piece = piece_size(op);
	const size_t batch = peer->conn.link->attr.data_batch;
	/*
	 * One frame that answers a read need not wake the peer's engine: nothing is left to do
	 * after it.
	 */
	const unsigned flags = op->length > piece ? OL_FRAME_URGENT : OL_FRAME_REPLY;

	while (op->sent < op->length && op->sent - start < batch) {
		const size_t length = ol_min(piece, op->length - op->sent);
		char *payload = ol_data_reserve(peer, op->remote_id, op->id, op->sent, length);

		if (!payload)
			break;
		if (!lend_piece(op, length))
			ol_fill(op, op->sent, payload, length);
		op->sent += length;
		ol_commit(peer, sizeof(struct ol_wire_piece) + length,
			  flags | (op->sent < op->length ? OL_FRAME_MORE : 0));
	}
	if (op->sent < op->length) {
		if (op->sent > start)
			ol_progress_request(ol_op_progress(op), data_urgency(op));
		return op->sent > start;
	}
	ol_sendq_remove(op);
	if (!op->awaits) {
		/* The data is the answer. */
		op->answers = false;
		ol_op_finish(op, 0);
	}
	return true;
}

void ol_rndv_send_data(struct ol_op *op)
{
	if (data_urgency(op) == OL_URGENCY_BULK)
		ol_op_progress(op)->backlog += op->backlog = op->length;
	if (op->length <= op->peer->conn.write_max)
		ol_sendq_reply(op, send_data);
	else
		ol_sendq_stream(op, send_data);
}

void ol_cts_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_wire_piece request;
	struct ol_op *op = ol_cts_unpack(peer, frame, length, &request);

	if (!op)
		return;
	op->awaits = OL_AWAITS_DONE;
	op->remote_id = request.sender_id;
	op->length = request.bytes;
	ol_rndv_send_data(op);
}
