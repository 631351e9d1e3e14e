#include "proto/obj/counter.h"

void ol_counter_init(struct ol_counter *counter, struct ol_progress *progress)
{
	atomic_init(&counter->value, 0);
	atomic_init(&counter->errors, 0);
	ol_list_init(&counter->triggers);
	ol_waitlist_init(&counter->waitlist, progress);
}

void ol_counter_withdraw(struct ol_counter *counter, struct ol_trigger *trigger)
{
	if (!ol_list_empty(&trigger->node))
		ol_progress_remove_listener(counter->waitlist.progress);
	ol_list_remove(&trigger->node);
	ol_work_item_cancel(&trigger->work_item);
}

void ol_counter_changed(struct ol_counter *counter)
{
	const uint64_t value = atomic_load(&counter->value);
	const uint64_t with_errors = value + atomic_load(&counter->errors);

	if (counter->waitlist.occupied)
		ol_waitlist_wake(&counter->waitlist);
	ol_list_for_each_safe(node, &counter->triggers) {
		struct ol_trigger *trigger = ol_container_of(node, struct ol_trigger, node);

		if (trigger->threshold > with_errors)
			break;
		if (trigger->counts_errors || trigger->threshold <= value) {
			ol_counter_withdraw(counter, trigger);
			ol_progress_defer(counter->waitlist.progress, &trigger->work_item);
		}
	}
}

void ol_counter_await(struct ol_counter *counter, struct ol_trigger *trigger)
{
	struct ol_progress *progress = counter->waitlist.progress;
	struct ol_list *before = counter->triggers.prev;

	while (before != &counter->triggers &&
	       ol_container_of(before, struct ol_trigger, node)->threshold > trigger->threshold)
		before = before->prev;
	ol_list_prepend(before, &trigger->node);
	/* Any message may now start work. The engine arms for that when it next looks in. */
	ol_progress_add_listener(progress);
	ol_progress_request(progress, OL_URGENCY_BULK);
	ol_counter_changed(counter);
}
