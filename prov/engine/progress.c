#include "engine/progress.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/system.h"
#include "engine/engine.h"

#define TICK_POLLS 128
/* How long an urgency lasts: renewing a lease is cheaper than a doorbell and a wake-up. */
#define BULK_HOLD (300 * OL_US)
#define PROMPT_HOLD (2 * OL_MS)
/* How often a polling caller looks at the descriptors, when the engine does not. */
#define SERVICE_IDLE (50 * OL_US)
#define SERVICE_BUSY OL_MS
#define BACKLOG_PER_NS 32 /* bytes; faster than any link, so a lease is a fraction of the work */
#define REVIEW_INTERVAL (10 * OL_MS) /* a poller that is idle for a whole one is parked */
#define WAITING_INTERVAL (100 * OL_MS)

void ol_progress_set_timer(int fd, uint64_t deadline)
{
	const struct itimerspec when = {.it_value =
						ol_timespec(deadline == OL_NEVER ? 0 : deadline)};

	timerfd_settime(fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void set_alarm(struct ol_progress *progress, uint64_t deadline)
{
	if (deadline < progress->alarm_at) {
		progress->alarm_at = deadline;
		ol_progress_set_timer(progress->alarm.fd, ol_max(deadline, 1));
	}
}

static void alarm_rang(struct ol_fd_handler *handler)
{
	struct ol_progress *progress = ol_container_of(handler, struct ol_progress, alarm);

	progress->alarm_at = OL_NEVER;
	ol_progress_set_timer(handler->fd, OL_NEVER);
}

static bool engine_is_awake(const struct ol_progress *progress)
{
	return progress->has_engine &&
	       atomic_load_explicit(&progress->slot->awake, memory_order_relaxed);
}

static void timers_moved(struct ol_timers *timers)
{
	struct ol_progress *progress = ol_container_of(timers, struct ol_progress, timers);

	/* The alarm is set later, when the lease ends or the engine goes to sleep. */
	if (progress->lease_until || engine_is_awake(progress) ||
	    !(progress->has_engine || progress->listeners))
		return;
	if (progress->has_engine && timers->next < ol_now() + PROMPT_HOLD)
		ol_progress_request(progress, OL_URGENCY_PROMPT);
	else
		set_alarm(progress, timers->next);
}

static void renew_lease(struct ol_progress *progress, uint64_t now)
{
	const uint64_t bulk_time = ol_max(progress->backlog / BACKLOG_PER_NS, OL_LEASE_SHORT);
	const uint64_t duration =
		ol_min(now < progress->bulk_until ? bulk_time : OL_NEVER, OL_LEASE_LONG);

	if (engine_is_awake(progress) || (progress->lease_until > now + duration / 4 &&
					  progress->lease_until <= now + 3 * duration / 2))
		return;
	progress->lease_until = now + duration;
	ol_progress_set_timer(progress->lease_fd, progress->lease_until);
}

void ol_progress_will_be_busy(struct ol_progress *progress, uint64_t duration)
{
	if (progress->engine_holds || !progress->lease_until)
		return;
	const uint64_t end = ol_now() + duration;

	if (progress->lease_until < end) {
		progress->lease_until = end + OL_LEASE_SHORT / 2;
		ol_progress_set_timer(progress->lease_fd, progress->lease_until);
	}
}

void ol_progress_raise(struct ol_progress *progress, enum ol_urgency urgency)
{
	if (!progress->has_engine) {
		/* Only a blocked thread can take over. */
		if (progress->listeners)
			set_alarm(progress, 0);
		return;
	}
	const uint64_t now = ol_now();

	progress->urgency = urgency;
	atomic_store_explicit(&progress->prompt_until, now + PROMPT_HOLD, memory_order_relaxed);
	if (urgency == OL_URGENCY_BULK) {
		progress->bulk_until = now + BULK_HOLD;
		progress->until_tick = 1;
		ol_baton_share(&progress->baton);
	}
	renew_lease(progress, now);
}

int ol_progress_service(struct ol_progress *progress, uint64_t now)
{
	struct epoll_event events[16];
	const int count = epoll_wait(progress->epoll_fd, events, ol_count_of(events), 0);

	progress->serviced_at = now;
	for (int i = 0; i < count; i++) {
		struct ol_fd_handler *handler = events[i].data.ptr;

		handler->ready(handler);
	}
	return count > 0 ? count : 0;
}

static void arm_pollers(struct ol_progress *progress)
{
	ol_list_for_each(node, &progress->pollers) {
		struct ol_poller *poller = ol_container_of(node, struct ol_poller, node);

		if (poller->arm)
			poller->arm(poller, progress->listeners ? OL_ARM_ALL : OL_ARM_URGENT);
	}
}

/* Returns the work that the last polls found. */
static int park_idle_pollers(struct ol_progress *progress, uint64_t now)
{
	int work = 0;

	if (!progress->parks || now < progress->reviewed_at + REVIEW_INTERVAL)
		return 0;
	progress->reviewed_at = now;
	ol_list_for_each_safe(node, &progress->pollers) {
		struct ol_poller *poller = ol_container_of(node, struct ol_poller, node);
		const bool idle = !poller->work && poller->park && poller->park(poller);

		poller->work = idle ? poller->poll(poller) : 0;
		work += poller->work;
		if (idle && !poller->work)
			ol_progress_remove_poller(poller);
	}
	return work;
}

bool ol_progress_prepare_sleep(struct ol_progress *progress)
{
	const uint64_t now = ol_now();

	/*
	 * The order matters: an old doorbell is read before arming, and the pass finds what came
	 * before arming.
	 */
	ol_progress_service(progress, now);
	int work = park_idle_pollers(progress, now);

	arm_pollers(progress);
	progress->before_sleep = true;
	work += ol_progress_pass(progress) + ol_timers_run(&progress->timers, now);
	progress->before_sleep = false;
	if (work)
		return false;
	set_alarm(progress, progress->timers.next);
	if (progress->lease_until > now)
		ol_progress_set_timer(progress->lease_fd, OL_NEVER);
	progress->lease_until = 0;
	progress->urgency = OL_URGENCY_NONE;
	if (progress->has_engine)
		atomic_store(&progress->slot->summoned, false);
	if (progress->waiting)
		progress->waiting(progress);
	return true;
}

/*
 * Hands the domain back to the listening engine. If the last pass found work, the lease is renewed
 * instead: a pass is bounded, and an urgent frame that rang no doorbell may still be waiting.
 */
static void end_lease(struct ol_progress *progress, uint64_t now)
{
	if (ol_progress_prepare_sleep(progress)) {
		/* Last, because the engine sets the lease timer whenever it stops listening. */
		ol_engine_listen(progress);
		return;
	}
	progress->worked = true;
	atomic_store_explicit(&progress->prompt_until, now + PROMPT_HOLD, memory_order_relaxed);
	renew_lease(progress, now);
}

void ol_progress_hand_over(struct ol_progress *progress)
{
	if (engine_is_awake(progress))
		return;
	if (!ol_progress_prepare_sleep(progress)) {
		progress->worked = true;
		set_alarm(progress, 0);
	}
	if (progress->has_engine)
		ol_engine_listen(progress);
}

static void tend_lease(struct ol_progress *progress, uint64_t now)
{
	const bool summoned = atomic_load_explicit(&progress->slot->summoned, memory_order_acquire);

	if (engine_is_awake(progress))
		return;
	if (summoned) {
		atomic_store(&progress->slot->summoned, false);
		atomic_store_explicit(&progress->prompt_until, now + PROMPT_HOLD,
				      memory_order_relaxed);
		progress->lease_until = progress->serviced_at = 0;
	}
	if (now < atomic_load_explicit(&progress->prompt_until, memory_order_relaxed))
		renew_lease(progress, now);
	else if (progress->lease_until)
		end_lease(progress, now);
	if (now > progress->bulk_until && !progress->in_work_item)
		ol_baton_bias(&progress->baton);
}

void ol_progress_notice_pause(struct ol_progress *progress)
{
	/* The coarse clock moves every few milliseconds, and is cheap to read. */
	const uint64_t now = ol_read_clock(CLOCK_MONOTONIC_COARSE);

	if (now == progress->found_empty_at)
		return;
	progress->found_empty_at = now;
	progress->caught_up = true;
	progress->until_tick = 1;
}

bool ol_progress_tick(struct ol_progress *progress)
{
	const uint64_t now = ol_now();

	progress->until_tick = TICK_POLLS;
	progress->urgency = OL_URGENCY_NONE;
	progress->worked |= ol_timers_run(&progress->timers, now) != 0;
	progress->caught_up = false;
	progress->worked |= park_idle_pollers(progress, now) != 0;
	if (progress->has_engine)
		tend_lease(progress, now);
	else
		ol_baton_bias(&progress->baton);
	if ((!progress->has_engine || progress->lease_until || engine_is_awake(progress)) &&
	    now > progress->serviced_at + (progress->worked ? SERVICE_BUSY : SERVICE_IDLE) &&
	    ol_progress_service(progress, now)) {
		progress->worked = true;
		/*
		 * This poll may have consumed the doorbell that a blocked thread was waiting for.
		 */
		if (!progress->has_engine && progress->listeners)
			set_alarm(progress, 0);
	}
	if (progress->waiting && now > progress->stalled_at + WAITING_INTERVAL) {
		progress->stalled_at = now;
		progress->waiting(progress);
	}
	const struct ol_yield_backoff backoff = ol_yield_is_due(progress, now, progress->worked);

	progress->worked = false;
	if (backoff.crowded || now < progress->bulk_until)
		progress->until_tick = 1;
	return backoff.in_vain;
}

bool ol_progress_give_way(struct ol_progress *progress)
{
	ol_yield();
	if (!ol_baton_try(&progress->baton))
		return false;
	const bool worked = ol_progress_pass(progress);

	progress->worked |= worked;
	ol_baton_give(&progress->baton);
	return worked;
}

void ol_progress_add_poller(struct ol_progress *progress, struct ol_poller *poller)
{
	if (!ol_list_empty(&poller->node))
		return;
	ol_list_append(&progress->pollers, &poller->node);
	poller->work = 1;
	if (poller->arm)
		poller->arm(poller, progress->listeners ? OL_ARM_ALL : OL_ARM_URGENT);
}

void ol_progress_remove_poller(struct ol_poller *poller)
{
	ol_list_remove(&poller->node);
}

int ol_progress_add_fd(struct ol_progress *progress, struct ol_fd_handler *handler)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = handler};

	return epoll_ctl(progress->epoll_fd, EPOLL_CTL_ADD, handler->fd, &event)
		       ? ol_fail_system(errno, "watch a descriptor")
		       : 0;
}

