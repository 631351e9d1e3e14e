#include "link/verbs/memlock.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REMEDY "raise `ulimit -l` (memlock in limits.conf, or LimitMEMLOCK for a service)"

static bool exempt(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return !syscall(SYS_capget, &header, sets) && (sets[0].effective & 1U << CAP_IPC_LOCK);
}

static size_t stated_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? SIZE_MAX : limit.rlim_cur;
}

size_t ol_memlock_limit(void)
{
	return exempt() ? SIZE_MAX : stated_limit();
}

int ol_memlock_check(struct ol_reason *reason)
{
	const size_t limit = ol_memlock_limit();

	if (limit >= OL_MEMLOCK_ENDPOINT)
		return 0;
	return ol_explain(reason, FI_ENOMEM,
			  "the memlock limit is %zu KiB, and an endpoint needs %zu KiB; " REMEDY,
			  limit / OL_KIB, OL_MEMLOCK_ENDPOINT / OL_KIB);
}

int ol_explain_verbs(struct ol_reason *reason, int error, const char *action)
{
	/* Not ol_memlock_limit: in a user namespace the capability is shown but does not count. */
	const size_t limit = stated_limit();

	if ((error == ENOMEM || error == EPERM) && limit != SIZE_MAX)
		return ol_explain(reason, FI_ENOMEM,
				  "cannot %s under a memlock limit of %zu KiB (each endpoint needs "
				  "%zu KiB); " REMEDY,
				  action, limit / OL_KIB, OL_MEMLOCK_ENDPOINT / OL_KIB);
	return ol_explain_system(reason, error, action);
}
