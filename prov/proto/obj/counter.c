#include "proto/obj/counter.h"

void ol_counter_init(struct ol_counter *counter, struct ol_task *task)
{
	atomic_init(&counter->value, 0);
	atomic_init(&counter->errors, 0);
	ol_list_init(&counter->triggers);
	ol_waitlist_init(&counter->waitlist, task);
}

void ol_counter_withdraw(struct ol_counter *counter, struct ol_trigger *trigger)
{
	if (!ol_list_empty(&trigger->node))
		ol_task_remove_listener(counter->waitlist.task);
	ol_list_remove(&trigger->node);
	ol_chore_cancel(&trigger->chore);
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
			ol_task_defer(counter->waitlist.task, &trigger->chore);
		}
	}
}

void ol_counter_await(struct ol_counter *counter, struct ol_trigger *trigger)
{
	struct ol_task *task = counter->waitlist.task;
	struct ol_list *before = counter->triggers.prev;

	while (before != &counter->triggers &&
	       ol_container_of(before, struct ol_trigger, node)->threshold > trigger->threshold)
		before = before->prev;
	ol_list_prepend(before, &trigger->node);
	/* Any message may now start work. The engine arms for that when it next looks in. */
	ol_task_add_listener(task);
	ol_task_expect(task, OL_NEED_BULK);
	ol_counter_changed(counter);
}
