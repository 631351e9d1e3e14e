/* The fabric, and the use counts that keep an object open while others depend on it. */
#ifndef OL_API_FABRIC_H
#define OL_API_FABRIC_H

#include <rdma/fabric.h>
#include <stdatomic.h>

#include "base/log.h"

struct ol_fabric {
	struct fid_fabric fid;
	atomic_uint users;
};

int ol_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context);
/* False for NULL, and for another provider's. */
bool ol_fabric_is_ours(const struct fid_fabric *fid);

static inline struct ol_fabric *ol_fabric(struct fid_fabric *fid)
{
	return ol_container_of(fid, struct ol_fabric, fid);
}

static inline int ol_check_unused(const atomic_uint *users, const char *what)
{
	const unsigned count = atomic_load(users);

	return count ? ol_fail(FI_EBUSY, "cannot close %s: %u other objects use it", what, count)
		     : 0;
}

static inline int ol_check_flags(uint64_t flags, uint64_t allowed, const char *call)
{
	if (ol_likely(!(flags & ~allowed)))
		return 0;
	return ol_fail(FI_EBADFLAGS, "%s does not take the flags %#llx", call,
		       (unsigned long long)(flags & ~allowed));
}

#endif
