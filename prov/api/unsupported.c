#include "api/unsupported.h"

ssize_t ol_unsupported(void)
{
	return -FI_ENOSYS;
}
