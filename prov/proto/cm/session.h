/* Carries a session from one connection to the next. */
#ifndef OL_PROTO_CM_SESSION_H
#define OL_PROTO_CM_SESSION_H

#include "proto/core/peer.h"

/* Whether a CM message comes from the session that the peer has now. */
static inline bool ol_session_matches(const struct ol_peer *peer, const struct ol_cm_msg *msg)
{
	return peer->session.remote_id && msg->session == peer->session.remote_id &&
	       msg->remote_session == peer->session.id;
}

/*
 * When the peer's connection parameters come: drops the saved frames that it has taken, and makes
 * the rest fit any link. False if the session has now failed.
 */
bool ol_session_join(struct ol_peer *peer, const struct ol_cm_msg *msg);

/* Fails a session that the peer no longer has. */
void ol_session_dropped(struct ol_peer *peer);

/* Whether the peer may be waiting for one of the saved frames. */
bool ol_session_owes(const struct ol_peer *peer);

#endif
