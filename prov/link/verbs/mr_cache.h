/*
 * Registrations, and the cache of those made for transfers. All the domains of a process share one
 * cache, as they share the memlock limit. Any thread may call these.
 */
#ifndef OL_LINK_VERBS_MR_CACHE_H
#define OL_LINK_VERBS_MR_CACHE_H

#include <infiniband/verbs.h>

#include "link/link.h"

#define OL_CACHE_ENTRIES 1024

/* Slow. Registers exactly this range, outside the cache. On failure NULL, with errno set. */
struct ol_pin *ol_pin_exact(struct ibv_pd *pd, const void *memory, size_t length, unsigned access);
void ol_pin_release(struct ol_pin *pin);

struct ibv_mr *ol_pin_region(const struct ol_pin *pin);

/*
 * Counts a user in; at most `bytes` then stay registered unused. Returns an event descriptor that
 * is written when ol_cache_purge has work, or -1 if nothing will be cached.
 */
int ol_cache_open(size_t bytes);

/* Counts a user out. All its pins have been dropped. */
void ol_cache_close(struct ibv_pd *pd);

/* As find_pin, make_pin and drop_pin of a link. The last deregisters nothing, and returns true if
 * ol_cache_purge has work. */
struct ol_pin *ol_cache_find(struct ibv_pd *pd, const void *memory, size_t length, unsigned access);
struct ol_pin *ol_cache_make(struct ibv_pd *pd, const void *memory, size_t length, unsigned access);
bool ol_cache_drop(struct ol_pin *pin);

/* Slow. Deregisters what has been unmapped or has left the cache, which unlocks its pages. */
void ol_cache_purge(void);

/* Slow. Frees about so much locked memory, oldest first. False if there was none to free. */
bool ol_cache_evict(size_t bytes);

#endif
