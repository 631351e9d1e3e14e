/*
 * The target's baton holder runs atomics. A long one travels in pieces, which keep their place in
 * the order of frames. Each piece names the whole range, so a wrong range is refused before
 * anything has changed.
 */
#include <stdlib.h>

#include "proto/rma/reduce.h"
#include "proto/rma/rma.h"
#include "proto/rma/sharing.h"
#include "proto/rma/short.h"
#include "proto/rndv/rndv.h"

#define PIECE_MAX (8 * OL_KIB) /* of operands and values to compare together */

static size_t operands_per_element(unsigned operation)
{
	return operation == FI_ATOMIC_READ ? 0 : 1 + ol_reduce_compares(operation);
}

static bool earlier_pieces_answered(const struct ol_op *op)
{
	return op->request.kind & FI_READ ? op->moved == op->sent : !op->replies_owed;
}

bool ol_atomic_send(struct ol_op *op)
{
	const struct ol_request *request = &op->request;
	struct ol_peer *peer = op->peer;
	const size_t operands = operands_per_element(request->operation);
	const size_t length = ol_min(op->length - op->sent, PIECE_MAX / ol_max(operands, 1));
	const bool last = op->sent + length == op->length;
	const struct ol_wire_atomic piece = {request->datatype, request->operation,
					     (uint16_t)length, (uint32_t)op->sent};
	struct ol_access_header header;
	const size_t header_length = ol_access_header_make(op, OL_ATOMIC, &header);
	const size_t frame_length = header_length + sizeof(piece) + operands * length;

	/* The target reports the operation on its last piece. */
	if (last && !(peer->conn.channel->gives & OL_ORDERED) && !earlier_pieces_answered(op))
		return false;
	char *frame = ol_reserve(peer, frame_length);
	if (!frame)
		return false;
	header.access.header.flags |=
		(last ? OL_WIRE_LAST : 0) | (request->kind & FI_READ ? OL_WIRE_FETCH : 0);
	frame = ol_pack(ol_pack(frame, &header, header_length), &piece, sizeof(piece));
	if (operands > 0)
		ol_vector_gather(&request->local, op->sent, frame, length);
	if (operands > 1)
		ol_vector_gather(&request->compare, op->sent, frame + length, length);
	ol_commit(peer, frame_length,
		  OL_FRAME_URGENT | (last ? ol_more(request->flags) : OL_FRAME_MORE));
	op->sent += length;
	op->awaits = OL_AWAITS_DONE | (request->kind & FI_READ ? OL_AWAITS_DATA : 0);
	op->replies_owed += !(request->kind & FI_READ);
	if (last)
		ol_sendq_remove(op);
	return true;
}

static bool is_well_formed(const struct ol_access *access, const struct ol_wire_atomic *piece)
{
	if (!ol_reduce_supported(piece->datatype, piece->operation))
		return false;
	/* Every size is a power of two. */
	uint64_t lengths = piece->length | piece->offset;

	for (unsigned i = 0; i < access->header.access.header.ranges; i++)
		lengths |= access->header.ranges[i].length;
	return !(lengths & (ol_datatype_size(piece->datatype) - 1)) && piece->length <= PIECE_MAX &&
	       (uint64_t)piece->offset + piece->length <= access->length &&
	       access->rest.left == operands_per_element(piece->operation) * piece->length;
}

/* Locks the parts of the piece that the CPU's atomics cannot work on. */
static int lock_piece(const struct ol_proto_domain *domain, const struct ol_access *access,
		      const struct ol_wire_atomic *piece, int *lock)
{
	struct ol_vector parts;

	ol_vector_clear(&parts);
	for (size_t done = 0; done < piece->length;) {
		const struct iovec part =
			ol_vector_at(&access->target.memory, piece->offset + done);
		const size_t step = ol_min(part.iov_len, piece->length - done);

		if (!ol_reduce_is_lock_free(piece->datatype, part.iov_base))
			ol_vector_add(&parts, part.iov_base, step);
		done += step;
	}
	return ol_memory_lock(&parts, domain->settings.peer_timeout, lock);
}

static void apply(const struct ol_access *access, const struct ol_wire_atomic *piece, char *old)
{
	const unsigned shift = __builtin_ctzll(ol_datatype_size(piece->datatype));
	const char *operand = access->rest.at;
	const size_t compare_offset = ol_reduce_compares(piece->operation) ? piece->length : 0;

	for (size_t done = 0; done < piece->length;) {
		const struct iovec part =
			ol_vector_at(&access->target.memory, piece->offset + done);
		const size_t step = ol_min(part.iov_len, piece->length - done);

		ol_reduce(piece->datatype, piece->operation, part.iov_base, operand + done,
			  operand + compare_offset + done, old ? old + done : NULL, step >> shift);
		done += step;
	}
}

