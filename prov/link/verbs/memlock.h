/* The limit on locked memory, against which every registration and queue counts. */
#ifndef OL_LINK_VERBS_MEMLOCK_H
#define OL_LINK_VERBS_MEMLOCK_H

#include "base/log.h"

/* What an idle endpoint locks: its first buffers, and the queues of an adapter such as mlx5. */
#define OL_MEMLOCK_ENDPOINT (1536 * OL_KIB)

/* SIZE_MAX if there is no limit, or if the process is exempt from it. */
size_t ol_memlock_limit(void);

/* Fails if not even one endpoint fits. */
int ol_memlock_check(struct ol_reason *reason);

/* Explains why a verbs call failed with errno value `error`, and returns a negative code. */
int ol_explain_verbs(struct ol_reason *reason, int error, const char *action);

#endif
