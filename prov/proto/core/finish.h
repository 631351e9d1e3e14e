/* The end of an operation: it gives back what it holds, reports, and answers the peer. */
#ifndef OL_PROTO_CORE_FINISH_H
#define OL_PROTO_CORE_FINISH_H

#include "proto/core/sendq.h"

/* Reports, answers and frees it; not before its memory is out of everyone's reach. */
void ol_op_finish(struct ol_op *op, int error);

/* Clears `busy`. False if the operation had ended meanwhile, and is now gone. */
bool ol_op_resume(struct ol_op *op);

void ol_op_drop_regs(struct ol_op *op);

/* The same in its chore, outside the baton where that is slow. Returns as ol_op_resume. */
bool ol_op_drop_regs_slow(struct ol_op *op);

/* Ends its invitation, if it has one. False while the peer is still writing a piece. */
bool ol_op_close_split(struct ol_op *op);

/* The `report` of a posted operation. */
void ol_op_report(struct ol_op *op, int error);

#endif
