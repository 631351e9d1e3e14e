/* The parsers, copies, the directory, the table and the gauge. */
#include "base/clock.h"
#include "base/copy.h"
#include "base/parse.h"
#include "base/table.h"
#include "link/shm/trial.h"
#include "proto/obj/av_table.h"
#include "proto/rndv/cma_select.h"

#include "tests/unit/unit.h"

static void sizes_are_read_as_typed(void **state)
{
	static const char *const good[] = {"65536", "64k", " 64 KiB ", "64KB", "064K"};
	static const char *const bad[] = {"",
					  "k",
					  "-1",
					  "1.5M",
					  "64 kilo",
					  "6 4",
					  "0x10",
					  "64k1",
					  "99999999999999999999",
					  "17179869184G"};
	size_t size;

	for (size_t i = 0; i < ol_count_of(good); i++) {
		assert_true(ol_parse_size(good[i], &size));
		assert_int_equal(size, 65536);
	}
	for (size_t i = 0; i < ol_count_of(bad); i++)
		assert_false(ol_parse_size(bad[i], &size));
}

static void durations_are_read_as_typed(void **state)
{
	static const char *const good[] = {"1.5", "1.50 s", "1500ms", "0.025 MIN"};
	static const char *const bad[] = {"", "1,5", "-1", "1e3", "1h", "inf", "99999999999999"};
	uint64_t duration;

	for (size_t i = 0; i < ol_count_of(good); i++) {
		assert_true(ol_parse_duration(good[i], &duration));
		assert_int_equal(duration, 1500 * OL_MS);
	}
	for (size_t i = 0; i < ol_count_of(bad); i++)
		assert_false(ol_parse_duration(bad[i], &duration));
}

static void cpu_lists_are_read_as_typed(void **state)
{
	static const char *const bad[] = {"", "1,", ",1", "3-1", "1-", "1 2", "0-3:2", "100000"};
	cpu_set_t cpus;

	assert_true(ol_parse_cpus(" 0 - 3, 8", &cpus));
	assert_int_equal(CPU_COUNT(&cpus), 5);
	assert_true(CPU_ISSET(3, &cpus) && CPU_ISSET(8, &cpus));
	for (size_t i = 0; i < ol_count_of(bad); i++)
		assert_false(ol_parse_cpus(bad[i], &cpus));
}

static void copies_touch_exactly_their_bytes(void **state)
{
	static char source[3 * OL_COPY_LONG];
	static char target[sizeof(source)];
	static char wanted[sizeof(source)];

	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (char)(1 + below(255));
	for (size_t length = 0; length < 2 * OL_COPY_LONG + 130; length++) {
		const size_t to = below(2 * OL_CACHE_LINE);
		const size_t from = below(2 * OL_CACHE_LINE);

		memset(wanted, 0, sizeof(wanted));
		memcpy(wanted + to, source + from, length);
		memset(target, 0, sizeof(target));
		ol_copy_bytes(target + to, source + from, length);
		assert_memory_equal(target, wanted, sizeof(target));
		memset(target, 0, sizeof(target));
		ol_copy_past_cache(target + to, source + from, length);
		assert_memory_equal(target, wanted, sizeof(target));
		memset(target, 0, sizeof(target));
		ol_copy_or_stream(target + to, source + from, length, &(bool){true});
		assert_memory_equal(target, wanted, sizeof(target));
	}
}

static void av_table_reuses_the_lowest_address(void **state)
{
	uint64_t model[500] = {0};
	struct ol_av_table av_table = {0};

	for (uint64_t incarnation = 1; incarnation < 20000; incarnation++) {
		const struct ol_name name = {.incarnation = incarnation << 20};
		const size_t victim = below(ol_count_of(model));
		size_t lowest = 0;
		fi_addr_t address;

		if (model[victim]) {
			assert_int_equal(ol_av_table_find(&av_table, model[victim]), victim);
			assert_true(ol_av_table_remove(&av_table, victim));
			assert_int_equal(ol_av_table_find(&av_table, model[victim]),
					 FI_ADDR_NOTAVAIL);
			assert_null(ol_av_table_name(&av_table, victim));
			model[victim] = 0;
			continue;
		}
		while (model[lowest])
			lowest++;
		assert_int_equal(ol_av_table_insert(&av_table, &name, &address), 0);
		assert_int_equal(address, lowest);
		model[lowest] = name.incarnation;
	}
	ol_av_table_destroy(&av_table);
}

