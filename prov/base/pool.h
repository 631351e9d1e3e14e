/* Objects of one size, taken and returned without the allocator. Not thread-safe. */
#ifndef OL_BASE_POOL_H
#define OL_BASE_POOL_H

#include "base/compiler.h"

/*
 * Objects start out zeroed and aligned to a cache line. They keep their address until the pool is
 * destroyed, and all their contents but the first pointer while they are free.
 */
struct ol_pool {
	void *free;
	size_t object_size;
	char **chunks;
	size_t chunk_count;
	/* If set, called once for each new object with its index. */
	void (*prepare)(void *object, size_t index);
};

#define OL_POOL_CHUNK 64 /* objects */

void ol_pool_init(struct ol_pool *pool, size_t object_size);
void ol_pool_destroy(struct ol_pool *pool);
OL_COLD bool ol_pool_grow(struct ol_pool *pool);

/* NULL if memory has run out. */
static inline void *ol_pool_get(struct ol_pool *pool)
{
	if (ol_unlikely(!pool->free) && !ol_pool_grow(pool))
		return NULL;
	void *object = pool->free;
	pool->free = *(void **)object;
	return object;
}

static inline void ol_pool_put(struct ol_pool *pool, void *object)
{
	*(void **)object = pool->free;
	pool->free = object;
}

/* The object with this index, in use or free; NULL if there is none. */
static inline void *ol_pool_at(const struct ol_pool *pool, size_t index)
{
	if (index / OL_POOL_CHUNK >= pool->chunk_count)
		return NULL;
	return pool->chunks[index / OL_POOL_CHUNK] + index % OL_POOL_CHUNK * pool->object_size;
}

#endif
