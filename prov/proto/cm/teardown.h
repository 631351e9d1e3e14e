/* Ends a connection: a failing one with its session and operations, and a broken one without. */
#ifndef OL_PROTO_CM_TEARDOWN_H
#define OL_PROTO_CM_TEARDOWN_H

#include "proto/core/peer.h"

/* In a work item, or while the endpoint closes. The connection is idle afterwards. */
void ol_conn_tear_down(struct ol_conn *conn);

/* In a work item: takes a broken connection's channel down. It stays broken, unless it fails. */
void ol_conn_suspend(struct ol_conn *conn);

/*
 * After either: reconnects if a session, operations or unconfirmed messages wait, or releases the
 * peer.
 */
void ol_conn_resume(struct ol_conn *conn);

/* Does all that, as a connection's `teardown`. */
void ol_conn_run_teardown(struct ol_work_item *teardown);

#endif
