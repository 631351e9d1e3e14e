/* Posting a receive, on the general path. Used with the baton. */
#ifndef OL_PROTO_MSG_POST_RECEIVE_H
#define OL_PROTO_MSG_POST_RECEIVE_H

#include "proto/msg/receive.h"

/* Any receive, peek or claim. `source` is an id, or OL_ANY_SOURCE. */
int ol_receive_post(struct ol_rx *rx, const struct ol_request *request, uint64_t source);

#endif
