/* What transfers ask of the adapter, by its own counters. This is a group of tests/api/api-test. */
#include <sys/mman.h>

#include "tests/api/support/support.h"
#include "tests/verbs/connectx.h"

#define COUNTED (RC_ONLY | ALONE | CONNECTX | CALLER)
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

struct cost {
	uint64_t requests;
	uint64_t registrations;
	uint64_t window_requests;
	uint64_t remote_invalidations;
};

/* Since the last call. */
static struct cost spent(void)
{
	static struct cost before;
	const struct cost now = {counted("requests"), counted("registrations"),
				 counted("binds") + counted("invalidations"),
				 counted("remote_invalidations")};
	const struct cost cost = {now.requests - before.requests,
				  now.registrations - before.registrations,
				  now.window_requests - before.window_requests,
				  now.remote_invalidations - before.remote_invalidations};

	before = now;
	return cost;
}

static void use_profile(const char *profile)
{
	connectx("clear");
	connectx("add mlx5_0 %s", profile);
}

/* Connects two peers, and lets their own buffers grow, which registers them. */
static void warm_up(struct peer *a, struct peer *b)
{
	for (int i = 0; i < 4; i++) {
		exchange(a, b, SMALL);
		exchange(b, a, SMALL);
		settle();
	}
	spent();
}

static void pass(struct peer *from, void *out, struct peer *to, void *into, size_t size)
{
	static uint64_t seed;

	fill_pattern(out, size, ++seed);
	RECEIVE(to, into, size);
	SEND(from, to, out, size);
	DONE(to, RECEIVED);
	DONE(from, SENT);
	assert_pattern(into, size, seed);
}

/* A message, a write and a read of each size, all from new memory. */
static struct cost cost_of_sizes(struct peer *a, struct peer *b, const struct region *region,
				 size_t most)
{
	const size_t sizes[] = {8449, 16 * KIB, 64 * KIB, most};

	FOR_EACH(size, sizes)
	{
		void *back = blank(*size);

		pass(a, blank(*size), b, blank(*size), *size);
		WRITE(a, b, region, 0, patterned(*size, *size), *size);
		DONE(a, SENT);
		READ(a, b, region, 0, back, *size);
		DONE(a, SENT);
		assert_pattern(back, *size, *size);
	}
	return spent();
}

/* The pools of buffers double a few times at most, and each time is a registration. */
static void assert_copied(size_t most)
{
	for (int caller_keys = 0; caller_keys < 2; caller_keys++) {
		PAIR(a, b, .caller_keys = caller_keys);
		const struct region region = expose(b, MIB);
		uint64_t registrations = 0;

		warm_up(a, b);
		for (int round = 0; round < 32; round++) {
			const struct cost cost = cost_of_sizes(a, b, &region, most);

			assert_int_equal(cost.window_requests, 0);
			registrations += cost.registrations;
		}
		assert_in_range(registrations, 0, 8);
	}
}

TEST(up_to_64_kib_nothing_is_registered_or_bound, COUNTED)
{
	use_profile("");
	assert_copied(64 * KIB);
}

TEST(nor_is_it_without_windows, COUNTED)
{
	use_profile("max_mw=0");
	assert_copied(64 * KIB);
}

TEST(without_the_cache_up_to_256_kib_are_copied, COUNTED)
{
	use_profile("");
	setenv("FI_ONLOAD_PIN_CACHE", "0", 1);
	assert_copied(256 * KIB);
}

static struct cost cost_of_a_reused_mib(const char *profile)
{
	use_profile(profile);
	PAIR(a, b);
	void *out = blank(MIB), *into = blank(MIB);

	warm_up(a, b);
	pass(a, out, b, into, MIB);
	spent();
	pass(a, out, b, into, MIB);
	return spent();
}

TEST(a_reused_mib_takes_four_requests_and_the_answer_ends_the_access, COUNTED)
{
	const struct cost cost = cost_of_a_reused_mib("");

	assert_int_equal(cost.requests, 4);
	assert_int_equal(cost.registrations, 0);
	assert_int_equal(cost.remote_invalidations, 1);
}

TEST(where_no_send_can_invalidate_the_owner_does, COUNTED)
{
	const struct cost cost = cost_of_a_reused_mib("send_inv_fails");

	assert_int_equal(cost.registrations, 0);
	assert_int_equal(cost.window_requests, 2);
}

/* The sender deregisters, to end the access. A stream would take over a hundred requests. */
TEST(windows_that_are_only_advertised_leave_rdma_working, COUNTED)
{
	const struct cost cost = cost_of_a_reused_mib("vendor=0x14e4 mw_refused");

	assert_int_equal(cost.requests, 3);
	assert_int_equal(cost.registrations, 1);
}

TEST(an_all_to_all_registers_nothing_in_its_second_round, COUNTED)
{
	const size_t block = 128 * KIB, blocks = 2000;
	char *out = blank(block * blocks), *into = blank(block * blocks);

	use_profile("");
	PAIR(a, b);
	warm_up(a, b);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < blocks; i++) {
			/* The second round takes the blocks in another order. */
			const size_t at = (round ? i * 7 % blocks : (i + 700) % blocks) * block;

			pass(a, out + at, b, into + at, block);
		}
		assert_int_equal(spent().registrations, round ? 0 : 2 * blocks);
	}
	/* Merged registrations have replaced those of the blocks. */
	assert_true(counted("regions") < 100);
}

/* The cache keeps no shared mapping, so only the descriptor can spare a registration. */
TEST(a_descriptor_spares_each_transfer_its_registration, COUNTED)
{
	char *memory =
		mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	use_profile("");
	PAIR(a, b);
	const struct region region = expose(b, MIB);
	void *ours = fi_mr_desc(expose_memory(a, memory, MIB, FI_SEND | FI_WRITE).mr);
	void *theirs = fi_mr_desc(expose_memory(b, memory + MIB, MIB, FI_RECV).mr);
	const struct iovec part = {memory + 8, MIB - 8};

	warm_up(a, b);
	for (uint64_t round = 0; round < 3; round++) {
		fill_pattern(part.iov_base, part.iov_len, round);
		POST(fi_trecv(b->ep, memory + MIB, MIB, theirs, FI_ADDR_UNSPEC, 0, 0, RECEIVED));
		POST(fi_tsendv(a->ep, &part, &ours, 1, address_of(a, b), 0, SENT));
		DONE(b, RECEIVED);
		DONE(a, SENT);
		assert_pattern(memory + MIB, part.iov_len, round);
		POST(fi_write(a->ep, part.iov_base, part.iov_len, ours, address_of(a, b),
			      region.address, region.key, SENT));
		DONE(a, SENT);
		assert_pattern(region.data, part.iov_len, round);
		assert_int_equal(spent().registrations, round ? 0 : 2);
	}
}
