#include "proto/core/ep.h"

static atomic_int open_eps;

void ol_ep_count(int change)
{
	atomic_fetch_add(&open_eps, change);
}

unsigned ol_ep_share(unsigned total)
{
	return ol_max(total / (unsigned)ol_max(atomic_load(&open_eps), 1), 1);
}
