#include "link/verbs/bufpool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

#define HUGE_PAGE (2 * OL_MIB)
#define SLAB_MAX (HUGE_PAGE / OL_BUFFER_SIZE) /* buffers */

struct ol_slab {
	struct ol_slab *next;
	struct ol_reg *reg;
	void *mapping;
	size_t mapped;
	char *buffers;
	size_t count;
	_Alignas(max_align_t) char records[];
};

static atomic_size_t process_bytes;

static void free_slab(struct ol_slab *slab)
{
	if (slab->reg)
		ol_reg_release(slab->reg);
	if (slab->mapping != MAP_FAILED)
		munmap(slab->mapping, slab->mapped);
	free(slab);
}

/* Slow. A full slab is one huge page, which spares both the CPU and the adapter translations. */
static int make_slab(const struct ol_bufpool *bufpool, size_t count, struct ol_slab **made)
{
	struct ol_slab *slab = calloc(1, sizeof(*slab) + count * bufpool->record_size);
	const bool huge = count == SLAB_MAX;

	if (!slab)
		return ENOMEM;
	slab->count = count;
	slab->mapped = huge ? 2 * HUGE_PAGE : count * OL_BUFFER_SIZE;
	slab->buffers = slab->mapping = mmap(NULL, slab->mapped, PROT_READ | PROT_WRITE,
					     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slab->mapping != MAP_FAILED) {
		madvise(slab->mapping, slab->mapped, MADV_DONTFORK);
		if (huge) {
			slab->buffers += -(uintptr_t)slab->mapping % HUGE_PAGE;
			madvise(slab->buffers, HUGE_PAGE, MADV_HUGEPAGE);
		}
		slab->reg = ol_reg_exact(bufpool->pd, slab->buffers, count * OL_BUFFER_SIZE,
					 OL_REG_LOCAL_WRITE | bufpool->access);
	}
	if (!slab->reg) {
		const int error = errno;

		free_slab(slab);
		return error ? error : ENOMEM;
	}
	*made = slab;
	return 0;
}

static void add_slab(struct ol_bufpool *bufpool, struct ol_slab *slab)
{
	slab->next = bufpool->slabs;
	bufpool->slabs = slab;
	bufpool->count += (unsigned)slab->count;
	bufpool->host->stats->buffer_bytes += slab->count * OL_BUFFER_SIZE;
	process_bytes += slab->count * OL_BUFFER_SIZE;
	for (size_t i = 0; i < slab->count; i++)
		bufpool->add(bufpool, slab->records + i * bufpool->record_size,
			     slab->buffers + i * OL_BUFFER_SIZE, slab->reg->local_key);
}

static void grow(struct ol_work_item *work_item)
{
	struct ol_bufpool *bufpool = ol_container_of(work_item, struct ol_bufpool, grow);
	struct ol_slab *slab = NULL;
	bool was_engine;

	if (bufpool->count >= bufpool->ceiling)
		return;
	const size_t count =
		ol_min(ol_min(bufpool->count, bufpool->ceiling - bufpool->count), SLAB_MAX);
	ol_progress_unlock(bufpool->host->progress, &was_engine);
	/* Most of a memlock limit is left for other endpoints and for the application's buffers. */
	if (process_bytes + count * OL_BUFFER_SIZE <= ol_memlock_limit() / 4)
		make_slab(bufpool, count, &slab);
	ol_progress_relock(bufpool->host->progress, was_engine);
	if (slab) {
		add_slab(bufpool, slab);
		if (bufpool->count < bufpool->floor)
			ol_progress_defer(bufpool->host->progress, work_item);
		return;
	}
	if (!bufpool->retry_at)
		ol_info("staying at %u buffers for want of locked memory; raise `ulimit -l`",
			bufpool->count);
	bufpool->retry_at = ol_now() + OL_SECOND;
}

void ol_bufpool_grow(struct ol_bufpool *bufpool, unsigned ceiling)
{
	bufpool->ceiling = ceiling;
	if (bufpool->count < ceiling && (!bufpool->retry_at || ol_now() >= bufpool->retry_at))
		ol_progress_defer(bufpool->host->progress, &bufpool->grow);
}

int ol_bufpool_open(struct ol_bufpool *bufpool, unsigned count)
{
	struct ol_slab *slab = NULL;
	const int error = make_slab(bufpool, count, &slab);

	ol_work_item_init(&bufpool->grow, grow);
	if (slab)
		add_slab(bufpool, slab);
	return error;
}

void ol_bufpool_close(struct ol_bufpool *bufpool)
{
	if (!bufpool->slabs)
		return;
	ol_work_item_cancel(&bufpool->grow);
	bufpool->host->stats->buffer_bytes -= bufpool->count * OL_BUFFER_SIZE;
	process_bytes -= bufpool->count * OL_BUFFER_SIZE;
	while (bufpool->slabs) {
		struct ol_slab *slab = bufpool->slabs;

		bufpool->slabs = slab->next;
		free_slab(slab);
	}
}
