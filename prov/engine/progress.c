#include "engine/progress.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/system.h"
#include "engine/engine.h"

#define TICK_POLLS 128
/* How long a need lasts: renewing a lease is cheaper than a ring and a wake-up. */
#define BULK_HOLD (300 * OL_US)
#define PROMPT_HOLD (2 * OL_MS)
/* How often a polling caller looks at the descriptors, when the engine does not. */
#define SERVICE_IDLE (50 * OL_US)
#define SERVICE_BUSY OL_MS
#define BACKLOG_PER_NS 32 /* bytes; faster than any link, so a lease is a fraction of the work */
#define WAITING_INTERVAL (100 * OL_MS)

void ol_task_set_timer(int fd, uint64_t deadline)
{
	const struct itimerspec when = {.it_value =
						ol_timespec(deadline == OL_NEVER ? 0 : deadline)};

	timerfd_settime(fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void set_alarm(struct ol_task *task, uint64_t deadline)
{
	if (deadline < task->alarm_at) {
		task->alarm_at = deadline;
		ol_task_set_timer(task->alarm.fd, ol_max(deadline, 1));
	}
}

static void alarm_rang(struct ol_watch *watch)
{
	struct ol_task *task = ol_container_of(watch, struct ol_task, alarm);

	task->alarm_at = OL_NEVER;
	ol_task_set_timer(watch->fd, OL_NEVER);
}

static bool engine_is_awake(const struct ol_task *task)
{
	return task->has_engine && atomic_load_explicit(&task->shift->awake, memory_order_relaxed);
}

static void timers_moved(struct ol_timers *timers)
{
	struct ol_task *task = ol_container_of(timers, struct ol_task, timers);

	/* Whoever ends a lease or the engine's shift sets the alarm. */
	if (task->lease_until || engine_is_awake(task) || !(task->has_engine || task->listeners))
		return;
	if (task->has_engine && timers->next < ol_now() + PROMPT_HOLD)
		ol_task_expect(task, OL_NEED_PROMPT);
	else
		set_alarm(task, timers->next);
}

static void renew_lease(struct ol_task *task, uint64_t now)
{
	const uint64_t bulk_span = ol_max(task->backlog / BACKLOG_PER_NS, OL_LEASE_SHORT);
	const uint64_t span = ol_min(now < task->bulk_until ? bulk_span : OL_NEVER, OL_LEASE_LONG);

	if (engine_is_awake(task) ||
	    (task->lease_until > now + span / 4 && task->lease_until <= now + 3 * span / 2))
		return;
	task->lease_until = now + span;
	ol_task_set_timer(task->lease_fd, task->lease_until);
}

void ol_task_will_be_busy(struct ol_task *task, uint64_t duration)
{
	if (task->engine_holds || !task->lease_until)
		return;
	const uint64_t end = ol_now() + duration;

	if (task->lease_until < end) {
		task->lease_until = end + OL_LEASE_SHORT / 2;
		ol_task_set_timer(task->lease_fd, task->lease_until);
	}
}

void ol_task_raise(struct ol_task *task, enum ol_need need)
{
	if (!task->has_engine) {
		/* Only a blocked thread can take over. */
		if (task->listeners)
			set_alarm(task, 0);
		return;
	}
	const uint64_t now = ol_now();

	task->need = need;
	atomic_store_explicit(&task->prompt_until, now + PROMPT_HOLD, memory_order_relaxed);
	if (need == OL_NEED_BULK) {
		task->bulk_until = now + BULK_HOLD;
		task->until_tick = 1;
		ol_baton_share(&task->baton);
	}
	renew_lease(task, now);
}

int ol_task_service(struct ol_task *task, uint64_t now)
{
	struct epoll_event events[16];
	const int count = epoll_wait(task->epoll_fd, events, ol_count_of(events), 0);

	task->serviced_at = now;
	for (int i = 0; i < count; i++) {
		struct ol_watch *watch = events[i].data.ptr;

		watch->ready(watch);
	}
	return count > 0 ? count : 0;
}

static void arm_pollers(struct ol_task *task)
{
	ol_list_for_each(node, &task->pollers) {
		struct ol_poller *poller = ol_container_of(node, struct ol_poller, node);

		if (poller->arm)
			poller->arm(poller, task->listeners ? OL_ARM_ALL : OL_ARM_URGENT);
	}
}

bool ol_task_settle(struct ol_task *task)
{
	const uint64_t now = ol_now();

	/* In this order: an old ring is read before arming, and what came before arming is seen. */
	ol_task_service(task, now);
	arm_pollers(task);
	task->settling = true;
	const int work = ol_task_pass(task) + ol_timers_run(&task->timers, now);
	task->settling = false;
	if (work)
		return false;
	set_alarm(task, task->timers.next);
	if (task->lease_until > now)
		ol_task_set_timer(task->lease_fd, OL_NEVER);
	task->lease_until = 0;
	task->need = OL_NEED_NONE;
	if (task->has_engine)
		atomic_store(&task->shift->summoned, false);
	if (task->waiting)
		task->waiting(task);
	return true;
}

/* A pass is bounded, so if it found work, an urgent frame that rang no bell may lie behind. */
static void end_lease(struct ol_task *task, uint64_t now)
{
	if (ol_task_settle(task)) {
		/* Last, because the engine sets the lease timer whenever it stops listening. */
		ol_engine_listen(task);
		return;
	}
	task->worked = true;
	atomic_store_explicit(&task->prompt_until, now + PROMPT_HOLD, memory_order_relaxed);
	renew_lease(task, now);
}

void ol_task_hand_over(struct ol_task *task)
{
	if (engine_is_awake(task))
		return;
	if (!ol_task_settle(task)) {
		task->worked = true;
		set_alarm(task, 0);
	}
	if (task->has_engine)
		ol_engine_listen(task);
}

static void tend_lease(struct ol_task *task, uint64_t now)
{
	const bool summoned = atomic_load_explicit(&task->shift->summoned, memory_order_acquire);

	if (engine_is_awake(task))
		return;
	if (summoned) {
		atomic_store(&task->shift->summoned, false);
		atomic_store_explicit(&task->prompt_until, now + PROMPT_HOLD, memory_order_relaxed);
		task->lease_until = task->serviced_at = 0;
	}
	if (now < atomic_load_explicit(&task->prompt_until, memory_order_relaxed))
		renew_lease(task, now);
	else if (task->lease_until)
		end_lease(task, now);
	if (now > task->bulk_until && !task->chore_running)
		ol_baton_bias(&task->baton);
}

void ol_task_notice_pause(struct ol_task *task)
{
	/* It moves every few milliseconds, and reading it touches no hardware. */
	const uint64_t now = ol_read_clock(CLOCK_MONOTONIC_COARSE);

	if (now == task->found_empty_at)
		return;
	task->found_empty_at = now;
	task->caught_up = true;
	task->until_tick = 1;
}

bool ol_task_tick(struct ol_task *task)
{
	const uint64_t now = ol_now();

	task->until_tick = TICK_POLLS;
	task->need = OL_NEED_NONE;
	task->worked |= ol_timers_run(&task->timers, now) != 0;
	task->caught_up = false;
	if (task->has_engine)
		tend_lease(task, now);
	else
		ol_baton_bias(&task->baton);
	if ((!task->has_engine || task->lease_until || engine_is_awake(task)) &&
	    now > task->serviced_at + (task->worked ? SERVICE_BUSY : SERVICE_IDLE) &&
	    ol_task_service(task, now)) {
		task->worked = true;
		/* We may have read the ring that a blocked thread was waiting for. */
		if (!task->has_engine && task->listeners)
			set_alarm(task, 0);
	}
	if (task->waiting && now > task->stalled_at + WAITING_INTERVAL) {
		task->stalled_at = now;
		task->waiting(task);
	}
	const struct ol_pace pace = ol_pace_check(task, now, task->worked);

	task->worked = false;
	if (pace.crowded || now < task->bulk_until)
		task->until_tick = 1;
	return pace.in_vain;
}

void ol_task_add_poller(struct ol_task *task, struct ol_poller *poller)
{
	if (!ol_list_empty(&poller->node))
		return;
	ol_list_append(&task->pollers, &poller->node);
	if (poller->arm)
		poller->arm(poller, task->listeners ? OL_ARM_ALL : OL_ARM_URGENT);
}

void ol_task_remove_poller(struct ol_poller *poller)
{
	ol_list_remove(&poller->node);
}

int ol_task_watch(struct ol_task *task, struct ol_watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};

	return epoll_ctl(task->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event)
		       ? ol_fail_system(errno, "watch a descriptor")
		       : 0;
}

void ol_task_unwatch(struct ol_task *task, struct ol_watch *watch)
{
	epoll_ctl(task->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void ol_task_add_listener(struct ol_task *task)
{
	task->listeners++;
}

void ol_task_remove_listener(struct ol_task *task)
{
	task->listeners--;
}

void ol_task_defer(struct ol_task *task, struct ol_chore *chore)
{
	if (ol_list_empty(&chore->node))
		ol_list_append(&task->chores, &chore->node);
	ol_task_expect(task, OL_NEED_PROMPT);
}

int ol_task_run_chore(struct ol_task *task)
{
	struct ol_chore *chore = ol_list_first(&task->chores, struct ol_chore, node);

	if (task->chore_running)
		return 0;
	ol_chore_cancel(chore);
	task->chore_running = true;
	chore->run(chore);
	task->chore_running = false;
	/* A chore is long next to a poll. It may also have left work behind a sleeping engine. */
	task->until_tick = 1;
	ol_task_expect(task, OL_NEED_PROMPT);
	return 1;
}

/* A lone caller keeps the baton: only the engine could want it, and has no cause to. */
void ol_task_step_out(struct ol_task *task, bool *was_engine)
{
	*was_engine = task->engine_holds;
	if (*was_engine || !task->one_caller) {
		task->engine_holds = false;
		ol_baton_put_down(&task->baton);
	}
}

void ol_task_step_in(struct ol_task *task, bool was_engine)
{
	if (was_engine || !task->one_caller) {
		ol_baton_pick_up(&task->baton);
		task->engine_holds = was_engine;
	}
}

void ol_task_await_chore(struct ol_task *task)
{
	while (task->chore_running) {
		ol_baton_give(&task->baton);
		usleep(20);
		ol_baton_take(&task->baton);
	}
}

static int open_timer(void)
{
	return ol_fd_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
			   "create a timer");
}

int ol_task_open(struct ol_task *task, const struct ol_settings *settings, bool one_caller,
		 void (*waiting)(struct ol_task *task))
{
	*task = (struct ol_task){
		.until_tick = 1,
		.has_engine = settings->engine,
		.one_caller = one_caller,
		.waiting = waiting,
		.lease_fd = -1,
		.alarm = {.fd = -1, .ready = alarm_rang},
		.alarm_at = OL_NEVER,
	};
	ol_baton_init(&task->baton, one_caller, settings->engine);
	ol_list_init(&task->pollers);
	ol_list_init(&task->chores);
	ol_timers_init(&task->timers, ol_now);
	task->timers.sooner = timers_moved;

	int result = task->epoll_fd = ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "open a domain");
	if (result >= 0)
		result = task->alarm.fd = open_timer();
	if (result >= 0)
		result = ol_task_watch(task, &task->alarm);
	if (result >= 0 && task->has_engine)
		result = task->lease_fd = open_timer();
	if (result >= 0 && task->has_engine)
		result = ol_engine_enrol(task, settings);
	if (result < 0)
		ol_task_close(task);
	return result < 0 ? result : 0;
}

void ol_task_close(struct ol_task *task)
{
	if (task->shift)
		ol_engine_dismiss(task);
	ol_fd_close(&task->lease_fd);
	ol_fd_close(&task->alarm.fd);
	ol_fd_close(&task->epoll_fd);
	ol_baton_destroy(&task->baton);
}
