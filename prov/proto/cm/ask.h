/* Asks a peer, over several paths at once, whether it is there. */
#ifndef OL_PROTO_CM_ASK_H
#define OL_PROTO_CM_ASK_H

#include "proto/cm/paths.h"

/*
 * Sends a HELLO over each of `pairs`. Those outside `sure` are left out while another peer's HELLO
 * is testing the same remote port. Any error: none could be sent. With -FI_ECONNREFUSED the peer
 * is dead, and its connection has failed.
 */
int ol_paths_ask(struct ol_peer *peer, enum ol_link_kind kind, ol_pairs pairs, ol_pairs sure,
		 struct ol_cm_msg *hello);

#endif
