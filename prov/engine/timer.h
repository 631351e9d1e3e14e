/* Timers that the baton's holder runs. Arming and cancelling take constant time. */
#ifndef OL_ENGINE_TIMER_H
#define OL_ENGINE_TIMER_H

#include "base/clock.h"
#include "base/list.h"

struct ol_timer {
	struct ol_list node;
	uint64_t deadline;
	/* Called disarmed. It may arm, cancel or free any timer. */
	void (*expire)(struct ol_timer *timer);
};

struct ol_timers {
	struct ol_list armed;
	uint64_t next;		 /* no armed timer is due before this */
	uint64_t (*clock)(void); /* ol_now, or a simulation's */
	/* If set, called when `next` moves closer. */
	void (*sooner)(struct ol_timers *timers);
};

void ol_timers_init(struct ol_timers *timers, uint64_t (*clock)(void));

/* Runs the timers that are due, and returns how many. */
int ol_timers_run(struct ol_timers *timers, uint64_t now);

static inline void ol_timer_init(struct ol_timer *timer, void (*expire)(struct ol_timer *timer))
{
	ol_list_init(&timer->node);
	timer->expire = expire;
}

static inline bool ol_timer_armed(const struct ol_timer *timer)
{
	return !ol_list_empty(&timer->node);
}

static inline void ol_timer_cancel(struct ol_timer *timer)
{
	ol_list_remove(&timer->node);
}

/* Replaces the deadline of a timer that is already armed. */
static inline void ol_timer_arm(struct ol_timers *timers, struct ol_timer *timer, uint64_t deadline)
{
	ol_list_unlink(&timer->node);
	ol_list_append(&timers->armed, &timer->node);
	timer->deadline = deadline;
	if (deadline < timers->next) {
		timers->next = deadline;
		if (timers->sooner)
			timers->sooner(timers);
	}
}

#endif
