/* The end of an operation: it gives back what it holds, reports, and answers the peer. */
#ifndef OL_PROTO_CORE_FINISH_H
#define OL_PROTO_CORE_FINISH_H

#include "proto/core/sendq.h"

/*
 * Reports the operation, answers the peer and frees it. It waits until no peer or adapter can reach
 * its memory.
 */
void ol_op_finish(struct ol_op *op, int error);

/* Clears `busy`. False if the operation had ended meanwhile, and is now gone. */
bool ol_op_resume(struct ol_op *op);

void ol_op_drop_regs(struct ol_op *op);

/*
 * Drops its registrations from its work item, outside the baton where that is slow. Returns as
 * ol_op_resume does.
 */
bool ol_op_drop_regs_slow(struct ol_op *op);

/* Closes its split copy, if it has one. False while the peer is still writing a piece. */
bool ol_op_close_split(struct ol_op *op);

/* The `report` of a posted operation. */
void ol_op_report(struct ol_op *op, int error);

#endif
