/*
 * A region, as the descriptor of a local buffer. Applications need not pass descriptors, and some
 * pass stray values, so one is only a key to look up.
 */
#ifndef OL_PROTO_OBJ_DESCRIPTOR_H
#define OL_PROTO_OBJ_DESCRIPTOR_H

#include <sys/uio.h>

#include "base/table.h"

struct ol_descriptor {
	struct ol_entry entry; /* its key is what fi_mr_desc gives */
	struct iovec memory;
	struct ol_reg *reg; /* made for the first transfer that needs one */
	bool tried;
};

/* NULL unless the value is that of a region which holds all of `part`. */
static inline struct ol_descriptor *ol_descriptor_find(const struct ol_table *table, uint64_t value,
						       struct iovec part)
{
	struct ol_descriptor *found =
		ol_entry_of(ol_table_find(table, value), struct ol_descriptor);
	const uintptr_t offset =
		found ? (uintptr_t)part.iov_base - (uintptr_t)found->memory.iov_base : 0;

	return found && offset <= found->memory.iov_len &&
			       part.iov_len <= found->memory.iov_len - offset
		       ? found
		       : NULL;
}

#endif
