#include "proto/core/written.h"

#include "proto/core/finish.h"

/* `id` is 0 if the data is known to be there. The frame wakes no engine, unless a thread waits. */
static bool put(const struct ol_op *write, uint32_t id)
{
	const struct ol_wire_region written = {{.type = OL_WRITTEN, .id = id},
					       write->request.ranges[0].key,
					       write->rdma.request.remote_address};
	struct ol_peer *peer = write->peer;
	char *frame = peer->conn.state == OL_CONN_READY ? ol_reserve(peer, sizeof(written)) : NULL;

	if (!frame)
		return false;
	ol_pack(frame, &written, sizeof(written));
	ol_commit(peer, sizeof(written), id ? ol_more(write->request.flags) : 0);
	return true;
}

static bool send_late(struct ol_op *write)
{
	if (!put(write, 0))
		return false;
	ol_sendq_remove(write);
	ol_op_finish(write, 0);
	return true;
}

/* The `done` of a write whose frame found no room behind it. An error is as in ol_zcopy_done. */
static void placed(struct ol_rdma_req *rdma, int error)
{
	struct ol_op *write = ol_container_of(rdma, struct ol_op, rdma.request);

	if ((error && ol_peer_resumes(write->peer)) || !ol_op_resume(write))
		return;
	write->by_rdma = false;
	if (error)
		ol_op_finish(write, error);
	else
		ol_sendq_reply(write, send_late);
}

void ol_written_send(struct ol_op *write)
{
	write->written_sent = put(write, write->id);
	if (!write->written_sent)
		write->rdma.request.done = placed;
}

void ol_written_adapt(struct ol_peer *peer, struct ol_buffer *frame)
{
	const struct ol_wire_control nothing = {.header.type = OL_PONG};
	struct ol_wire_region written;

	memcpy(&written, frame->data, sizeof(written));
	struct ol_op *write = ol_op_with_id(peer, written.header.id);

	/* The frame may have outlived its write, whose id is then free for another operation. */
	if (!write || !write->written_sent || write->request.ranges[0].key != written.key ||
	    write->rdma.request.remote_address != written.address)
		return;
	write->written_sent = false;
	memcpy(frame->data, &nothing, sizeof(nothing));
	frame->length = sizeof(nothing);
}
