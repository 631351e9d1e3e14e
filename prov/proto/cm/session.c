#include "proto/cm/session.h"

#include "proto/core/failure.h"
#include "proto/core/written.h"

#define DATA_MAX (OL_FRAME_MIN - sizeof(struct ol_wire_piece))

void ol_session_dropped(struct ol_peer *peer)
{
	ol_conn_fail(&peer->conn, FI_ECONNRESET, "it has restarted or dropped the connection");
}

/* Cuts pieces off the front of an OL_DATA frame until it fits any link. False without memory. */
static bool cut_data(struct ol_pipeline *pipeline, struct ol_buffer *frame)
{
	struct ol_wire_piece piece;

	memcpy(&piece, frame->data, sizeof(piece));
	while (frame->length > OL_FRAME_MIN) {
		void *front = ol_replay_insert(pipeline, &frame->node, OL_FRAME_MIN, frame->flags);

		if (!front)
			return false;
		memcpy(front, frame->data, OL_FRAME_MIN);
		piece.bytes += DATA_MAX;
		frame->length -= DATA_MAX;
		frame->data += DATA_MAX;
		memcpy(frame->data, &piece, sizeof(piece));
	}
	return true;
}

/*
 * The peer has taken none of these frames, so they may be changed and their number may grow. Spans
 * are cut off, since their keys ended with the old channel.
 */
static bool adapt(struct ol_peer *peer, struct ol_buffer *frame)
{
	struct ol_wire_header header;

	memcpy(&header, frame->data, sizeof(header));
	if (header.type == OL_MESSAGE_RTS)
		frame->length = sizeof(struct ol_wire_message) + sizeof(uint64_t);
	else if (header.type == OL_WRITE_RTS || header.type == OL_READ)
		frame->length =
			sizeof(struct ol_wire_access) + header.ranges * sizeof(struct ol_range);
	else if (header.type == OL_WRITTEN)
		ol_written_adapt(peer, frame);
	return header.type != OL_DATA || cut_data(peer->ep->pipeline, frame);
}

bool ol_session_join(struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	struct ol_session *session = &peer->session;
	struct ol_pipeline *pipeline = peer->ep->pipeline;

	if (session->established && !ol_session_matches(peer, msg)) {
		ol_session_dropped(peer);
		return false;
	}
	/* Until a session is established, this side has sent only probes. */
	if (session->remote_id != msg->session)
		ol_replay_clear(pipeline, &session->replay);
	session->remote_id = msg->session;
	session->allowed = msg->allowed;
	if (!ol_replay_skip_to(pipeline, &session->replay,
			       msg->remote_session == session->id ? msg->frames_taken : 0)) {
		ol_conn_reject(&peer->conn, "a count of frames that cannot be right");
		return false;
	}
	ol_list_for_each(node, &session->replay.frames) {
		if (!adapt(peer, ol_buffer_of(node))) {
			ol_conn_fail(&peer->conn, -ol_fail_system(ENOMEM, "send frames again"),
				     "there is no memory here for its frames");
			return false;
		}
	}
	return true;
}

bool ol_session_owes(const struct ol_peer *peer)
{
	ol_list_for_each(node, &peer->session.replay.frames) {
		const uint8_t type = *ol_buffer_of(node)->data;

		if (type != OL_PING && type != OL_PONG && type != OL_FLOW &&
		    type != OL_RKEY_QUERY && type != OL_RKEY && type != OL_RKEY_REVOKE)
			return true;
	}
	return false;
}
