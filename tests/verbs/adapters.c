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

/* Without FI_MR_LOCAL, fi_mr(3) lets a program pass anything. */
TEST(stray_and_stale_descriptors_are_ignored, RC_ONLY)
{
	PAIR(a, b);
	void *out = patterned(LARGE, 1), *into = blank(LARGE);
	const struct region closed = expose_memory(a, out, LARGE, FI_SEND);
	void *const descriptors[] = {(void *)8, fi_mr_desc(closed.mr),
				     fi_mr_desc(expose(a, LARGE).mr)};

	release(a, &closed.mr->fid);
	FOR_EACH(descriptor, descriptors)
	{
		memset(into, 0, LARGE);
		POST(fi_trecvv(b->ep, &(struct iovec){into, LARGE}, (void **)8, 1, FI_ADDR_UNSPEC,
			       0, 0, RECEIVED));
		POST(fi_tsend(a->ep, out, LARGE, *descriptor, address_of(a, b), 0, SENT));
		DONE(b, RECEIVED);
		DONE(a, SENT);
		assert_pattern(into, LARGE, 1);
	}
	POST(fi_tsendv(a->ep, &(struct iovec){out, LARGE}, (void **)8, 1, address_of(a, b), 0,
		       SENT));
	RECEIVE(b, into, LARGE);
	DONE(b, RECEIVED);
	DONE(a, SENT);
}

TEST(a_message_of_several_frames_is_eager_and_keeps_its_place, RC_ONLY)
{
	static const size_t sizes[] = {8449, 3 * 8192, 65536};

	PAIR(a, b);
	FOR_EACH(size, sizes)
	{
		void *whole = blank(*size), *cut = blank(9000), *small = blank(SMALL);

		/* These complete though no receive is posted. */
		SEND(a, b, patterned(*size, 1), *size, .tag = 1);
		SEND(a, b, patterned(SMALL, 2), SMALL, .tag = 1);
		DONE(a, SENT);
		DONE(a, SENT);
		RECEIVE(b, whole, *size, .tag = 1);
		RECEIVE(b, small, SMALL, .tag = 1);
		assert_int_equal(DONE(b, RECEIVED).len, *size);
		DONE(b, RECEIVED);
		assert_pattern(whole, *size, 1);
		assert_pattern(small, SMALL, 2);

		RECEIVE(b, cut, 8400, .tag = 2);
		SEND(a, b, patterned(*size, 3), *size, .tag = 2, .flags = FI_DELIVERY_COMPLETE);
		assert_int_equal(FAILED(b, RECEIVED, FI_ETRUNC).olen, *size - 8400);
		DONE(a, SENT);
		assert_pattern(cut, 8400, 3);
		assert_blank((char *)cut + 8400, 600);
	}
}
