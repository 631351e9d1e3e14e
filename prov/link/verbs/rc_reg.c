/*
 * Most transfers share one kind of registration, the common one: the adapter may read and write it,
 * and peers get in through memory windows. So a buffer is registered once, whichever way data goes.
 */
#include "link/verbs/rc_reg.h"

#include <errno.h>

#include "link/verbs/iface.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

#define REMOTE (OL_REG_REMOTE_READ | OL_REG_REMOTE_WRITE)
#define REQUESTS (OL_REG_IF_KEPT | OL_REG_OWNED)

static struct ol_device *device_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_verbs_iface, rc.link)->device;
}

static unsigned common_access(const struct ol_device *device)
{
	return OL_REG_LOCAL_WRITE | (device->windows ? OL_REG_MW_BIND : 0) | device->relaxed;
}

static bool takes_common(const struct ol_link *link, size_t length, unsigned access)
{
	return !(access & REMOTE) || (device_of(link)->windows && length <= OL_MW_MAX);
}

/* Whether a registration with just this access may outlast its transfer. */
static bool may_keep_own(const struct ol_link *link, unsigned access)
{
	return !(access & REMOTE) || !link->host->settings->revoke_keys;
}

static unsigned own_access(const struct ol_link *link, unsigned access)
{
	return (access & ~REQUESTS) | device_of(link)->relaxed;
}

struct ol_reg *ol_rc_find_reg(struct ol_link *link, const void *memory, size_t length,
			      unsigned access)
{
	const struct ol_device *device = device_of(link);
	struct ol_reg *reg =
		takes_common(link, length, access)
			? ol_mr_cache_find(device->pd, memory, length, common_access(device))
			: NULL;

	if (reg || !may_keep_own(link, access))
		return reg;
	return ol_mr_cache_find(device->pd, memory, length, own_access(link, access));
}

static struct ol_reg *make(const struct ol_link *link, const void *memory, size_t length,
			   unsigned access)
{
	const struct ol_device *device = device_of(link);
	const unsigned requests = access & REQUESTS;
	const bool common = takes_common(link, length, access);
	struct ol_reg *reg = common ? ol_mr_cache_make(device->pd, memory, length,
						       common_access(device) | requests)
				    : NULL;

	/* Of the common kind's failures, only that on read-only memory leaves hope. */
	if (reg || (common && errno != EFAULT) || (access & OL_REG_OWNED))
		return reg;
	if (may_keep_own(link, access))
		return ol_mr_cache_make(device->pd, memory, length,
					own_access(link, access) | requests);
	/* With no window, deregistration is what ends the peer's access. */
	errno = 0;
	return requests ? NULL : ol_reg_exact(device->pd, memory, length, own_access(link, access));
}

struct ol_reg *ol_rc_make_reg(struct ol_link *link, const void *memory, size_t length,
			      unsigned access)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;
	struct ol_reason reason;

	/* The cache cannot evict what its caller owns. */
	if ((access & OL_REG_OWNED) && length > ol_min(ol_memlock_limit() / 4, OL_MW_MAX))
		return NULL;
	struct ol_reg *reg = make(link, memory, length, access);

	if (!reg && errno && !(access & OL_REG_OWNED) && !atomic_flag_test_and_set(&told)) {
		ol_explain_verbs(&reason, errno, "register a buffer");
		ol_warn("%zu bytes are copied in pieces: %s", length, reason.text);
	}
	return reg;
}

bool ol_rc_share_reg(struct ol_link *link, struct ol_reg *reg, size_t length, unsigned access)
{
	if (!takes_common(link, length, access))
		return false;
	ol_mr_cache_share(reg);
	return true;
}

void ol_rc_drop_reg(struct ol_link *link, struct ol_reg *reg)
{
	if (reg->exclusive)
		ol_reg_release(reg);
	else if (ol_mr_cache_drop(reg))
		ol_progress_defer(link->host->progress, &device_of(link)->purge);
}
