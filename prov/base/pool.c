#include "base/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

void ol_pool_init(struct ol_pool *pool, size_t object_size)
{
	*pool = (struct ol_pool){.object_size = ol_round_up(object_size, OL_CACHE_LINE)};
}

void ol_pool_destroy(struct ol_pool *pool)
{
	for (size_t i = 0; i < pool->chunk_count; i++)
		free(pool->chunks[i]);
	free(pool->chunks);
	ol_pool_init(pool, pool->object_size);
}

bool ol_pool_grow(struct ol_pool *pool)
{
	const size_t bytes = OL_POOL_CHUNK * pool->object_size;
	char **chunks = realloc(pool->chunks, (pool->chunk_count + 1) * sizeof(*chunks));

	if (chunks)
		pool->chunks = chunks;
	char *chunk = chunks ? aligned_alloc(OL_CACHE_LINE, bytes) : NULL;
	if (!chunk) {
		ol_fail_system(ENOMEM, "grow a pool");
		return false;
	}
	memset(chunk, 0, bytes);
	for (size_t i = OL_POOL_CHUNK; i-- > 0;) {
		void *object = chunk + i * pool->object_size;

		if (pool->prepare)
			pool->prepare(object, pool->chunk_count * OL_POOL_CHUNK + i);
		ol_pool_put(pool, object);
	}
	pool->chunks[pool->chunk_count++] = chunk;
	return true;
}
