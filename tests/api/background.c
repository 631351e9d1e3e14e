/* Work that must finish while nobody calls the provider. The tests watch memory instead. */
#include <dirent.h>
#include <sched.h>

#include "tests/api/support/support.h"

enum {
	BULK = 1000003
};

static void move_unattended(struct peer *a, struct peer *b, size_t size, bool send_first,
			    unsigned gap_us)
{
	void *out = patterned(size, size), *into = blank(size);

	if (!send_first)
		RECEIVE(b, into, size);
	else
		SEND(a, b, out, size);
	pause_us(gap_us);
	if (send_first)
		RECEIVE(b, into, size);
	else
		SEND(a, b, out, size);
	HERE(watch(into, out, size));
	DONE(b, RECEIVED);
	DONE(a, SENT);
}

TEST(first_contact, ENGINE)
{
	for (int send_first = 0; send_first < 2; send_first++) {
		PAIR(a, b);

		move_unattended(a, b, at_full_scale() && !configuration.verbs ? 64 << 20 : BULK,
				send_first, 1000);
	}
}

TEST(crossed_first_contact, ENGINE)
{
	PAIR(a, b);
	void *out = patterned(LARGE, 1), *at_a = blank(LARGE), *at_b = blank(LARGE);

	SEND(a, b, out, LARGE);
	SEND(b, a, out, LARGE);
	RECEIVE(a, at_a, LARGE);
	RECEIVE(b, at_b, LARGE);
	HERE(watch(at_a, out, LARGE));
	HERE(watch(at_b, out, LARGE));
	DONE(a, SENT);
	DONE(b, SENT);
	DONE(a, RECEIVED);
	DONE(b, RECEIVED);
}

/* The gaps sweep each post across the engines' going to sleep. */
TEST(no_wake_up_is_lost, ENGINE)
{
	PAIR(a, b);
	unsigned seed = 1;

	for (int round = 0; round < (configuration.verbs ? 24 : 200); round++) {
		pause_us((1U << rand_r(&seed) % 11) / 2);
		move_unattended(a, b, 70000, round % 2, (1U << rand_r(&seed) % 11) / 2);
	}
}

TEST(large_message_behind_many_small_ones, ENGINE)
{
	PAIR(a, b);
	void *small = blank(SMALL);

	ARRIVE(a, b);
	for (int i = 0; i < (configuration.verbs ? 300 : 3000); i++)
		POST(fi_tinject(a->ep, small, SMALL, address_of(a, b), 1));
	move_unattended(a, b, LARGE, false, 0);
}

TEST(one_sided, ENGINE | KEYS)
{
	PAIR(a, b);

	FOR_EACH(size, path_sizes)
	{
		const struct region region = expose(b, *size);
		void *out = patterned(*size, 1), *into = blank(*size), *old = blank(8);

		WRITE(a, b, &region, 0, out, *size);
		READ(a, b, &region, 0, into, *size, .flags = FI_FENCE);
		HERE(watch(into, out, *size));
		pause_us(2000);
		ADD(a, b, old, &region, 0, blank(8), 8);
		HERE(watch(old, out, 8));
		for (int i = 0; i < 3; i++)
			DONE(a, SENT);
	}
}

TEST(completions_need_nothing_from_the_target, ENGINE | KEYS)
{
	PAIR(a, b);
	const struct region region = expose(b, 8);
	uint64_t one = 1, old;

	b->away = true;
	for (uint64_t i = 0; i < 30; i++) {
		pause_us(i * i);
		ADD(a, b, &old, &region, 0, &one, 8);
		DONE(a, SENT);
		assert_int_equal(old, i);
		SEND(a, b, .flags = i % 2 ? FI_DELIVERY_COMPLETE : FI_TRANSMIT_COMPLETE);
		DONE(a, SENT);
	}
}

TEST(chain_of_triggers, ENGINE)
{
	struct peer *first = PEER(), *last = PEER();
	struct peer *middle = PEER(.more_caps = FI_TRIGGER, .state = BOUND);
	struct fid_cntr *received = count_events(middle, FI_RECV);
	struct fi_triggered_context trigger = {FI_TRIGGER_THRESHOLD, {{received, 0}}};

	OK(fi_enable(middle->ep));
	const struct region region = expose(last, LARGE);
	FOR_EACH(size, path_sizes)
	{
		void *out = patterned(*size, *size), *relay = blank(*size);

		trigger.trigger.threshold =
			(struct fi_trigger_threshold){received, size - path_sizes + 1};
		RECEIVE(middle, relay, *size);
		WRITE(middle, last, &region, 0, relay, *size, .flags = FI_TRIGGER,
		      .context = &trigger);
		pause_us(2000);
		SEND(first, middle, out, *size);
		HERE(watch(region.data, out, *size));
		DONE(first, SENT);
		DONE(middle, RECEIVED);
		DONE(middle, &trigger);
	}
}

static size_t count_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	size_t count = 0;

	while (readdir(tasks))
		count++;
	closedir(tasks);
	return count;
}

TEST(getinfo_starts_no_thread, SILENT | ALONE)
{
	const size_t before = count_threads();
	struct fi_info *info;

	OK(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
	assert_int_equal(count_threads(), before);
}

TEST(caller_progress_starts_no_thread, CALLER | ALONE | NOT_VERBS)
{
	const size_t before = count_threads();
	PAIR(a, b);

	HERE(exchange(a, b, LARGE));
	assert_int_equal(count_threads(), before);
}

TEST(one_engine_serves_all_domains, ENGINE | ALONE)
{
	PAIR(a, b);

	HERE(exchange(a, b, LARGE));
	const size_t before = count_threads();
	move_unattended(PEER(), PEER(), LARGE, true, 0);
	assert_int_equal(count_threads(), before);
}
