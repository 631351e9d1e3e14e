/*
 * Decides when a session changes its path. It leaves one that is silent while another answers. It
 * is then displaced, and returns once a better path has answered for long enough. Either way the
 * connection is broken on purpose, and the next handshake prefers the path that was found.
 */
#ifndef OL_PROTO_CM_FAILOVER_H
#define OL_PROTO_CM_FAILOVER_H

#include "proto/cm/cm_msg.h"

void ol_failover_init(struct ol_proto_ep *ep);

/* On each keep-alive tick for which a ready connection's packets have gone unacknowledged. */
void ol_failover_look_around(struct ol_conn *conn);

/* A CHALLENGE has answered a HELLO of a ready connection's. */
void ol_failover_note_answer(struct ol_conn *conn, const struct ol_cm_arrival *challenge);

/* A session's first connection is ready. `had_to_switch`: a better link did not work. */
void ol_failover_begin(struct ol_peer *peer, bool had_to_switch);

/* A broken connection's frames have been saved. */
void ol_failover_note_break(struct ol_peer *peer);

/* Whether the last path should be passed over, since it connects but then breaks again. */
bool ol_failover_distrusts(const struct ol_peer *peer);

/* A later connection is ready. */
void ol_failover_resumed(struct ol_peer *peer);

/* As `rail_changed` of a link's host. */
void ol_failover_rail_changed(struct ol_proto_ep *ep, const struct ol_link *link,
			      const char *cause);

#endif
