/*
 * What is known of the remote ports, and for IP of the remote hosts, behind each of this side's
 * rails. So a path is tested once for all the peers that share it.
 */
#ifndef OL_PROTO_CM_PORTS_H
#define OL_PROTO_CM_PORTS_H

#include "proto/core/path.h"

/* In each of these, `to` is a name on the path's remote rail. */

/* Whether a HELLO may go there now. A port that stays silent gets only a few each second. */
bool ol_ports_take_turn(struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to);

void ol_ports_note_heard(struct ol_proto_ep *ep, struct ol_path path, const struct ol_name *to);

/* When any peer was last heard over this IP path; 0 if none ever was. */
uint64_t ol_ports_heard_at(const struct ol_proto_ep *ep, struct ol_path path,
			   const struct ol_name *to);

void ol_ports_forget_all(struct ol_proto_ep *ep);

#endif
