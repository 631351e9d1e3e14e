#include "proto/core/written.h"

#include "proto/core/finish.h"

/* `write` is NULL if it has completed. The frame wakes no engine, unless a thread waits there. */
static bool put(struct ol_peer *peer, const struct ol_wire_region *written, struct ol_op *write)
{
	char *frame = peer->conn.state == OL_CONN_READY ? ol_reserve(peer, sizeof(*written)) : NULL;

	if (!frame)
		return false;
	ol_pack(frame, written, sizeof(*written));
	ol_commit(peer, sizeof(*written), write ? ol_more(write->request.flags) : 0);
	if (write)
		write->written_sent = true;
	return true;
}

/* It was queued before any restart of its write, which therefore cannot have finished yet. */
static bool send_queued(struct ol_op *op)
{
	struct ol_op *write = ol_op_with_id(op->peer, op->region.header.id);

	if (!(write && write->restarted) && !put(op->peer, &op->region, write))
		return false;
	ol_op_finish(op, 0);
	return true;
}

void ol_written_send(struct ol_op *write)
{
	const struct ol_wire_region written = {{.type = OL_WRITTEN, .id = write->id},
					       write->request.ranges[0].key,
					       write->rdma.request.remote_address};
	struct ol_op *op =
		put(write->peer, &written, write) ? NULL : ol_op_new_for_peer(write->peer);

	if (op) {
		op->region = written;
		ol_sendq_reply(op, send_queued);
	}
}

void ol_written_adapt(struct ol_peer *peer, struct ol_buffer *frame)
{
	const struct ol_wire_control nothing = {.header.type = OL_PONG};
	struct ol_wire_header header;

	memcpy(&header, frame->data, sizeof(header));
	struct ol_op *write = ol_op_with_id(peer, header.id);

	if (!write)
		return;
	write->written_sent = false;
	memcpy(frame->data, &nothing, sizeof(nothing));
	frame->length = sizeof(nothing);
}
