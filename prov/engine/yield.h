/*
 * When a polling thread gives way to others. The state is the thread's, not a domain's, because an
 * MPI polls several domains in turn and most of them are always empty.
 */
#ifndef OL_ENGINE_YIELD_H
#define OL_ENGINE_YIELD_H

#include "base/compiler.h"

struct ol_yield_backoff {
	bool in_vain; /* for long enough that the thread should give way now */
	bool crowded; /* it shares its core, so it should ask again after every poll */
};

/* `worked`: whether the polls since the last call found anything. */
struct ol_yield_backoff ol_yield_is_due(const void *progress, uint64_t now, bool worked);

/* Call it without the baton. */
void ol_yield(void);

/* Whether this thread has lately found that it shares its core with others that poll. */
bool ol_core_is_crowded(void);

#endif
