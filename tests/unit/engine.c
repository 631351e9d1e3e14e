/* The real engine under a task whose only work is what the test leaves for it. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "engine/placement.h"
#include "engine/progress.h"

#include "tests/unit/unit.h"

#define WATCHDOG_SECONDS 120

struct rig {
	struct ol_progress progress;
	struct ol_poller poller;
	struct ol_timer timer;
	/* Plain, so that a second holder shows as a race or a wrong count. */
	unsigned left;
	unsigned done_by_engine;
	cpu_set_t engine_cpus;
	atomic_uint done;
};

static int do_work(struct ol_poller *poller)
{
	struct rig *rig = ol_container_of(poller, struct rig, poller);

	if (!rig->left)
		return 0;
	if (rig->progress.engine_holds) {
		rig->done_by_engine += rig->left;
		sched_getaffinity(0, sizeof(rig->engine_cpus), &rig->engine_cpus);
	}
	atomic_fetch_add(&rig->done, rig->left);
	rig->left = 0;
	return 1;
}

static void expire(struct ol_timer *timer)
{
	ol_container_of(timer, struct rig, timer)->left++;
}

static void open_rig_with(struct rig *rig, const struct ol_settings *settings)
{
	alarm(WATCHDOG_SECONDS);
	*rig = (struct rig){0};
	assert_int_equal(ol_progress_open(&rig->progress, settings, true, NULL), 0);
	ol_poller_init(&rig->poller, do_work, NULL);
	ol_timer_init(&rig->timer, expire);
	ol_baton_take(&rig->progress.baton);
	ol_progress_add_poller(&rig->progress, &rig->poller);
	ol_baton_give(&rig->progress.baton);
}

static void open_rig(struct rig *rig, const cpu_set_t *cores)
{
	struct ol_settings settings = {.engine = true};

	if (cores)
		settings.cores = *cores;
	open_rig_with(rig, &settings);
}

static void leave_work(struct rig *rig, enum ol_urgency urgency)
{
	ol_baton_take(&rig->progress.baton);
	rig->left++;
	ol_progress_request(&rig->progress, urgency);
	ol_baton_give(&rig->progress.baton);
}

/* A lost wake-up ends at the watchdog. */
static void stay_away_until(const struct rig *rig, unsigned done)
{
	while (atomic_load(&rig->done) < done)
		usleep(20);
}

static void hand_over_at_every_moment(const cpu_set_t *cores)
{
	struct rig rig;

	open_rig(&rig, cores);
	for (unsigned round = 1; round <= 300; round++) {
		/*
		 * Around the lease's length, and now and then past the time for which it is
		 * renewed.
		 */
		const uint64_t stay = below(round % 16 ? 200 * OL_US : 3 * OL_MS);

		for (const uint64_t until = ol_now() + stay; ol_now() < until;)
			ol_progress_poll(&rig.progress);
		leave_work(&rig, below(4) ? OL_URGENCY_BULK : OL_URGENCY_PROMPT);
		stay_away_until(&rig, round);
	}
	ol_progress_close(&rig.progress);
	assert_int_equal(rig.done_by_engine, 300);
	if (cores)
		assert_true(CPU_EQUAL(cores, &rig.engine_cpus));
}

static cpu_set_t only_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	return cpus;
}

static void engine_takes_over_whenever_the_caller_leaves(void **state)
{
	hand_over_at_every_moment(NULL);
}

static void so_it_does_on_an_onload_core(void **state)
{
	const cpu_set_t core = only_this_cpu();

	hand_over_at_every_moment(&core);
}

static void timers_run_while_the_caller_is_away(void **state)
{
	static const uint64_t delays[] = {0, 300 * OL_US, 20 * OL_MS};
	struct rig rig;

	open_rig(&rig, NULL);
	for (unsigned i = 0; i < ol_count_of(delays); i++) {
		const uint64_t deadline = ol_now() + delays[i];

		ol_baton_take(&rig.progress.baton);
		ol_timer_arm(&rig.progress.timers, &rig.timer, deadline);
		ol_baton_give(&rig.progress.baton);
		stay_away_until(&rig, i + 1);
		assert_true(ol_now() >= deadline);
	}
	ol_progress_close(&rig.progress);
}

static void with_no_engine_the_first_poll_after_a_pause_runs_them(void **state)
{
	struct rig rig;

	open_rig_with(&rig, &(struct ol_settings){.engine = false});
	ol_progress_poll(&rig.progress);
	/* As after a tick on a core that is not crowded. */
	rig.progress.until_tick = 100;
	ol_timer_arm(&rig.progress.timers, &rig.timer, ol_now() + OL_MS);
	usleep(50000);
	ol_progress_poll(&rig.progress);
	assert_int_equal(rig.left, 1);
	ol_progress_close(&rig.progress);
}

static void bias_comes_back_to_a_polling_caller(void **state)
{
	struct rig rig;

	open_rig(&rig, NULL);
	leave_work(&rig, OL_URGENCY_BULK);
	stay_away_until(&rig, 1);
	assert_true(atomic_load(&rig.progress.baton.shared));
	while (atomic_load(&rig.progress.baton.shared))
		ol_progress_poll(&rig.progress);
	ol_progress_close(&rig.progress);
}

/* This process is the launcher, and its child a rank bound to one CPU. */
static void engine_drops_a_ranks_binding_for_the_jobs(void **state)
{
	const struct ol_settings settings = {.engine = true};
	cpu_set_t job;
	int status;

	assert_int_equal(sched_getaffinity(0, sizeof(job), &job), 0);
	const pid_t rank = fork();
	if (!rank) {
		cpu_set_t cpus = only_this_cpu();

		sched_setaffinity(0, sizeof(cpus), &cpus);
		_exit(ol_engine_cores(&settings, &cpus) || !CPU_EQUAL(&cpus, &job));
	}
	assert_int_equal(waitpid(rank, &status, 0), rank);
	assert_int_equal(status, 0);
}

/* This program runs again as a rank, behind two scripts. */
static void wrapper_scripts_are_not_the_launcher(void **state)
{
	char script[128];
	char *const command[] = {"sh", "-c", script, NULL};
	char *const environment[] = {"PMI_RANK=3", "PATH=/usr/bin:/bin", NULL};
	pid_t wrapper;
	int status;

	snprintf(script, sizeof(script), "sh -c '/proc/%d/exe %d; exit'; exit", getpid(), getpid());
	assert_int_equal(posix_spawnp(&wrapper, "sh", NULL, NULL, command, environment), 0);
	assert_int_equal(waitpid(wrapper, &status, 0), wrapper);
	assert_int_equal(status, 0);
}

int main(int count, char **arguments)
{
	if (count > 1)
		return ol_process_launcher() != strtol(arguments[1], NULL, 10);

	const struct CMUnitTest tests[] = {
		cmocka_unit_test(engine_takes_over_whenever_the_caller_leaves),
		cmocka_unit_test(so_it_does_on_an_onload_core),
		cmocka_unit_test(timers_run_while_the_caller_is_away),
		cmocka_unit_test(with_no_engine_the_first_poll_after_a_pause_runs_them),
		cmocka_unit_test(bias_comes_back_to_a_polling_caller),
		cmocka_unit_test(engine_drops_a_ranks_binding_for_the_jobs),
		cmocka_unit_test(wrapper_scripts_are_not_the_launcher),
	};

	return cmocka_run_group_tests_name("engine", tests, NULL, NULL);
}
