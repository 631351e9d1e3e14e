/* Taking a connection's channel down, in a work item or while the endpoint closes. */
#ifndef OL_PROTO_CM_CHANNEL_H
#define OL_PROTO_CM_CHANNEL_H

#include "proto/core/peer.h"

/* Delivers what has already arrived, and nothing after it. */
void ol_conn_stop_link(struct ol_conn *conn);
void ol_conn_close_pipe(struct ol_conn *conn);
/* In a work item this leaves the baton. Afterwards no RDMA or CMA touches this side's memory. */
void ol_conn_destroy_channel(struct ol_conn *conn);
void ol_conn_close_stats(struct ol_conn *conn);

/* For a handshake that goes on with another channel. The peer keeps its operations. */
void ol_conn_drop_channel(struct ol_conn *conn);

/* For a broken connection. The session keeps its frames, and the peer its operations. */
void ol_conn_retire_channel(struct ol_conn *conn);

#endif