static void av_table_spreads_names_that_differ_in_any_bits(void **state)
{
	for (unsigned shift = 0; shift <= 52; shift += 4) {
		struct ol_av_table av_table = {0};
		unsigned used = 0;
		fi_addr_t address;

		for (uint64_t i = 1; i < 4096; i++)
			ol_av_table_insert(&av_table, &(struct ol_name){.incarnation = i << shift},
					   &address);
		for (unsigned i = 0; i < av_table.capacity; i++)
			used += av_table.buckets[i] != 0;
		assert_in_range(used, 512, 4096);
		ol_av_table_destroy(&av_table);
	}
}

/* Returns how many of 2,000 transfers were streamed. */
static unsigned transfer(struct ol_cma_select *gauge, uint64_t stream_time, uint64_t read_time)
{
	unsigned streamed = 0;

	for (unsigned i = 0; i < 2000; i++) {
		const bool stream = ol_cma_select_prefers_stream(gauge, OL_MIB);

		ol_cma_select_count(gauge, OL_MIB);
		/* Now and then the process is preempted. */
		ol_cma_select_record(gauge, stream, OL_MIB,
				     i % 100 == 50 ? 3 * OL_MS
				     : stream	   ? stream_time
						   : read_time);
		streamed += stream;
	}
	return streamed;
}

static void gauge_follows_the_faster_way(void **state)
{
	struct ol_cma_select gauge = {0};

	assert_false(ol_cma_select_prefers_stream(&gauge, OL_MIB));
	assert_true(ol_cma_select_prefers_stream(&gauge, 32 * OL_KIB));
	assert_in_range(transfer(&gauge, 50 * OL_US, 100 * OL_US), 1900, 2000);
	assert_in_range(transfer(&gauge, 160 * OL_US, 100 * OL_US), 1, 150);
	assert_in_range(transfer(&gauge, 50 * OL_US, 100 * OL_US), 1450, 2000);
}

static void table_finds_and_visits_what_it_holds(void **state)
{
	static struct item {
		unsigned visits;
		struct ol_entry entry;
	} items[1000];
	struct ol_table table;

	ol_table_init(&table);
	assert_null(ol_table_find(&table, 0));
	for (size_t i = 0; i < ol_count_of(items); i++) {
		/* Four to a bucket. */
		items[i].entry.key = (uint64_t)i << 32 | i / 4;
		ol_table_add(&table, &items[i].entry);
	}
	for (size_t i = 0; i < 2 * ol_count_of(items); i += 2)
		ol_table_remove(&table, &items[i % ol_count_of(items)].entry);
	assert_int_equal(table.count, ol_count_of(items) / 2);
	ol_table_for_each(struct item, item, &table)
		item->visits++;
	for (size_t i = 0; i < ol_count_of(items); i++) {
		assert_int_equal(items[i].visits, i % 2);
		assert_ptr_equal(ol_table_find(&table, items[i].entry.key),
				 i % 2 ? &items[i].entry : NULL);
	}
	ol_table_destroy(&table);
}

static bool try_stores(struct ol_shm_trial *trial, uint64_t plain, uint64_t streaming)
{
	ol_shm_trial_record(trial, OL_SHM_PLAIN, 8 * OL_KIB, plain);
	return ol_shm_trial_record(trial, OL_SHM_STREAMING, 4 * OL_KIB, streaming / 2);
}

static void stores_follow_the_distance_and_outvote_a_disturbance(void **state)
{
	struct ol_shm_trial trial = {0};

	for (int i = 0; i < 50; i++)
		assert_false(try_stores(&trial, 600, 1200));
	assert_false(try_stores(&trial, OL_SECOND, 1200));
	assert_true(try_stores(&trial, 3800, 1200));
	for (int i = 0; i < 50; i++)
		assert_true(try_stores(&trial, 3800, 1200));
	assert_true(try_stores(&trial, 3800, OL_SECOND));
	assert_false(try_stores(&trial, 600, 1200));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_are_read_as_typed),
		cmocka_unit_test(durations_are_read_as_typed),
		cmocka_unit_test(cpu_lists_are_read_as_typed),
		cmocka_unit_test(copies_touch_exactly_their_bytes),
		cmocka_unit_test(av_table_reuses_the_lowest_address),
		cmocka_unit_test(av_table_spreads_names_that_differ_in_any_bits),
		cmocka_unit_test(table_finds_and_visits_what_it_holds),
		cmocka_unit_test(stores_follow_the_distance_and_outvote_a_disturbance),
		cmocka_unit_test(gauge_follows_the_faster_way),
	};

	return cmocka_run_group_tests_name("parts", tests, NULL, NULL);
}
