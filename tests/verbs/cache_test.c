/* The registration cache, with the real userfaultfd and a mocked ibv_reg_mr. */
#include "link/verbs/mr_cache.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/verbs/uffd.h"
#include "tests/verbs/changes.h"
#include "tests/verbs/mock.h"
#include "tests/verbs/rig.h"

#define LIMIT (128 * OL_MIB)
#define UNIT (64 * OL_KIB) /* whole pages, whatever their size */

static struct ibv_pd domains[2];
static struct ibv_pd *const pd = &domains[0];
static int news;
static char *memory;

/* The watcher's thread is the only caller. It can be held back here, or made to change memory. */
static atomic_bool reader_held;
static atomic_bool reader_woke;
static atomic_bool reader_discards;

int __real_poll(struct pollfd *fds, nfds_t count, int timeout);
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout);

int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (reader_woke && atomic_exchange(&reader_discards, false))
		syscall(SYS_madvise, memory, UNIT, MADV_DONTNEED);
	const int ready = __real_poll(fds, count, timeout);

	for (reader_woke = true; reader_held;)
		usleep(100);
	return ready;
}

static int open_cache(void **state)
{
	mock_reset();
	reader_woke = false;
	memory = map_apart(2 * LIMIT);
	news = ol_mr_cache_open(LIMIT);
	return news < 0;
}

static int close_cache(void **state)
{
	ol_mr_cache_close(pd);
	munmap(memory, 2 * LIMIT);
	return mock.locked != 0;
}

/* As the rc link does, in a work item. */
static void drop(struct ol_reg *reg)
{
	if (ol_mr_cache_drop(reg))
		ol_mr_cache_purge();
}

/* Returns the key, which is new for each registration. */
static uint32_t use_as(struct ibv_pd *domain, const char *start, size_t length, unsigned access)
{
	await(ol_uffd_settled());
	struct ol_reg *reg = ol_mr_cache_make(domain, start, length, access);
	assert_non_null(reg);
	const uint32_t key = reg->local_key;
	drop(reg);
	return key;
}

static uint32_t use(const char *start, size_t length)
{
	return use_as(pd, start, length, 0);
}

static void dropping_makes_no_slow_call(void **state)
{
	struct ol_reg *reg = ol_mr_cache_make(pd, memory, 2 * LIMIT, 0);

	assert_true(ol_mr_cache_drop(reg));
	assert_int_equal(mock.locked, 2 * LIMIT);
	ol_mr_cache_purge();
	assert_int_equal(mock.locked, 0);
}

static void a_buffer_is_registered_once(void **state)
{
	const uint32_t key = use(memory + UNIT + 5, 2 * UNIT);

	assert_int_equal(mock.last_access, 0);
	assert_int_equal(use(memory + UNIT + 5, 2 * UNIT), key);
	assert_int_equal(use(memory + 2 * UNIT, 100), key);
	assert_null(ol_mr_cache_find(pd, memory, 2 * UNIT, 0));
	assert_null(ol_mr_cache_find(pd, memory + UNIT, UNIT, OL_REG_LOCAL_WRITE));
	assert_int_not_equal(use(memory, 8 * UNIT), key);
	assert_int_equal(mock.locked, 8 * UNIT);
}

static void a_remote_key_covers_no_neighbour(void **state)
{
	use_as(pd, memory + 100, 10000, OL_REG_REMOTE_READ);
	assert_int_equal(mock.locked, 10000);
	assert_int_equal(mock.last_access, IBV_ACCESS_REMOTE_READ);
}

static void every_change_is_noticed(void **state)
{
	const uint32_t bystander = use(memory, UNIT);

	for (size_t i = 0; i < change_count; i++) {
		char *buffer = changes[i].obtain();
		const uint32_t key = use(buffer, CHANGE_SIZE);

		changes[i].apply(buffer);
		if (ol_mr_cache_find(pd, buffer, CHANGE_SIZE, 0) || use(buffer, CHANGE_SIZE) == key)
			fail_msg("a registration outlived %s", changes[i].name);
		changes[i].release(buffer);
	}
	assert_int_equal(use(memory, UNIT), bystander);
}

