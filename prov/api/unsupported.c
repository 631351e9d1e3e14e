#include "api/unsupported.h"

ssize_t ol_unsupported(void)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective ol_no_collectives = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = OL_UNSUPPORTED,
	.broadcast = OL_UNSUPPORTED,
	.alltoall = OL_UNSUPPORTED,
	.allreduce = OL_UNSUPPORTED,
	.allgather = OL_UNSUPPORTED,
	.reduce_scatter = OL_UNSUPPORTED,
	.reduce = OL_UNSUPPORTED,
	.scatter = OL_UNSUPPORTED,
	.gather = OL_UNSUPPORTED,
	.msg = OL_UNSUPPORTED,
};
