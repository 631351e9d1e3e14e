/* The rc link's registrations: which kind a transfer gets. These are its ol_rdma_ops. */
#ifndef OL_LINK_VERBS_RC_REG_H
#define OL_LINK_VERBS_RC_REG_H

#include "link/link.h"

struct ol_reg *ol_rc_find_reg(struct ol_link *link, const void *memory, size_t length,
			      unsigned access);
struct ol_reg *ol_rc_make_reg(struct ol_link *link, const void *memory, size_t length,
			      unsigned access);
bool ol_rc_share_reg(struct ol_link *link, struct ol_reg *reg, size_t length, unsigned access);
void ol_rc_drop_reg(struct ol_link *link, struct ol_reg *reg);

#endif
