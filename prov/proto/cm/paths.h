/*
 * Finds the paths to a peer that work. A HELLO tests a pair of rails: its CHALLENGE comes back over
 * the same pair, and costs the peer no state.
 */
#ifndef OL_PROTO_CM_PATHS_H
#define OL_PROTO_CM_PATHS_H

#include "proto/cm/cm_msg.h"

/* The peer's name on the path's rail. */
struct ol_name ol_path_name(const struct ol_peer *peer, struct ol_path path);

/* As ol_cm_msg_send, over the rails of a path. */
int ol_path_send(const struct ol_peer *peer, struct ol_path path, struct ol_cm_msg *msg,
		 const struct ol_conn_fds *fds);

/*
 * The pairs that might lead to the peer over a link that carries handshakes, or over OL_LINK_KINDS:
 * none.
 */
ol_pairs ol_paths_to(const struct ol_peer *peer, enum ol_link_kind kind);

/* When this or another peer was last heard over an IP path; 0 if none ever was. */
uint64_t ol_path_heard_at(const struct ol_peer *peer, struct ol_path path);

/*
 * The path on which a new channel of this kind to a message's sender could be made now: over the
 * message's own rails if they are of that family, and else over the first that are up.
 */
bool ol_path_for(const struct ol_proto_ep *ep, enum ol_link_kind kind,
		 const struct ol_cm_arrival *arrival, struct ol_path *path);

/* Whether a new channel could be made on this path, which may come from the wire. */
bool ol_path_is_usable(const struct ol_proto_ep *ep, struct ol_path path,
		       const struct ol_cm_arrival *arrival);

#endif
