/* What only the verbs links do, seen through the API. This is a group of tests/api/api-test. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/api/support/support.h"
#include "tests/verbs/changes.h"

#define MIB ((size_t)1 << 20)

static void pass_message(struct peer *from, void *out, struct peer *to, void *into, size_t size,
			 uint64_t seed)
{
	fill_pattern(out, size, seed);
	RECEIVE(to, into, size);
	SEND(from, to, out, size);
	DONE(to, RECEIVED);
	DONE(from, SENT);
	assert_pattern(into, size, seed);
}

TEST(no_registration_outlives_its_memory, RC_ONLY | ALONE)
{
	PAIR(a, b);
	void *other = blank(CHANGE_SIZE);

	for (size_t i = 0; i < change_count; i++) {
		char *memory = changes[i].obtain();

		for (uint64_t round = 0; round < 2; round++) {
			pass_message(a, memory, b, other, CHANGE_SIZE, 2 * round);
			pass_message(b, other, a, memory, CHANGE_SIZE, 2 * round + 1);
			if (!round)
				changes[i].apply(memory);
		}
		changes[i].release(memory);
	}
}

static void limit_locked_memory(size_t bytes)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}));
}

TEST(transfers_exceed_the_memlock_limit, RC_ONLY | ALONE)
{
	const size_t size = getenv("ONLOAD_LONG") ? 256 * MIB : 9 * MIB;
	uint8_t *out = blank(size), *into = blank(size);

	limit_locked_memory(8 * MIB);
	PAIR(a, b);
	/* Together these do not fit, so earlier ones are evicted. */
	for (size_t i = 0; i < 4; i++)
		pass_message(a, out + i * MIB, b, into + i * MIB, MIB, i);
	pass_message(a, out, b, into, size, 9);

	const struct region region = expose_memory(b, into, size, REMOTE_ACCESS);
	fill_pattern(out, LARGE, 10);
	WRITE(a, b, &region, size - LARGE, out, LARGE, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	assert_pattern(into + size - LARGE, LARGE, 10);
}

TEST(too_little_locked_memory_is_named, RC_ONLY | ALONE | SILENT)
{
	struct fi_info *hints = make_hints(&(struct options){0}), *info;

	limit_locked_memory(65536);
	REFUSED(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA, "ulimit -l");
	fi_freeinfo(hints);
}

TEST(peers_past_the_queue_pair_limit_use_ud, RC_ONLY | ALONE)
{
	setenv("FI_ONLOAD_QUEUE_PAIRS", "1", 1);
	struct peer *hub = PEER(.links = "rc,ud");

	for (int i = 0; i < 3; i++) {
		struct peer *spoke = PEER(.links = "rc,ud");
		const enum fi_onload_link link = i ? FI_ONLOAD_LINK_UD : FI_ONLOAD_LINK_RC;

		/* The limit holds whichever side calls. */
		introduce(hub, spoke);
		HERE(exchange(i % 2 ? hub : spoke, i % 2 ? spoke : hub, SMALL));
		HERE(exchange(hub, spoke, LARGE));
		assert_true(traffic(spoke->ep, link).rx_bytes >= LARGE);
	}
}
