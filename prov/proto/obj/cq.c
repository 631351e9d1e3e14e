#include "proto/obj/cq.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_SIZE 128

int ol_cq_init(struct ol_cq *cq, struct ol_progress *progress)
{
	*cq = (struct ol_cq){.size = FIRST_SIZE};
	cq->ring = aligned_alloc(OL_CACHE_LINE, cq->size * sizeof(*cq->ring));
	if (!cq->ring)
		return ol_fail_system(ENOMEM, "open a completion queue");
	ol_waitlist_init(&cq->waitlist, progress);
	return 0;
}

static void release(const struct ol_cqe *cqe)
{
	if (cqe->error && cqe->error != FI_ETRUNC)
		free(cqe->err_data);
}

void ol_cq_destroy(struct ol_cq *cq)
{
	for (const struct ol_cqe *cqe; (cqe = ol_cq_first_with_baton(cq)); ol_cq_pop(cq))
		release(cqe);
	free(cq->ring);
	ol_waitlist_destroy(&cq->waitlist);
}

static OL_COLD void spill_cqe(struct ol_cq *cq, const struct ol_cqe *cqe)
{
	const uint32_t count = atomic_load(&cq->spilled);

	if (count == cq->spill_size) {
		const uint32_t size = 2 * (count ? count : cq->size);
		struct ol_cqe *spill = size ? reallocarray(cq->spill, size, sizeof(*spill)) : NULL;

		if (!spill) {
			ol_fail_system(ENOMEM, "grow a completion queue");
			atomic_store(&cq->overrun, true);
			release(cqe);
			return;
		}
		cq->spill = spill;
		cq->spill_size = size;
	}
	cq->spill[count] = *cqe;
	atomic_store(&cq->spilled, count + 1);
}

void ol_cq_push(struct ol_cq *cq, struct ol_cqe cqe)
{
	struct ol_cqe *vacancy = ol_cq_vacancy(cq);

	if (vacancy) {
		*vacancy = cqe;
		ol_cq_publish(cq);
		return;
	}
	spill_cqe(cq, &cqe);
	if (cq->waitlist.occupied)
		ol_waitlist_wake(&cq->waitlist);
}

const struct ol_cqe *ol_cq_first_with_baton(struct ol_cq *cq)
{
	if (!ol_cq_has_events(cq))
		return NULL;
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
	return &cq->ring[atomic_load(&cq->head) & (cq->size - 1)];
}

const struct ol_cqe *ol_cq_adopt_spill(struct ol_cq *cq)
{
	struct ol_baton *baton = &cq->waitlist.progress->baton;

	ol_baton_take(baton);
	const struct ol_cqe *first = ol_cq_first_with_baton(cq);

	ol_baton_give(baton);
	return first;
}

struct ol_err_data *ol_err_data_make(const void *bytes, size_t size)
{
	struct ol_err_data *err_data = malloc(sizeof(*err_data) + size);

	if (err_data) {
		err_data->size = size;
		memcpy(err_data->bytes, bytes, size);
	}
	return err_data;
}
