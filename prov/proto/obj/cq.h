/*
 * A completion queue. The baton's holder writes it, and one reader at a time reads it without the
 * baton, so that a descheduled engine cannot hide what has completed. It grows without limit.
 */
#ifndef OL_PROTO_OBJ_CQ_H
#define OL_PROTO_OBJ_CQ_H

#include <rdma/fi_eq.h>

#include "proto/obj/waitlist.h"

/* An error's err_data: the text of its cause, or the address of an unknown sender. */
struct ol_err_data {
	size_t size;
	char bytes[];
};

struct ol_cqe {
	struct fi_cq_tagged_entry entry;
	union {
		fi_addr_t source; /* on success */
		size_t excess;	  /* with FI_ETRUNC */
		struct ol_err_data
			*err_data; /* with other errors; the event owns it; may be NULL */
	};
	int error;
};

struct ol_cq {
	struct ol_cqe *ring;
	uint32_t size; /* a power of two */
	_Atomic uint32_t head;
	_Atomic uint32_t tail;
	/* Once the ring is full, events go here until the reader makes this its ring. */
	struct ol_cqe *spill;
	uint32_t spill_size;
	_Atomic uint32_t spilled;
	atomic_bool overrun; /* memory ran out, and events were lost */
	struct ol_waitlist waitlist;
};

int ol_cq_init(struct ol_cq *cq, struct ol_progress *progress);
void ol_cq_destroy(struct ol_cq *cq);
void ol_cq_push(struct ol_cq *cq, struct ol_cqe cqe);
OL_COLD const struct ol_cqe *ol_cq_adopt_spill(struct ol_cq *cq);

/* ol_cq_first, for a reader that holds the baton or is the queue's last user. */
const struct ol_cqe *ol_cq_first_with_baton(struct ol_cq *cq);

/* NULL without memory: the error is then reported without it. */
struct ol_err_data *ol_err_data_make(const void *bytes, size_t size);

/* Where the next event goes; NULL if it must be spilled. */
OL_INLINE struct ol_cqe *ol_cq_vacancy(struct ol_cq *cq)
{
	const uint32_t tail = atomic_load_explicit(&cq->tail, memory_order_relaxed);

	if (ol_unlikely(tail - atomic_load_explicit(&cq->head, memory_order_acquire) == cq->size ||
			atomic_load_explicit(&cq->spilled, memory_order_relaxed)))
		return NULL;
	return &cq->ring[tail & (cq->size - 1)];
}

OL_INLINE void ol_cq_publish(struct ol_cq *cq)
{
	/* Also publishes the received data. */
	atomic_store_explicit(&cq->tail, atomic_load_explicit(&cq->tail, memory_order_relaxed) + 1,
			      memory_order_release);
	if (ol_unlikely(cq->waitlist.occupied))
		ol_waitlist_wake(&cq->waitlist);
}

/*
 * ol_cq_push of a success with no source. The short path moves fields one by one: a wide load of
 * narrow stores waits for the store buffer to drain, and so for any miss on a shared ring.
 */
OL_INLINE void ol_cq_complete(struct ol_cq *cq, void *context, uint64_t flags, size_t length,
			      void *buffer, uint64_t data, uint64_t tag)
{
	struct ol_cqe *cqe = ol_cq_vacancy(cq);

	if (ol_unlikely(!cqe)) {
		ol_cq_push(cq, (struct ol_cqe){.entry = {context, flags, length, buffer, data, tag},
					       .source = FI_ADDR_NOTAVAIL});
		return;
	}
	cqe->entry.op_context = context;
	cqe->entry.flags = flags;
	cqe->entry.len = length;
	cqe->entry.buf = buffer;
	cqe->entry.data = data;
	cqe->entry.tag = tag;
	cqe->source = FI_ADDR_NOTAVAIL;
	cqe->error = 0;
	ol_cq_publish(cq);
}

/* Any thread may ask. */
OL_INLINE bool ol_cq_has_events(const struct ol_cq *cq)
{
	return atomic_load_explicit(&cq->head, memory_order_relaxed) !=
		       atomic_load_explicit(&cq->tail, memory_order_relaxed) ||
	       atomic_load_explicit(&cq->spilled, memory_order_relaxed);
}

/* For the reader, without the baton: the oldest event, or NULL. */
OL_INLINE const struct ol_cqe *ol_cq_first(struct ol_cq *cq)
{
	const uint32_t head = atomic_load_explicit(&cq->head, memory_order_relaxed);

	if (head != atomic_load_explicit(&cq->tail, memory_order_acquire))
		return &cq->ring[head & (cq->size - 1)];
	if (ol_unlikely(atomic_load_explicit(&cq->spilled, memory_order_relaxed)))
		return ol_cq_adopt_spill(cq);
	return NULL;
}

OL_INLINE void ol_cq_pop(struct ol_cq *cq)
{
	atomic_store_explicit(&cq->head, atomic_load_explicit(&cq->head, memory_order_relaxed) + 1,
			      memory_order_release);
}

#endif
