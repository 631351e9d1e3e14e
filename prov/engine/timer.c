#include "engine/timer.h"

/*
 * A run looks at every timer, so where there are many, those that are due close together share one.
 */
#define MANY 16
#define SLACK_EACH (16 * OL_US)
#define SLACK_MAX (4 * OL_MS)

void ol_timers_init(struct ol_timers *timers, uint64_t (*clock)(void))
{
	*timers = (struct ol_timers){.next = OL_NEVER, .clock = clock};
	ol_list_init(&timers->armed);
}

int ol_timers_run(struct ol_timers *timers, uint64_t now)
{
	struct ol_list due;
	unsigned later = 0;
	int count = 0;

	if (now < timers->next)
		return 0;
	ol_list_init(&due);
	timers->next = OL_NEVER;
	ol_list_for_each_safe(node, &timers->armed) {
		const struct ol_timer *timer = ol_container_of(node, struct ol_timer, node);

		if (timer->deadline <= now) {
			ol_list_unlink(node);
			ol_list_append(&due, node);
		} else {
			timers->next = ol_min(timers->next, timer->deadline);
			later++;
		}
	}
	if (later > MANY)
		timers->next =
			ol_max(timers->next, now + ol_min((later - MANY) * SLACK_EACH, SLACK_MAX));
	for (; !ol_list_empty(&due); count++) {
		struct ol_timer *timer = ol_list_first(&due, struct ol_timer, node);

		ol_timer_cancel(timer);
		timer->expire(timer);
	}
	return count;
}
