#include "proto/rndv/cts.h"

bool ol_cts_put(struct ol_op *op, unsigned flags)
{
	const struct ol_wire_piece request = {.header = {.type = OL_CTS, .id = op->remote_id},
					      .bytes = op->fetch.tail,
					      .sender_id = op->id};
	char *frame = ol_reserve(op->peer, sizeof(request));

	if (!frame)
		return false;
	ol_pack(frame, &request, sizeof(request));
	ol_commit(op->peer, sizeof(request), flags);
	op->fetch.streaming = true;
	return true;
}

bool ol_cts_send(struct ol_op *op)
{
	if (!ol_cts_put(op, OL_FRAME_URGENT))
		return false;
	ol_sendq_remove(op);
	return true;
}

struct ol_op *ol_cts_unpack(struct ol_peer *peer, const void *frame, size_t length,
			    struct ol_wire_piece *request)
{
	struct ol_reader reader = {frame, length};

	if (!ol_unpack(&reader, request, sizeof(*request))) {
		ol_conn_reject(&peer->conn, "a malformed request for data");
		return NULL;
	}
	struct ol_op *op = ol_op_find(peer, request->header.id, OL_AWAITS_CTS);
	if (op && request->bytes > op->length) {
		ol_conn_reject(&peer->conn, "a CTS for more than the RTS had");
		return NULL;
	}
	return op;
}