void ol_progress_remove_fd(struct ol_progress *progress, struct ol_fd_handler *handler)
{
	epoll_ctl(progress->epoll_fd, EPOLL_CTL_DEL, handler->fd, NULL);
}

void ol_progress_add_listener(struct ol_progress *progress)
{
	progress->listeners++;
}

void ol_progress_remove_listener(struct ol_progress *progress)
{
	progress->listeners--;
}

void ol_progress_defer(struct ol_progress *progress, struct ol_work_item *work_item)
{
	ol_assert_baton(&progress->baton);
	if (ol_list_empty(&work_item->node))
		ol_list_append(&progress->work_items, &work_item->node);
	ol_progress_request(progress, OL_URGENCY_PROMPT);
}

int ol_progress_run_work_item(struct ol_progress *progress)
{
	struct ol_work_item *work_item =
		ol_list_first(&progress->work_items, struct ol_work_item, node);

	if (progress->in_work_item)
		return 0;
	ol_work_item_cancel(work_item);
	progress->in_work_item = true;
	work_item->run(work_item);
	progress->in_work_item = false;
	/*
	 * A work item takes long, so the next poll ticks. It may also have left work while the
	 * engine sleeps.
	 */
	progress->until_tick = 1;
	ol_progress_request(progress, OL_URGENCY_PROMPT);
	return 1;
}

