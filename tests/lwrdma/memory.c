/* Names, and operations on exposed memory. */
#include <pthread.h>
#include <stdio.h>

#include "fixture.h"

#define ADDERS 3
#define ADDITIONS 50

static uint64_t get_word(uint64_t offset)
{
	uint64_t word;

	assert_ok(lwrdma_get(client, &region, offset, &word, sizeof(word)));
	return word;
}

static void put_and_get_of_any_size(void **state)
{
	static const size_t sizes[] = {0, 1, 8, 4097, LARGE - 3};
	static uint8_t back[LARGE];

	assert_int_equal(region.size, LARGE);
	for (unsigned i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		fill(local, sizes[i], i + 1);
		assert_ok(lwrdma_put(client, &region, 3, local, sizes[i]));
		assert_memory_equal(lent + 3, local, sizes[i]);
		assert_ok(lwrdma_get(client, &region, 3, back, sizes[i]));
		assert_memory_equal(back, local, sizes[i]);
	}
	assert_ok(lwrdma_put(client, &region, LARGE, NULL, 0));
}

static void atomics_return_the_old_value(void **state)
{
	uint64_t old;

	assert_ok(lwrdma_put(client, &region, 8, &(uint64_t){40}, 8));
	assert_ok(lwrdma_fetch_add(client, &region, 8, 2, &old));
	assert_int_equal(old, 40);
	assert_ok(lwrdma_compare_swap(client, &region, 8, 41, 7, &old));
	assert_int_equal(old, 42);
	assert_int_equal(get_word(8), 42);
	assert_ok(lwrdma_compare_swap(client, &region, 8, 42, 7, NULL));
	assert_int_equal(get_word(8), 7);
	assert_result(lwrdma_fetch_add(client, &region, 4, 1, &old), LWRDMA_EINVAL);
}

static void *add_through_own_connection(void *sum)
{
	lwrdma *connection;
	lwrdma_region counter;
	uint64_t old;

	if (lwrdma_connect(host, lwrdma_port(listener), &connection, LONG_ENOUGH))
		return NULL;
	if (!lwrdma_lookup(connection, "lent", &counter))
		for (int i = 0;
		     i < ADDITIONS && !lwrdma_fetch_add(connection, &counter, 0, 1, &old); i++)
			*(uint64_t *)sum += old;
	lwrdma_close(connection);
	return NULL;
}

static void clients_are_served_before_they_are_accepted(void **state)
{
	const uint64_t total = ADDERS * ADDITIONS;
	pthread_t threads[ADDERS];
	uint64_t sums[ADDERS] = {0};
	uint64_t sum = 0;

	assert_ok(lwrdma_put(client, &region, 0, &sum, sizeof(sum)));
	for (int i = 0; i < ADDERS; i++)
		assert_ok(pthread_create(&threads[i], NULL, add_through_own_connection, &sums[i]));
	for (int i = 0; i < ADDERS; i++) {
		pthread_join(threads[i], NULL);
		sum += sums[i];
	}
	assert_int_equal(get_word(0), total);
	assert_int_equal(sum, total * (total - 1) / 2);
	for (int i = 0; i < ADDERS; i++) {
		lwrdma *gone;

		assert_true(becomes_readable(listener, 0));
		assert_ok(lwrdma_accept(listener, &gone, 0));
		assert_result(lwrdma_recv(gone, NULL, 0, LONG_ENOUGH), LWRDMA_ECLOSED);
		lwrdma_close(gone);
	}
	assert_false(becomes_readable(listener, 0));
}

static void notifications_follow_their_data_in_order(void **state)
{
	uint64_t value;

	assert_result(lwrdma_await(server, &value, 1), LWRDMA_ETIMEDOUT);
	fill(local, LARGE, 9);
	assert_ok(lwrdma_put_notify(client, &region, 0, local, LARGE, UINT64_MAX));
	assert_ok(lwrdma_await(server, &value, LONG_ENOUGH));
	assert_int_equal(value, UINT64_MAX);
	assert_memory_equal(lent, local, LARGE);
	for (uint64_t i = 0; i < 100; i++)
		assert_ok(lwrdma_put_notify(client, &region, 0, local, i % 2, i));
	for (uint64_t i = 0; i < 100; i++) {
		assert_ok(lwrdma_await(server, &value, LONG_ENOUGH));
		assert_int_equal(value, i);
	}
}

static void more_operations_than_requests(void **state)
{
	const size_t count = 600;
	int64_t first = 0;

	fill(local, count * 8, 77);
	for (size_t i = 0; i < count; i++) {
		const int64_t ticket = lwrdma_iput(client, &region, 8 * i, local + 8 * i, 8);

		assert_true(ticket > 0);
		first = first ? first : ticket;
	}
	assert_ok(lwrdma_flush(client, LONG_ENOUGH));
	assert_memory_equal(lent, local, count * 8);
	assert_ok(lwrdma_wait(client, first, 0));
	assert_result(lwrdma_wait(client, first + 1000000, 0), LWRDMA_EINVAL);
	memset(local, 0, LARGE);
	assert_ok(lwrdma_wait(client, lwrdma_iget(client, &region, 0, local, LARGE), LONG_ENOUGH));
	assert_memory_equal(lent, local, LARGE);
}

