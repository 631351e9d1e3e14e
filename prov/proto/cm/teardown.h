/* Ends a failing connection, and the operations that depended on it. */
#ifndef OL_PROTO_CM_TEARDOWN_H
#define OL_PROTO_CM_TEARDOWN_H

#include "proto/core/peer.h"

/* In a work item, or while the endpoint closes. The connection is idle afterwards. */
void ol_conn_tear_down(struct ol_conn *conn);

/* After a teardown: reconnects if operations or unconfirmed messages wait, or releases the peer. */
void ol_conn_resume(struct ol_conn *conn);

/* Does both, as a connection's `teardown`. */
void ol_conn_run_teardown(struct ol_work_item *teardown);

#endif
