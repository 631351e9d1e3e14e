/* Send and receive, and the descriptor. */
#include <pthread.h>
#include <unistd.h>

#include "fixture.h"

static void sizes_mix_in_order(void **state)
{
	static const size_t sizes[] = {LARGE, 0, 1, 8192, 8193, 100, LARGE - 1, 4097};
	static uint8_t got[LARGE];
	const size_t count = sizeof(sizes) / sizeof(*sizes);

	fill(local, LARGE, 3);
	for (size_t i = 0; i < 3 * count; i++)
		assert_true(lwrdma_isend(client, local, sizes[i % count]) > 0);
	assert_result(lwrdma_flush(client, 1), LWRDMA_ETIMEDOUT);
	for (size_t i = 0; i < 3 * count; i++) {
		memset(got, 0, sizes[i % count]);
		assert_result(lwrdma_recv(server, got, LARGE, LONG_ENOUGH), sizes[i % count]);
		assert_memory_equal(got, local, sizes[i % count]);
	}
	assert_ok(lwrdma_flush(client, LONG_ENOUGH));
}

static void a_message_outlasts_a_small_buffer(void **state)
{
	static const size_t sizes[] = {100, 20000};
	static uint8_t got[20000];

	for (size_t i = 0; i < 2; i++) {
		const int64_t ticket = lwrdma_isend(server, local, sizes[i]);

		assert_result(lwrdma_recv(client, got, 99, LONG_ENOUGH), LWRDMA_ESIZE);
		assert_mentions(LWRDMA_ESIZE, i ? "20000 bytes" : "100 bytes");
		assert_result(lwrdma_recv(client, got, sizeof(got), 0), sizes[i]);
		assert_memory_equal(got, local, sizes[i]);
		assert_ok(lwrdma_wait(server, ticket, LONG_ENOUGH));
	}
}

enum {
	WARM_UP = 40, /* messages, after which a receiver that waits lends its buffer */
	LATE_COUNT = 6 * WARM_UP
};

static size_t late_size(size_t number)
{
	static const size_t sizes[LATE_COUNT / WARM_UP] = {99, 100, 8192, 20000, 0, 1};

	return number % WARM_UP == WARM_UP - 1 ? sizes[number / WARM_UP] : 8;
}

static void *send_slowly(void *unused)
{
	for (size_t i = 0; i < LATE_COUNT; i++) {
		const size_t size = late_size(i);

		usleep(500);
		if (lwrdma_send(server, local + i, size))
			break;
	}
	return NULL;
}

static void a_waiting_receive_touches_only_what_it_returns(void **state)
{
	static uint8_t got[20000], before[sizeof(got)];
	pthread_t sender;

	fill(local, LARGE, 5);
	assert_ok(pthread_create(&sender, NULL, send_slowly, NULL));
	for (size_t i = 0; i < LATE_COUNT; i++) {
		const size_t size = late_size(i);

		memcpy(before, memset(got, (int)i, sizeof(got)), sizeof(got));
		if (size > 99) {
			assert_result(lwrdma_recv(client, got, 99, LWRDMA_FOREVER), LWRDMA_ESIZE);
			assert_memory_equal(got, before, sizeof(got));
		}
		assert_result(
			lwrdma_recv(client, got, size > 99 ? sizeof(got) : 99, LWRDMA_FOREVER),
			size);
		assert_memory_equal(got, local + i, size);
		assert_memory_equal(got + size, before, sizeof(got) - size);
	}
	pthread_join(sender, NULL);

	/* The other ways to receive still work afterwards. */
	assert_ok(lwrdma_send(server, local, 8));
	assert_true(becomes_readable(client, LONG_ENOUGH));
	assert_result(lwrdma_recv(client, got, 8, 0), 8);
	close_pair();
	connect_pair();
}

static void *send_slowly_and_close(void *unused)
{
	send_slowly(NULL);
	lwrdma_send(server, local, 8);
	usleep(20000);
	lwrdma_close(server);
	server = NULL;
	return NULL;
}

static void a_close_ends_a_waiting_receive(void **state)
{
	static uint8_t got[20000];
	size_t count = 0;
	pthread_t sender;
	int64_t result;

	assert_ok(pthread_create(&sender, NULL, send_slowly_and_close, NULL));
	while ((result = lwrdma_recv(client, got, sizeof(got), LWRDMA_FOREVER)) >= 0)
		count++;
	pthread_join(sender, NULL);
	assert_result(result, LWRDMA_ECLOSED);
	assert_int_equal(count, LATE_COUNT + 1);
	assert_result(lwrdma_recv(client, got, sizeof(got), LWRDMA_FOREVER), LWRDMA_ECLOSED);
	close_pair();
	connect_pair();
}