static void a_connection_has_names_of_its_own(void **state)
{
	static char ours[] = "the client's", theirs[] = "the server's";
	char seen[sizeof(ours)];
	lwrdma_region found;

	assert_ok(lwrdma_expose(client, "lent", ours, sizeof(ours), 0));
	assert_ok(lwrdma_expose(server, "lent", theirs, sizeof(theirs), 0));
	assert_ok(lwrdma_lookup(server, "lent", &found));
	assert_ok(lwrdma_get(server, &found, 0, seen, sizeof(seen)));
	assert_string_equal(seen, ours);
	assert_result(lwrdma_get(client, &found, 0, seen, sizeof(seen)), LWRDMA_EINVAL);
	assert_ok(lwrdma_lookup(client, "lent", &found));
	assert_ok(lwrdma_get(client, &found, 0, seen, sizeof(seen)));
	assert_string_equal(seen, theirs);
	assert_ok(lwrdma_withdraw(server, "lent"));
	assert_ok(lwrdma_lookup(client, "lent", &found));
	assert_int_equal(found.size, LARGE);
}

static void wrong_names_and_ranges(void **state)
{
	const uint8_t last = lent[LARGE - 1];
	lwrdma_region found;

	assert_result(lwrdma_lookup(client, "len", &found), LWRDMA_ENAME);
	assert_mentions(LWRDMA_ENAME, "\"len\"");
	assert_result(lwrdma_withdraw(listener, "len"), LWRDMA_ENAME);
	assert_result(lwrdma_expose(listener, "lent", local, 1, 0), LWRDMA_EINUSE);
	local[0] = last + 1;
	assert_result(lwrdma_put(client, &region, LARGE - 1, local, 2), LWRDMA_ERANGE);
	assert_mentions(LWRDMA_ERANGE, "2 bytes at offset 299999 in a region of 300000");
	assert_result(lwrdma_iget(client, &region, UINT64_MAX, local, 2), LWRDMA_ERANGE);
	assert_result(lwrdma_fetch_add(client, &region, LARGE, 1, NULL), LWRDMA_ERANGE);
	assert_int_equal(lent[LARGE - 1], last);
}

static void read_only_and_withdrawn_regions(void **state)
{
	static uint64_t word = 5;
	lwrdma_region found;
	uint64_t seen = 6;

	assert_ok(lwrdma_expose(listener, "word", &word, sizeof(word), LWRDMA_READ_ONLY));
	assert_ok(lwrdma_lookup(client, "word", &found));
	assert_result(lwrdma_put(client, &found, 0, &seen, sizeof(seen)), LWRDMA_EACCESS);
	assert_result(lwrdma_fetch_add(client, &found, 0, 1, NULL), LWRDMA_EACCESS);
	assert_ok(lwrdma_get(client, &found, 0, &seen, sizeof(seen)));
	assert_int_equal(seen, 5);
	assert_ok(lwrdma_withdraw(listener, "word"));
	assert_result(lwrdma_get(client, &found, 0, &seen, sizeof(seen)), LWRDMA_EACCESS);
	assert_true(lwrdma_iget(client, &found, 0, &seen, sizeof(seen)) > 0);
	assert_result(lwrdma_flush(client, LONG_ENOUGH), LWRDMA_EACCESS);
	assert_ok(lwrdma_flush(client, 0));
	assert_result(lwrdma_lookup(client, "word", &found), LWRDMA_ENAME);
}

static void names_are_limited(void **state)
{
	char name[LWRDMA_NAME_MAX + 2];
	lwrdma_region found;

	for (int i = 0; i < 128; i++) {
		snprintf(name, sizeof(name), "%0*d", LWRDMA_NAME_MAX, i);
		assert_ok(lwrdma_expose(server, name, NULL, 0, 0));
	}
	assert_result(lwrdma_expose(server, "more", NULL, 0, 0), LWRDMA_ELIMIT);
	assert_ok(lwrdma_lookup(client, name, &found));
	assert_int_equal(found.size, 0);
	assert_ok(lwrdma_put(client, &found, 0, NULL, 0));
	snprintf(name, sizeof(name), "%0*d", LWRDMA_NAME_MAX + 1, 0);
	assert_result(lwrdma_lookup(client, name, &found), LWRDMA_EINVAL);
}

int run_memory_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(put_and_get_of_any_size),
		cmocka_unit_test(atomics_return_the_old_value),
		cmocka_unit_test(clients_are_served_before_they_are_accepted),
		cmocka_unit_test(notifications_follow_their_data_in_order),
		cmocka_unit_test(more_operations_than_requests),
		cmocka_unit_test(a_connection_has_names_of_its_own),
		cmocka_unit_test(wrong_names_and_ranges),
		cmocka_unit_test(read_only_and_withdrawn_regions),
		cmocka_unit_test(names_are_limited),
	};

	return cmocka_run_group_tests_name("memory", tests, set_up, tear_down);
}
