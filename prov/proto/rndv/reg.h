/*
 * Whether a transfer is copied or registered, and where its registration comes from.
 *
 * A registration takes about 16 us and more for each page, while a copy moves 10 KB in 1 us. So up
 * to a link's `staged_max` none is made, and up to OL_COPY_UNLESS_KEPT only one that will be kept.
 */
#ifndef OL_PROTO_RNDV_REG_H
#define OL_PROTO_RNDV_REG_H

#include "proto/core/finish.h"

#define OL_COPY_UNLESS_KEPT (256 * OL_KIB)

/* Whether the caller has registered this memory, and so the link has or soon will. */
bool ol_op_has_descriptor(const struct ol_op *op, struct iovec memory);

/* These two add a registration for `op->memory.access` to the operation's. */

/* False if there is none yet. */
bool ol_op_find_reg(struct ol_op *op, struct iovec memory);

/* In the operation's work item, which leaves the baton. False if the operation has gone. */
bool ol_op_register(struct ol_op *op, struct iovec memory, bool *registered);

#endif
