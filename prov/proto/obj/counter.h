/* A counter, and the work that waits for it. The baton's holder writes it; any thread reads it. */
#ifndef OL_PROTO_OBJ_COUNTER_H
#define OL_PROTO_OBJ_COUNTER_H

#include "proto/obj/waitlist.h"

struct ol_trigger {
	struct ol_list node;
	uint64_t threshold;
	bool counts_errors;
	struct ol_work_item work_item; /* deferred when the threshold is reached */
};

struct ol_counter {
	_Atomic uint64_t value;
	_Atomic uint64_t errors;
	struct ol_list triggers; /* by threshold, then by age */
	struct ol_waitlist waitlist;
};

void ol_counter_init(struct ol_counter *counter, struct ol_progress *progress);

/* Wakes sleepers and releases triggers. */
void ol_counter_changed(struct ol_counter *counter);

void ol_counter_await(struct ol_counter *counter, struct ol_trigger *trigger);

/* Takes back a trigger whose work item has not run. */
void ol_counter_withdraw(struct ol_counter *counter, struct ol_trigger *trigger);

/* `counter` may be NULL. */
OL_INLINE void ol_counter_count(struct ol_counter *counter, bool failed)
{
	if (!counter)
		return;
	_Atomic uint64_t *word = failed ? &counter->errors : &counter->value;

	/* Release: whoever reads the count sees the operation's data. */
	atomic_store_explicit(word, atomic_load_explicit(word, memory_order_relaxed) + 1,
			      memory_order_release);
	if (ol_unlikely(counter->waitlist.occupied || !ol_list_empty(&counter->triggers)))
		ol_counter_changed(counter);
}

#endif
