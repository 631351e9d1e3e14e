/*
 * Registrations, and the cache of those made for transfers. All the domains of a process share one
 * cache, as they share the memlock limit. Any thread may call these.
 */
#ifndef OL_LINK_VERBS_MR_CACHE_H
#define OL_LINK_VERBS_MR_CACHE_H

#include <infiniband/verbs.h>

#include "link/link.h"

#define OL_MR_CACHE_ENTRIES 16384

/* Slow. Registers exactly this range, outside the cache. On failure NULL, with errno set. */
struct ol_reg *ol_reg_exact(struct ibv_pd *pd, const void *memory, size_t length, unsigned access);
void ol_reg_release(struct ol_reg *reg);

/*
 * An iova that no other registration has had or will have. Adapters give an rkey out again, and an
 * old one must not lead a peer into new memory.
 */
uint64_t ol_fresh_iova(uintptr_t memory, size_t length);

struct ibv_mr *ol_reg_mr(const struct ol_reg *reg);

/*
 * Counts a user in; at most `bytes` then stay registered unused. Returns an event descriptor that
 * is written when ol_mr_cache_purge has work, or -1 if nothing will be cached.
 */
int ol_mr_cache_open(size_t bytes);

/* Counts a user out. All its registrations have been dropped. */
void ol_mr_cache_close(struct ibv_pd *pd);

/*
 * As find_reg, make_reg, share_reg and drop_reg of a link. If the second gives NULL, errno is set;
 * to 0 if OL_REG_IF_KEPT was the cause. The last deregisters nothing, and returns true if
 * ol_mr_cache_purge has work.
 */
struct ol_reg *ol_mr_cache_find(struct ibv_pd *pd, const void *memory, size_t length,
				unsigned access);
struct ol_reg *ol_mr_cache_make(struct ibv_pd *pd, const void *memory, size_t length,
				unsigned access);
void ol_mr_cache_share(struct ol_reg *reg);
bool ol_mr_cache_drop(struct ol_reg *reg);

/* Slow. Deregisters what has been unmapped or has left the cache, which unlocks its pages. */
void ol_mr_cache_purge(void);

/* Slow. Frees about so much locked memory, oldest first. False if there was none to free. */
bool ol_mr_cache_evict(size_t bytes);

#endif
