/*
 * A domain's progress context: its baton, pollers, descriptors, timers and work items. The caller
 * runs it while it polls, and the engine takes over when it leaves.
 *
 * One of three things is always true, so that no work is left undone:
 *  - the engine is awake;
 *  - it is listening: the doorbells are armed and it sleeps on the domain's descriptors;
 *  - the caller has a lease: a timer that it pushes ahead while it polls, and that wakes the engine
 *    when it stops.
 *
 * Unless a function says otherwise, its caller holds the baton.
 */
#ifndef OL_ENGINE_PROGRESS_H
#define OL_ENGINE_PROGRESS_H

#include "base/settings.h"
#include "engine/baton.h"
#include "engine/timer.h"
#include "engine/yield.h"

/* How soon the engine must take over from a caller that has left. */
enum ol_urgency {
	OL_URGENCY_NONE,
	OL_URGENCY_PROMPT, /* someone waits for a small step: about a millisecond */
	OL_URGENCY_BULK,   /* a large transfer is under way: sooner, the shorter it is */
};

/* Which arrivals make a descriptor readable. */
enum ol_arm {
	OL_ARM_URGENT, /* frames sent as urgent */
	OL_ARM_ALL,
};

/* Something that is polled: a link, or an endpoint's queue of stalled sends. */
struct ol_poller {
	struct ol_list node;
	/* Does a bounded amount of work, and returns 0 if there was none. */
	int (*poll)(struct ol_poller *poller);
	/* Optional: asks for one wake-up. There is one more pass before the sleep. */
	void (*arm)(struct ol_poller *poller, enum ol_arm level);
	/*
	 * Optional, for a poller that has been idle: true if anything new would now make a
	 * descriptor ready, whose handler wakes the poller. Unless one more poll finds work, it is
	 * then parked.
	 */
	bool (*park)(struct ol_poller *poller);
	int work; /* since the last review */
};

/* A descriptor. `ready` runs with the baton, and must read what made it ready. */
struct ol_fd_handler {
	int fd;
	void (*ready)(struct ol_fd_handler *handler);
};

/*
 * Work that may be slow or that frees things. Work items run one at a time and never inside a
 * poller, a descriptor's handler or a timer, so only they may leave the baton.
 */
struct ol_work_item {
	struct ol_list node;
	void (*run)(struct ol_work_item *work_item);
};

struct ol_progress {
	struct ol_baton baton;
	struct ol_list pollers;
	struct ol_list work_items;
	unsigned until_tick;	 /* the caller's polls until it next reads the clock */
	enum ol_urgency urgency; /* the highest raised since the last tick */
	bool worked;		 /* since the last tick */
	bool caught_up; /* this tick follows a pause, and a poll that left nothing unread */
	bool engine_holds;
	bool before_sleep; /* this pass is the last before a sleep */
	bool in_work_item;
	bool parks;		/* idle pollers are parked, since there are many */
	_Atomic uint64_t polls; /* by callers; the engine reads it to see whether they are there */
	struct ol_timers timers;
	unsigned sleepers; /* callers in a blocking wait */
	/* Optional: called when the last of them has woken. */
	void (*all_awake)(struct ol_progress *progress);
	uint64_t backlog; /* bytes being moved: the more, the less a late take-over matters */

	/* The rest is private to engine/. */
	unsigned listeners; /* blocked callers and triggers, for which every frame counts */
	bool has_engine;
	bool one_caller;
	int epoll_fd;
	int lease_fd;
	struct ol_fd_handler alarm; /* a timer descriptor for `timers` */
	uint64_t alarm_at;
	uint64_t lease_until; /* 0: no lease */
	uint64_t bulk_until;
	_Atomic uint64_t prompt_until; /* the engine reads it without the baton */
	uint64_t serviced_at;
	uint64_t found_empty_at; /* by the coarse clock */
	uint64_t stalled_at;
	uint64_t reviewed_at;
	struct ol_engine_slot *slot; /* the engine's side */
	/* Optional: called now and then while the caller waits in vain, and before it blocks. */
	void (*waiting)(struct ol_progress *progress);
};

/* These two are called without the baton. */
int ol_progress_open(struct ol_progress *progress, const struct ol_settings *settings,
		     bool one_caller, void (*waiting)(struct ol_progress *progress));
void ol_progress_close(struct ol_progress *progress);

/* A poller may remove itself while it is polled, but no other. Both are idempotent. */
void ol_progress_add_poller(struct ol_progress *progress, struct ol_poller *poller);
void ol_progress_remove_poller(struct ol_poller *poller);

OL_INLINE void ol_progress_wake_poller(struct ol_progress *progress, struct ol_poller *poller)
{
	if (ol_unlikely(ol_list_empty(&poller->node)))
		ol_progress_add_poller(progress, poller);
}

static inline void ol_poller_init(struct ol_poller *poller, int (*poll)(struct ol_poller *poller),
				  void (*arm)(struct ol_poller *poller, enum ol_arm level))
{
	*poller = (struct ol_poller){.poll = poll, .arm = arm};
	ol_list_init(&poller->node);
}