static void a_receive_that_timed_out_takes_nothing(void **state)
{
	char first = 0, lost = 0, second = 0;
	const int64_t ticket = lwrdma_irecv(server, &first, 1);

	assert_result(lwrdma_recv(server, &lost, 1, 0), LWRDMA_ETIMEDOUT);
	assert_result(lwrdma_recv(server, &lost, 1, 3), LWRDMA_ETIMEDOUT);
	assert_result(lwrdma_wait(server, ticket, 0), LWRDMA_ETIMEDOUT);
	assert_ok(lwrdma_flush(server, 0));
	assert_ok(lwrdma_send(client, "a", 1));
	assert_ok(lwrdma_send(client, "b", 1));
	assert_result(lwrdma_recv(server, &second, 1, LONG_ENOUGH), 1);
	assert_result(lwrdma_wait(server, ticket, 0), 1);
	assert_true(first == 'a' && second == 'b' && !lost);
}

static void receives_are_limited(void **state)
{
	int64_t tickets[128];
	uint8_t got[128];

	for (uint8_t i = 0; i < 128; i++)
		tickets[i] = lwrdma_irecv(server, &got[i], 1);
	assert_result(lwrdma_irecv(server, got, 1), LWRDMA_ELIMIT);
	for (uint8_t i = 0; i < 128; i++)
		assert_ok(lwrdma_send(client, &i, 1));
	for (uint8_t i = 128; i--;) {
		assert_result(lwrdma_wait(server, tickets[i], LONG_ENOUGH), 1);
		assert_int_equal(got[i], i);
	}
}

/* The descriptor may wake for nothing, so this does what an event loop would. */
#define after_polling(handle, call, expected)                                                      \
	do {                                                                                       \
		int64_t result;                                                                    \
		do                                                                                 \
			assert_true(becomes_readable(handle, LONG_ENOUGH));                        \
		while ((result = (call)) == LWRDMA_ETIMEDOUT);                                     \
		assert_result(result, expected);                                                   \
	} while (0)

static void assert_falls_silent(lwrdma *handle)
{
	for (int tries = 0; becomes_readable(handle, 5); tries++) {
		assert_in_range(tries, 0, 100);
		assert_result(lwrdma_recv(handle, NULL, 0, 0), LWRDMA_ETIMEDOUT);
	}
}

static void the_descriptor_follows_the_news(void **state)
{
	char got;

	assert_falls_silent(server);
	for (int i = 0; i < 40; i++)
		assert_ok(lwrdma_send(client, "x", 1));
	for (int i = 0; i < 40; i++)
		after_polling(server, lwrdma_recv(server, &got, 1, 0), 1);
	assert_falls_silent(server);
	assert_ok(lwrdma_put_notify(client, &region, 0, "x", 1, 1));
	after_polling(server, lwrdma_await(server, NULL, 0), 0);
	assert_falls_silent(server);
	const int64_t ticket = lwrdma_iget(client, &region, 0, local, LARGE);

	after_polling(client, lwrdma_wait(client, ticket, 0), 0);
	assert_falls_silent(client);
	lwrdma_close(client);
	client = NULL;
	after_polling(server, lwrdma_recv(server, &got, 1, 0), LWRDMA_ECLOSED);
}

static void what_was_sent_outlives_its_sender(void **state)
{
	uint64_t value;

	close_pair();
	assert_ok(lwrdma_connect(host, lwrdma_port(listener), &client, LONG_ENOUGH));
	assert_ok(lwrdma_lookup(client, "lent", &region));
	assert_ok(lwrdma_put_notify(client, &region, 0, "x", 1, 12));
	for (uint64_t i = 0; i < 200; i++)
		assert_ok(lwrdma_send(client, &i, sizeof(i)));
	close_pair();
	assert_ok(lwrdma_accept(listener, &server, 0));
	for (uint64_t i = 0; i < 200; i++) {
		assert_result(lwrdma_recv(server, &value, sizeof(value), LONG_ENOUGH),
			      sizeof(value));
		assert_int_equal(value, i);
	}
	assert_result(lwrdma_recv(server, &value, sizeof(value), LONG_ENOUGH), LWRDMA_ECLOSED);
	assert_ok(lwrdma_await(server, &value, 0));
	assert_int_equal(value, 12);
	assert_result(lwrdma_await(server, &value, LONG_ENOUGH), LWRDMA_ECLOSED);
	assert_result(lwrdma_send(server, "x", 1), LWRDMA_ECLOSED);
}

int run_message_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_mix_in_order),
		cmocka_unit_test(a_message_outlasts_a_small_buffer),
		cmocka_unit_test(a_waiting_receive_touches_only_what_it_returns),
		cmocka_unit_test(a_close_ends_a_waiting_receive),
		cmocka_unit_test(a_receive_that_timed_out_takes_nothing),
		cmocka_unit_test(receives_are_limited),
		cmocka_unit_test(the_descriptor_follows_the_news),
		cmocka_unit_test(what_was_sent_outlives_its_sender),
	};

	return cmocka_run_group_tests_name("messages", tests, set_up, tear_down);
}
