#include "proto/obj/cq.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_SIZE 128

int ol_cq_init(struct ol_cq *cq, struct ol_task *task)
{
	*cq = (struct ol_cq){.size = FIRST_SIZE};
	cq->ring = aligned_alloc(OL_CACHE_LINE, cq->size * sizeof(*cq->ring));
	if (!cq->ring)
		return ol_fail_system(ENOMEM, "open a completion queue");
	ol_waitlist_init(&cq->waitlist, task);
	return 0;
}

static void release(const struct ol_event *event)
{
	if (event->error && event->error != FI_ETRUNC)
		free(event->detail);
}

void ol_cq_destroy(struct ol_cq *cq)
{
	for (const struct ol_event *event; (event = ol_cq_first(cq)); ol_cq_pop(cq))
		release(event);
	free(cq->ring);
	ol_waitlist_destroy(&cq->waitlist);
}

static OL_COLD void spill_event(struct ol_cq *cq, const struct ol_event *event)
{
	const uint32_t count = atomic_load(&cq->spilled);

	if (count == cq->spill_size) {
		const uint32_t size = 2 * (count ? count : cq->size);
		struct ol_event *spill =
			size ? reallocarray(cq->spill, size, sizeof(*spill)) : NULL;

		if (!spill) {
			ol_fail_system(ENOMEM, "grow a completion queue");
			atomic_store(&cq->overrun, true);
			release(event);
			return;
		}
		cq->spill = spill;
		cq->spill_size = size;
	}
	cq->spill[count] = *event;
	atomic_store(&cq->spilled, count + 1);
}

void ol_cq_push(struct ol_cq *cq, struct ol_event event)
{
	struct ol_event *vacancy = ol_cq_vacancy(cq);

	if (vacancy) {
		*vacancy = event;
		ol_cq_publish(cq);
		return;
	}
	spill_event(cq, &event);
	if (cq->waitlist.occupied)
		ol_waitlist_wake(&cq->waitlist);
}

const struct ol_event *ol_cq_adopt_spill(struct ol_cq *cq)
{
	struct ol_baton *baton = &cq->waitlist.task->baton;

	ol_baton_take(baton);
	/* The ring may have filled since the reader saw it empty. */
	if (atomic_load(&cq->head) == atomic_load(&cq->tail)) {
		free(cq->ring);
		cq->ring = cq->spill;
		cq->size = cq->spill_size;
		cq->spill = NULL;
		cq->spill_size = 0;
		atomic_store(&cq->head, 0);
		atomic_store(&cq->tail, atomic_load(&cq->spilled));
		atomic_store(&cq->spilled, 0);
	}
	ol_baton_give(baton);
	return &cq->ring[atomic_load(&cq->head) & (cq->size - 1)];
}

struct ol_detail *ol_detail_make(const void *bytes, size_t size)
{
	struct ol_detail *detail = malloc(sizeof(*detail) + size);

	if (detail) {
		detail->size = size;
		memcpy(detail->bytes, bytes, size);
	}
	return detail;
}