static bool send_old_values(struct ol_op *op)
{
	char *payload = ol_data_reserve(op->peer, op->remote_id, 0, op->result_offset, op->length);

	if (!payload)
		return false;
	memcpy(payload, op->buffer, op->length);
	ol_commit(op->peer, sizeof(struct ol_wire_piece) + op->length, OL_FRAME_REPLY);
	ol_op_finish(op, 0);
	return true;
}

/* Runs a fetching piece at once, to keep the order, even if its answer has to wait for room. */
static void fetch(struct ol_peer *peer, const struct ol_access *access,
		  const struct ol_wire_atomic *piece)
{
	const uint32_t id = access->header.access.header.id;
	char *payload = ol_data_reserve(peer, id, 0, piece->offset, piece->length);

	if (payload) {
		apply(access, piece, payload);
		ol_commit(peer, sizeof(struct ol_wire_piece) + piece->length, OL_FRAME_REPLY);
		return;
	}
	struct ol_op *op = ol_op_new_for_peer(peer);
	if (!op)
		return;
	op->remote_id = id;
	op->buffer = malloc(piece->length);
	if (!op->buffer) {
		op->answers = true;
		ol_op_finish(op, -ol_fail_system(ENOMEM, "answer an atomic"));
		return;
	}
	apply(access, piece, op->buffer);
	op->result_offset = piece->offset;
	op->length = piece->length;
	ol_sendq_reply(op, send_old_values);
}

static OL_NOINLINE void serve(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_wire_atomic piece;
	struct ol_access access;

	if (!ol_access_parse(peer, frame, length, &access))
		return;
	if (!ol_unpack(&access.rest, &piece, sizeof(piece)) || !is_well_formed(&access, &piece)) {
		ol_conn_reject(&peer->conn, "a malformed atomic");
		return;
	}
	const struct ol_wire_header *header = &access.header.access.header;
	const bool fetches = header->flags & OL_WIRE_FETCH;
	const uint64_t effects = (fetches ? FI_REMOTE_READ : 0) |
				 (piece.operation != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);

	if (!ol_access_permit(peer, &access, effects))
		return;
	int lock;
	const int error = lock_piece(peer->ep->domain, &access, &piece, &lock);

	if (error) {
		ol_send_done(peer, header->id, -error);
		return;
	}
	if (fetches && piece.length && peer->conn.state != OL_CONN_FAILING) {
		fetch(peer, &access, &piece);
	} else {
		apply(&access, &piece, NULL);
		ol_send_done(peer, header->id, 0);
	}
	ol_memory_unlock(&lock);
	if (header->flags & OL_WIRE_LAST)
		ol_access_report(peer, access.rx,
				 FI_ATOMIC | effects | ol_access_data_flag(&access),
				 access.header.access.data, &access.target);
}

/* The short path: one lock-free element that is changed. */
OL_INLINE bool serve_short(struct ol_peer *peer, const void *frame, size_t length)
{
	struct ol_short_access access;
	struct ol_wire_atomic piece;

	if (!ol_short_parse(peer, frame, length, &access) ||
	    !ol_unpack(&access.rest, &piece, sizeof(piece)) || peer->conn.state != OL_CONN_READY ||
	    !(access.header.flags & OL_WIRE_LAST) || piece.operation == FI_ATOMIC_READ ||
	    !ol_reduce_supported(piece.datatype, piece.operation))
		return false;
	const size_t size = ol_datatype_size(piece.datatype);
	const bool fetches = access.header.flags & OL_WIRE_FETCH;
	char *target = ol_region_resolve_short(peer->ep->domain, access.range,
					       FI_REMOTE_WRITE | (fetches ? FI_REMOTE_READ : 0));
	char *old = NULL;

	if (!target || !ol_reduce_is_lock_free(piece.datatype, target) || piece.offset ||
	    piece.length != size || access.range.length != size ||
	    access.rest.left != size << ol_reduce_compares(piece.operation) ||
	    (fetches && !(old = ol_data_reserve(peer, access.header.id, 0, 0, size))))
		return false;
	ol_reduce_word(piece.datatype, piece.operation, target, access.rest.at,
		       access.rest.at + size, old);
	ol_short_report(peer, &access, OL_CLASS_ATOMIC);
	if (fetches)
		ol_commit(peer, sizeof(struct ol_wire_piece) + size, OL_FRAME_REPLY);
	else
		ol_send_done(peer, access.header.id, 0);
	ol_progress_request(&peer->ep->domain->progress, OL_URGENCY_PROMPT);
	return true;
}

void ol_atomic_arrive(struct ol_peer *peer, const void *frame, size_t length)
{
	if (ol_unlikely(!serve_short(peer, frame, length)))
		serve(peer, frame, length);
}
