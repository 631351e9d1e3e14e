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
	struct ol_pin *pin;
	void *mapping;
	size_t mapped;
	char *buffers;
	size_t count;
	_Alignas(max_align_t) char records[];
};

static atomic_size_t process_bytes;

static void free_slab(struct ol_slab *slab)
{
	if (slab->pin)
		ol_pin_release(slab->pin);
	if (slab->mapping != MAP_FAILED)
		munmap(slab->mapping, slab->mapped);
	free(slab);
}

/* Slow. A full slab is one huge page, which spares both the CPU and the adapter translations. */
static int make_slab(const struct ol_stock *stock, size_t count, struct ol_slab **made)
{
	struct ol_slab *slab = calloc(1, sizeof(*slab) + count * stock->record_size);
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
		slab->pin = ol_pin_exact(stock->pd, slab->buffers, count * OL_BUFFER_SIZE,
					 OL_PIN_LOCAL_WRITE);
	}
	if (!slab->pin) {
		const int error = errno;

		free_slab(slab);
		return error ? error : ENOMEM;
	}
	*made = slab;
	return 0;
}

static void add_slab(struct ol_stock *stock, struct ol_slab *slab)
{
	slab->next = stock->slabs;
	stock->slabs = slab;
	stock->count += (unsigned)slab->count;
	stock->host->stats->buffer_bytes += slab->count * OL_BUFFER_SIZE;
	process_bytes += slab->count * OL_BUFFER_SIZE;
	for (size_t i = 0; i < slab->count; i++)
		stock->add(stock, slab->records + i * stock->record_size,
			   slab->buffers + i * OL_BUFFER_SIZE, slab->pin->local_key);
}

static void grow(struct ol_chore *chore)
{
	struct ol_stock *stock = ol_container_of(chore, struct ol_stock, grow);
	struct ol_slab *slab = NULL;
	bool was_engine;

	if (stock->count >= stock->ceiling)
		return;
	const size_t count = ol_min(ol_min(stock->count, stock->ceiling - stock->count), SLAB_MAX);
	ol_task_step_out(stock->host->task, &was_engine);
	/* Most of a memlock limit is left for other endpoints and for the application's buffers. */
	if (process_bytes + count * OL_BUFFER_SIZE <= ol_memlock_limit() / 4)
		make_slab(stock, count, &slab);
	ol_task_step_in(stock->host->task, was_engine);
	if (slab) {
		add_slab(stock, slab);
		return;
	}
	if (!stock->retry_at)
		ol_info("staying at %u buffers for want of locked memory; raise `ulimit -l`",
			stock->count);
	stock->retry_at = ol_now() + OL_SECOND;
}

void ol_stock_grow(struct ol_stock *stock, unsigned ceiling)
{
	stock->ceiling = ceiling;
	if (stock->count < ceiling && (!stock->retry_at || ol_now() >= stock->retry_at))
		ol_task_defer(stock->host->task, &stock->grow);
}

int ol_stock_open(struct ol_stock *stock, unsigned count)
{
	struct ol_slab *slab = NULL;
	const int error = make_slab(stock, count, &slab);

	ol_chore_init(&stock->grow, grow);
	if (slab)
		add_slab(stock, slab);
	return error;
}

void ol_stock_close(struct ol_stock *stock)
{
	if (!stock->slabs)
		return;
	ol_chore_cancel(&stock->grow);
	stock->host->stats->buffer_bytes -= stock->count * OL_BUFFER_SIZE;
	process_bytes -= stock->count * OL_BUFFER_SIZE;
	while (stock->slabs) {
		struct ol_slab *slab = stock->slabs;

		stock->slabs = slab->next;
		free_slab(slab);
	}
}
