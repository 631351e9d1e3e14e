/* Turns the application's transmits into operations. Used with the baton. */
#ifndef OL_PROTO_POST_H
#define OL_PROTO_POST_H

#include "proto/core/ep.h"

int ol_ep_post(struct ol_proto_ep *ep, const struct ol_request *request);
/* Likewise, but the request's address is not used. */
int ol_peer_post(struct ol_peer *peer, const struct ol_request *request);

/* True if a transmit with this context had not begun, and has now failed with FI_ECANCELED. */
bool ol_ep_cancel(struct ol_proto_ep *ep, void *context);

/* Polls once. Call it after a post that has left `poll_budget` negative. */
void ol_ep_renew_poll_budget(struct ol_proto_ep *ep);

#endif