/* Level-triggered. Only a work item or a closing call may remove one, and only with the baton. */
int ol_progress_add_fd(struct ol_progress *progress, struct ol_fd_handler *handler);
void ol_progress_remove_fd(struct ol_progress *progress, struct ol_fd_handler *handler);

static inline void ol_work_item_init(struct ol_work_item *work_item,
				     void (*run)(struct ol_work_item *work_item))
{
	ol_list_init(&work_item->node);
	work_item->run = run;
}

/* Queues a work item, unless it is queued already. */
void ol_progress_defer(struct ol_progress *progress, struct ol_work_item *work_item);

static inline void ol_work_item_cancel(struct ol_work_item *work_item)
{
	ol_list_remove(&work_item->node);
}

/*
 * In a work item, around a slow call: others may use the domain meanwhile, but start no work item.
 */
void ol_progress_unlock(struct ol_progress *progress, bool *was_engine);
void ol_progress_relock(struct ol_progress *progress, bool was_engine);

/* For a closing call: returns, with the baton, at a moment when no work item has left the baton. */
void ol_progress_await_work_item(struct ol_progress *progress);

void ol_progress_raise(struct ol_progress *progress, enum ol_urgency urgency);

/*
 * Says that work of this kind is going on, so that the engine looks in if the caller leaves. Call
 * it when leaving work that only a poll would finish, and on serving a frame that was urgent.
 */
OL_INLINE void ol_progress_request(struct ol_progress *progress, enum ol_urgency urgency)
{
	if (ol_unlikely(urgency > progress->urgency))
		ol_progress_raise(progress, urgency);
}

/* Says that an urgent frame may soon start a large transfer: a lease must then be a short one. */
static inline void ol_progress_shorten_lease(struct ol_progress *progress)
{
	if (progress->lease_until)
		ol_progress_request(progress, OL_URGENCY_BULK);
}

/*
 * Extends the lease before a long step, so that the engine does not wake while the caller is in it.
 */
void ol_progress_will_be_busy(struct ol_progress *progress, uint64_t duration);

/*
 * Counts a listener in or out: a blocked thread or a trigger, for which every frame must cause a
 * wake-up.
 */
void ol_progress_add_listener(struct ol_progress *progress);
void ol_progress_remove_listener(struct ol_progress *progress);

/*
 * For a caller about to block. The engine, if there is one, is then in charge; otherwise `epoll_fd`
 * is readable when there is more to do.
 */
void ol_progress_hand_over(struct ol_progress *progress);

int ol_progress_run_work_item(struct ol_progress *progress);

/* One turn of every poller, and one work item. */
OL_INLINE int ol_progress_pass(struct ol_progress *progress)
{
	int work = 0;

	ol_assert_baton(&progress->baton);
	ol_list_for_each_safe(node, &progress->pollers) {
		struct ol_poller *poller = ol_container_of(node, struct ol_poller, node);

		const int done = poller->poll(poller);

		poller->work |= done;
		work += done;
	}
	if (ol_unlikely(!ol_list_empty(&progress->work_items)))
		work += ol_progress_run_work_item(progress);
	return work;
}

/* Timers, descriptors and the lease. True if the caller should give way to other threads. */
bool ol_progress_tick(struct ol_progress *progress);

/*
 * Without an engine: makes the first empty poll after a pause tick, so that timers run on time for
 * a caller that polls rarely.
 */
void ol_progress_notice_pause(struct ol_progress *progress);

enum {
	OL_TURN_WORKED = 1 << 0,
	OL_TURN_IN_VAIN = 1 << 1,
};

/* A caller's turn, for one that holds the baton already. */
OL_INLINE unsigned ol_progress_turn(struct ol_progress *progress)
{
	atomic_store_explicit(&progress->polls,
			      atomic_load_explicit(&progress->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	const bool worked = ol_progress_pass(progress);

	progress->worked |= worked;
	if (!worked && ol_unlikely(!progress->has_engine))
		ol_progress_notice_pause(progress);
	if (ol_unlikely(!--progress->until_tick) && ol_progress_tick(progress))
		return OL_TURN_IN_VAIN;
	return worked ? OL_TURN_WORKED : 0;
}

/*
 * Without the baton: yields, and then makes one pass. A caller that got nothing might yield too,
 * and so miss what has come meanwhile. True if it found work.
 */
bool ol_progress_give_way(struct ol_progress *progress);

/* A caller's turn, without the baton. It never blocks. True if it found work. */
OL_INLINE bool ol_progress_poll(struct ol_progress *progress)
{
	unsigned outcome = OL_TURN_IN_VAIN;

	if (ol_likely(ol_baton_try(&progress->baton))) {
		outcome = ol_progress_turn(progress);
		ol_baton_give(&progress->baton);
	}
	if (ol_unlikely(outcome == OL_TURN_IN_VAIN))
		return ol_progress_give_way(progress);
	return outcome == OL_TURN_WORKED;
}

/* For a caller that has just woken: its next turn looks at the descriptors. */
static inline void ol_progress_woke(struct ol_progress *progress)
{
	progress->serviced_at = 0;
	progress->until_tick = 1;
}

#endif
