/* What an FI_EP_MSG endpoint has beyond any other: its connection, and the calls of fi_cm(3). */
#ifndef OL_API_MSG_EP_H
#define OL_API_MSG_EP_H

#include "api/endpoint.h"

/* Without the baton. It gives a client its ol_proto_ep. */
int ol_msg_ep_open(struct ol_endpoint *endpoint, const struct fi_info *info);

/* With the baton, as it is enabled. It gives an accepted endpoint its ol_proto_ep. */
int ol_msg_ep_start(struct ol_endpoint *endpoint, const struct ol_pipeline_config *config);

/* Without the baton, as it closes. It keeps its ol_proto_ep only if it must close that too. */
int ol_msg_ep_stop(struct ol_endpoint *endpoint);

#endif
