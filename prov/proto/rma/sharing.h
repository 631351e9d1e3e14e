/* What atomics need from the kernel when other processes may map their target too. */
#ifndef OL_PROTO_RMA_SHARING_H
#define OL_PROTO_RMA_SHARING_H

#include "base/vector.h"

/* True only if no other process can write to any of it now. It costs a system call. */
bool ol_memory_is_private(const void *memory, size_t length);

/*
 * Excludes every thread on this host that locks the same memory, whatever its user, namespaces or
 * addresses. The lock ends with its process, and a forked child does not hold it. Slow; gives
 * -FI_ETIMEDOUT after `patience` nanoseconds. `*lock` is -1 if none was needed.
 */
int ol_memory_lock(const struct ol_vector *memory, uint64_t patience, int *lock);
void ol_memory_unlock(int *lock);

#endif