static void a_reg_in_use_outlives_its_entry(void **state)
{
	struct ol_reg *reg = ol_mr_cache_make(pd, memory, UNIT, 0);

	madvise(memory, UNIT, MADV_DONTNEED);
	assert_int_not_equal(use(memory, UNIT), reg->local_key);
	assert_int_equal(mock.locked, 2 * UNIT);
	drop(reg);
	assert_int_equal(mock.locked, UNIT);
}

static void *unmap_first_unit(void *unused)
{
	syscall(SYS_munmap, memory, UNIT);
	return NULL;
}

static void an_event_in_flight_bypasses_the_cache(void **state)
{
	pthread_t thread;

	use(memory, UNIT);
	reader_held = true;
	pthread_create(&thread, NULL, unmap_first_unit, NULL);
	await(reader_woke);
	/* The other thread is still inside munmap, yet the address can be mapped again. */
	const long mapped = syscall(SYS_mmap, memory, UNIT, PROT_READ,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	const struct ol_reg *stale = ol_mr_cache_find(pd, memory, UNIT, 0);
	reader_held = false;
	pthread_join(thread, NULL);
	assert_int_equal(mapped, memory);
	assert_null(stale);
}

static void discard_and_purge(void)
{
	madvise(memory, UNIT, MADV_DONTNEED);
	await(ol_uffd_settled());
	ol_mr_cache_purge();
}

static void a_change_during_registration_is_noticed(void **state)
{
	mock.while_registering = discard_and_purge;
	use(memory, UNIT);
	assert_int_equal(mock.locked, 0);
}

static void a_flood_of_changes_loses_none(void **state)
{
	const uint32_t key = use(memory, UNIT);

	for (int i = 0; i < 300; i++)
		madvise(memory + UNIT, UNIT, MADV_DONTNEED);
	madvise(memory, UNIT, MADV_DONTNEED);
	assert_int_not_equal(use(memory, UNIT), key);
}

static void unmapped_memory_is_given_back(void **state)
{
	struct pollfd ready = {.fd = news, .events = POLLIN};

	use(memory, OL_MIB);
	madvise(memory, OL_MIB, MADV_DONTNEED);
	assert_int_equal(__real_poll(&ready, 1, 60000), 1);
	ol_mr_cache_purge();
	assert_int_equal(mock.locked, 0);
}

static void watching_a_part_leaves_the_mapping_whole(void **state)
{
	char *buffer = map_pages(4 * UNIT);
	int ends[2];

	use(buffer + UNIT, UNIT);
	assert_int_equal(pipe(ends), 0);
	assert_int_equal(write(ends[1], "x", 1), 1);
	assert_int_equal(read(ends[0], buffer + UNIT, 1), 1);
	close(ends[0]);
	close(ends[1]);
	const long grown = syscall(SYS_mremap, buffer, 4 * UNIT, 64 * UNIT, MREMAP_MAYMOVE);
	assert_int_not_equal(grown, -1);
	syscall(SYS_munmap, grown, 64 * UNIT);
}

static void bytes_and_entries_are_bounded(void **state)
{
	const size_t page = (size_t)getpagesize();
	const uint32_t favourite = use(memory, page);

	/* With gaps between them, so that none are merged. */
	for (size_t i = 1; i < ol_min(OL_MR_CACHE_ENTRIES + 100, LIMIT / page); i++) {
		use(memory + 2 * i * page, page);
		assert_int_equal(use(memory, page), favourite);
	}
	assert_int_equal(mock.locked, ol_min(OL_MR_CACHE_ENTRIES * page, LIMIT));
	use(memory + LIMIT, LIMIT - UNIT);
	assert_int_equal(mock.locked, LIMIT);
	use(memory, 2 * LIMIT);
	assert_int_equal(mock.locked, LIMIT);
}

static void a_low_memlock_limit_evicts_across_domains(void **state)
{
	ol_mr_cache_open(LIMIT);
	mock.lockable = 4 * OL_MIB;
	const uint32_t key = use_as(&domains[1], memory, 3 * OL_MIB, 0);
	struct ol_reg *reg = ol_mr_cache_make(pd, memory, 3 * OL_MIB, 0);

	assert_int_not_equal(reg->local_key, key);
	assert_null(ol_mr_cache_make(pd, memory + 4 * OL_MIB, 3 * OL_MIB, 0));
	drop(reg);
	reg = ol_reg_exact(pd, memory, 2 * OL_MIB, OL_REG_REMOTE_WRITE);
	assert_non_null(reg);
	ol_reg_release(reg);

	const uint32_t kept = use(memory, UNIT);
	use_as(&domains[1], memory, UNIT, 0);
	ol_mr_cache_close(&domains[1]);
	assert_int_equal(domains[1].handle, 0);
	assert_int_equal(use(memory, UNIT), kept);
}

static void a_child_starts_afresh(void **state)
{
	const uint32_t key = use(memory, UNIT);
	const pid_t child = fork();
	int status;

	if (!child)
		_exit(ol_mr_cache_find(pd, memory, UNIT, 0) || munmap(memory, UNIT));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_int_equal(use(memory, UNIT), key);
}

/* Such a child runs no fork handler, so it keeps the descriptor open. */
static void a_raw_child_does_not_block_unmapping(void **state)
{
	int status;

	use(memory, UNIT);
	const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) {
		syscall(SYS_nanosleep, &(struct timespec){.tv_sec = 30}, NULL);
		syscall(SYS_exit, 0);
	}
	ol_mr_cache_close(pd);
	madvise(memory, UNIT, MADV_DONTNEED);
	kill(child, SIGKILL);
	waitpid(child, &status, 0);
	assert_true(WIFSIGNALED(status));
	ol_mr_cache_open(LIMIT);
}