/*
 * Under FI_THREAD_DOMAIN the caller keeps the baton: only the engine could want it, and it need
 * not.
 */
void ol_progress_unlock(struct ol_progress *progress, bool *was_engine)
{
	ol_assert_baton(&progress->baton);
	ol_assert(progress->in_work_item);
	*was_engine = progress->engine_holds;
	if (*was_engine || !progress->one_caller) {
		progress->engine_holds = false;
		ol_baton_put_down(&progress->baton);
	}
}

void ol_progress_relock(struct ol_progress *progress, bool was_engine)
{
	if (was_engine || !progress->one_caller) {
		ol_baton_pick_up(&progress->baton);
		progress->engine_holds = was_engine;
	}
}

void ol_progress_await_work_item(struct ol_progress *progress)
{
	while (progress->in_work_item) {
		ol_baton_give(&progress->baton);
		usleep(20);
		ol_baton_take(&progress->baton);
	}
}

static int open_timer(void)
{
	return ol_fd_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
			   "create a timer");
}

int ol_progress_open(struct ol_progress *progress, const struct ol_settings *settings,
		     bool one_caller, void (*waiting)(struct ol_progress *progress))
{
	*progress = (struct ol_progress){
		.until_tick = 1,
		.has_engine = settings->engine,
		.one_caller = one_caller,
		.waiting = waiting,
		.lease_fd = -1,
		.alarm = {.fd = -1, .ready = alarm_rang},
		.alarm_at = OL_NEVER,
	};
	ol_baton_init(&progress->baton, one_caller, settings->engine);
	ol_list_init(&progress->pollers);
	ol_list_init(&progress->work_items);
	ol_timers_init(&progress->timers, ol_now);
	progress->timers.sooner = timers_moved;

	int result = progress->epoll_fd =
		ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "open a domain");
	if (result >= 0)
		result = progress->alarm.fd = open_timer();
	if (result >= 0)
		result = ol_progress_add_fd(progress, &progress->alarm);
	if (result >= 0 && progress->has_engine)
		result = progress->lease_fd = open_timer();
	if (result >= 0 && progress->has_engine)
		result = ol_engine_add(progress, settings);
	if (result < 0)
		ol_progress_close(progress);
	return result < 0 ? result : 0;
}

void ol_progress_close(struct ol_progress *progress)
{
	if (progress->slot)
		ol_engine_remove(progress);
	ol_fd_close(&progress->lease_fd);
	ol_fd_close(&progress->alarm.fd);
	ol_fd_close(&progress->epoll_fd);
	ol_baton_destroy(&progress->baton);
}
