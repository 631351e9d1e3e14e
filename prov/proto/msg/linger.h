/* Ends sessions in order, so that no send that has completed is lost. */
#ifndef OL_PROTO_MSG_LINGER_H
#define OL_PROTO_MSG_LINGER_H

#include "proto/core/ep.h"

#define OL_ALL_PEERS 0

/*
 * For a closing call, which may leave the baton. Waits until the closing peer with this id has all
 * that it is owed, or until a peer timeout passes with no progress, and then sends BYE. If it gives
 * up, it sets the endpoint's `close_error`.
 */
void ol_say_goodbye(struct ol_proto_ep *ep, uint64_t id);

#endif