/* A sanitizer maps memory in any thread, and closing watches every mapping for a moment. */
static void the_uffd_stops_though_it_made_an_event_itself(void **state)
{
	use(memory, UNIT);
	reader_discards = true;
	syscall(SYS_madvise, memory, UNIT, MADV_DONTNEED);
	await(!reader_discards && !ol_uffd_settled());
	ol_mr_cache_close(pd);
	ol_mr_cache_open(LIMIT);
}

/* The threads' buffers keep landing on each other's addresses. */
static void *churn(void *stale)
{
	for (int i = 0; i < 300; i++) {
		char *buffer = map_pages(UNIT);
		const uint32_t newest = mock.registrations;
		struct ol_reg *reg = ol_mr_cache_make(pd, buffer, UNIT, 0);

		*(atomic_uint *)stale += reg->local_key <= newest;
		drop(reg);
		munmap(buffer, UNIT);
	}
	return NULL;
}

static void threads_never_get_a_stale_reg(void **state)
{
	pthread_t threads[4];
	atomic_uint stale = 0;

	for (size_t i = 0; i < ol_count_of(threads); i++)
		pthread_create(&threads[i], NULL, churn, &stale);
	for (size_t i = 0; i < ol_count_of(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(stale, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_cache, close_cache)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_buffer_is_registered_once),
		TEST(dropping_makes_no_slow_call),
		TEST(a_remote_key_covers_no_neighbour),
		TEST(every_change_is_noticed),
		TEST(a_reg_in_use_outlives_its_entry),
		TEST(an_event_in_flight_bypasses_the_cache),
		TEST(a_change_during_registration_is_noticed),
		TEST(a_flood_of_changes_loses_none),
		TEST(unmapped_memory_is_given_back),
		TEST(watching_a_part_leaves_the_mapping_whole),
		TEST(bytes_and_entries_are_bounded),
		TEST(a_low_memlock_limit_evicts_across_domains),
		TEST(a_child_starts_afresh),
		TEST(a_raw_child_does_not_block_unmapping),
		TEST(the_uffd_stops_though_it_made_an_event_itself),
		TEST(threads_never_get_a_stale_reg),
	};
	struct ol_reason reason;

	if (ol_mr_cache_probe(&reason)) {
		print_message("ok - the registration cache # SKIP %s\n", reason.text);
		return 0;
	}
	alarm(300);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
