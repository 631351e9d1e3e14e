#include "engine/engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/system.h"
#include "engine/placement.h"
#include "stats/stats.h"

#define SAMPLE_TIME OL_US	   /* a caller that polls does so within this */
#define WATCH_INTERVAL (4 * OL_US) /* each look at the caller takes a cache line from it */
#define REFUSAL_TIME (8 * OL_US)   /* a post is over within this */
#define SERVICE_INTERVAL (50 * OL_US)
#define LINGER_DEDICATED (2 * OL_MS)
#define LINGER_SHARED (30 * OL_US)
#define LINGER_SKIPS_MAX 32
/* A peer that was waiting has sent its next request by then. */
#define NEXT_REQUEST_TIME (2 * OL_US)
#define LONE_YIELD_TIME OL_US /* a quicker yield cannot have run another thread */

static struct engine {
	pthread_mutex_t life; /* held while the thread is started or stopped */
	pthread_mutex_t lock; /* guards the lists; the thread holds it while it touches a domain */
	atomic_uint lock_wanted;
	struct ol_list listed;
	struct ol_list active;
	uint64_t serial;
	pthread_t thread;
	bool running;
	bool stopping;
	int epoll_fd;
	int stop_fd;
	cpu_set_t cores;
	bool dedicated;
	/*
	 * Times to sleep without lingering. On a shared core lingering takes a rank's time, so it
	 * is tried less while it finds no work.
	 */
	unsigned linger_skips;
	unsigned linger_penalty;
} engine = {.life = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static void deactivate(struct ol_engine_slot *slot)
{
	ol_list_remove(&slot->active);
	atomic_store(&slot->awake, false);
}

/*
 * The caller is polling, so the engine asks it to take a lease. The timer brings the engine back if
 * the caller leaves before it sees that.
 */
static void leave_to_caller(struct ol_engine_slot *slot, uint64_t now)
{
	const bool ignored = atomic_load(&slot->summoned);

	deactivate(slot);
	slot->retry = ignored ? ol_min(2 * slot->retry, OL_LEASE_LONG) : OL_LEASE_SHORT;
	ol_progress_set_timer(slot->progress->lease_fd, now + slot->retry);
	atomic_store(&slot->summoned, true);
}

static bool may_linger(struct ol_engine_slot *slot, uint64_t now)
{
	if (engine.dedicated)
		return now < slot->worked_at + LINGER_DEDICATED;
	if (!slot->lingering && engine.linger_skips) {
		engine.linger_skips--;
		return false;
	}
	slot->lingering = true;
	if (now < slot->worked_at + LINGER_SHARED)
		return true;
	engine.linger_skips = engine.linger_penalty;
	engine.linger_penalty = ol_min(2 * engine.linger_penalty + 1, LINGER_SKIPS_MAX);
	return false;
}

/* With the baton. */
static bool work(struct ol_engine_slot *slot, uint64_t now)
{
	struct ol_progress *progress = slot->progress;
	int done = ol_progress_pass(progress) + ol_timers_run(&progress->timers, now);

	if (!done && now > slot->serviced_at + SERVICE_INTERVAL) {
		slot->serviced_at = now;
		done = ol_progress_service(progress, now);
	}
	if (done) {
		if (slot->lingering)
			engine.linger_penalty = 0;
		slot->lingering = false;
		slot->worked_at = ol_now();
		return true;
	}
	if (may_linger(slot, now))
		return false;
	if (!ol_progress_prepare_sleep(progress))
		return true;
	deactivate(slot);
	ol_engine_listen(progress);
	return false;
}

static bool serve(struct ol_engine_slot *slot)
{
	struct ol_progress *progress = slot->progress;
	const uint64_t now = ol_now();

	if (now < slot->look_at)
		return false;
	const uint64_t polls = atomic_load_explicit(&progress->polls, memory_order_relaxed);
	const bool polling = polls != slot->polls_seen;

	slot->polls_seen = polls;
	if (!polling && ol_baton_seize(&progress->baton)) {
		slot->refused_since = 0;
		progress->engine_holds = true;
		const bool worked = work(slot, now);
		progress->engine_holds = false;
		ol_baton_put_down(&progress->baton);
		return worked;
	}
	if (!slot->refused_since)
		slot->refused_since = now;
	if (engine.dedicated &&
	    now < atomic_load_explicit(&progress->prompt_until, memory_order_relaxed)) {
		slot->look_at = polling ? now + WATCH_INTERVAL : now;
		slot->worked_at = now;
	} else if (polling || now > slot->refused_since + REFUSAL_TIME) {
		leave_to_caller(slot, now);
	}
	return false;
}

static void wake_for(uint64_t serial)
{
	ol_list_for_each(node, &engine.listed) {
		struct ol_engine_slot *slot = ol_container_of(node, struct ol_engine_slot, listed);

		if (slot->serial != serial || !ol_list_empty(&slot->active))
			continue;
		slot->polls_seen =
			atomic_load_explicit(&slot->progress->polls, memory_order_relaxed);
		slot->worked_at = ol_now();
		slot->look_at = slot->worked_at + SAMPLE_TIME;
		slot->refused_since = slot->serviced_at = 0;
		slot->lingering = false;
		atomic_store(&slot->awake, true);
		ol_list_append(&engine.active, &slot->active);
	}
}

/*
 * Yields an onload core to other engines. If none wants it, a yield would only delay the next
 * request.
 */
static void give_way(bool worked)
{
	static uint64_t worked_at;
	static bool alone;
	const uint64_t now = ol_now();

	if (worked)
		worked_at = now;
	if (worked || (alone && now < worked_at + NEXT_REQUEST_TIME))
		return;
	sched_yield();
	alone = ol_now() < now + LONE_YIELD_TIME;
}

static void *run(void *unused)
{
	uint64_t listened_at = 0;
	bool busy = false;

	engine.dedicated = ol_engine_place(&engine.cores, engine.dedicated);
	for (bool stopping = false; !stopping;) {
		struct epoll_event events[16];
		bool worked = false;
		int count = 0;

		if (!busy || ol_now() > listened_at + WATCH_INTERVAL) {
			count = epoll_wait(engine.epoll_fd, events, ol_count_of(events),
					   busy ? 0 : -1);
			listened_at = ol_now();
			if (!busy)
				ol_stats_engine_woke(sched_getcpu());
			if (count < 0 && errno != EINTR) {
				ol_alert("the engine has stopped: the application closed its "
					 "descriptor");
				break;
			}
		}
		pthread_mutex_lock(&engine.lock);
		for (int i = 0; i < count; i++)
			wake_for(events[i].data.u64);
		ol_list_for_each_safe(node, &engine.active)
			worked |= serve(ol_container_of(node, struct ol_engine_slot, active));
		busy = !ol_list_empty(&engine.active);
		stopping = engine.stopping;
		pthread_mutex_unlock(&engine.lock);
		/*
		 * On a rank's core a yield would give away a whole time slice, so it yields only
		 * for the lock.
		 */
		if (atomic_load(&engine.lock_wanted))
			sched_yield();
		else if (busy && engine.dedicated)
			give_way(worked);
	}
	return NULL;
}

static void take_lock(void)
{
	atomic_fetch_add(&engine.lock_wanted, 1);
	pthread_mutex_lock(&engine.lock);
	atomic_fetch_sub(&engine.lock_wanted, 1);
}

static int control(int command, int fd, uint32_t events, uint64_t serial)
{
	struct epoll_event event = {.events = events, .data.u64 = serial};

	return epoll_ctl(engine.epoll_fd, command, fd, &event)
		       ? ol_fail_system(errno, "give the engine a descriptor")
		       : 0;
}

static void stop(void)
{
	if (engine.running) {
		take_lock();
		engine.stopping = true;
		pthread_mutex_unlock(&engine.lock);
		eventfd_write(engine.stop_fd, 1);
		pthread_join(engine.thread, NULL);
	}
	engine.running = engine.stopping = false;
	ol_fd_close(&engine.stop_fd);
	ol_fd_close(&engine.epoll_fd);
}

/* A forked child has no thread, and base/system.c closes the descriptors. */
static void forget_in_child(void)
{
	engine = (struct engine){.life = PTHREAD_MUTEX_INITIALIZER,
				 .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

static int start(const struct ol_settings *settings)
{
	ol_list_init(&engine.listed);
	ol_list_init(&engine.active);
	engine.dedicated = ol_engine_cores(settings, &engine.cores);
	engine.epoll_fd = ol_fd_adopt(epoll_create1(EPOLL_CLOEXEC), "start the engine");
	engine.stop_fd = ol_fd_adopt(eventfd(0, EFD_CLOEXEC), "start the engine");
	int error = engine.epoll_fd < 0 ? engine.epoll_fd : engine.stop_fd;
	if (error >= 0)
		error = control(EPOLL_CTL_ADD, engine.stop_fd, EPOLLIN, 0);
	if (!error)
		error = ol_thread_start(&engine.thread, "onload-engine", run, NULL);
	engine.running = !error;
	if (error)
		stop();
	return error;
}

int ol_engine_add(struct ol_progress *progress, const struct ol_settings *settings)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ol_engine_slot *slot =
		aligned_alloc(OL_CACHE_LINE, ol_round_up(sizeof(*slot), OL_CACHE_LINE));

	if (!slot)
		return ol_fail_system(ENOMEM, "open a domain");
	pthread_once(&once, handle_forks);
	pthread_mutex_lock(&engine.life);
	int error = engine.running ? 0 : start(settings);
	if (error) {
		free(slot);
	} else {
		*slot = (struct ol_engine_slot){.progress = progress, .serial = ++engine.serial};
		progress->slot = slot;
		ol_list_init(&slot->active);
		take_lock();
		ol_list_append(&engine.listed, &slot->listed);
		pthread_mutex_unlock(&engine.lock);
		/* Edge-triggered, so that the timer need never be read. */
		error = control(EPOLL_CTL_ADD, progress->lease_fd, EPOLLIN | EPOLLET, slot->serial);
		if (!error)
			error = control(EPOLL_CTL_ADD, progress->epoll_fd, EPOLLIN | EPOLLONESHOT,
					slot->serial);
	}
	pthread_mutex_unlock(&engine.life);
	return error;
}

void ol_engine_listen(struct ol_progress *progress)
{
	struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT,
				    .data.u64 = progress->slot->serial};

	epoll_ctl(engine.epoll_fd, EPOLL_CTL_MOD, progress->epoll_fd, &event);
}

void ol_engine_remove(struct ol_progress *progress)
{
	pthread_mutex_lock(&engine.life);
	take_lock();
	ol_list_remove(&progress->slot->listed);
	ol_list_remove(&progress->slot->active);
	pthread_mutex_unlock(&engine.lock);
	if (engine.running && ol_list_empty(&engine.listed))
		stop();
	pthread_mutex_unlock(&engine.life);
	free(progress->slot);
	progress->slot = NULL;
}
