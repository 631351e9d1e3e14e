/* fi_mr(3): keys, bounds, permissions and closing. */
#include <sys/mman.h>

#include "tests/api/support/support.h"

enum {
	WRITING = 1,
	READING = 2,
	ADDING = 4,
	FETCHING = 8,
	EVERY_WAY = 15
};

/* After each refusal, other operations to the same peer still work. */
static void assert_denied(struct peer *a, struct peer *b, const struct region *region,
			  uint64_t offset, size_t size, unsigned ways)
{
	void *out = patterned(size, 1), *into = blank(size);

	for (unsigned way = WRITING; way <= FETCHING; way *= 2) {
		const struct access access = {region, offset, way == READING ? into : out, size,
					      .flags = 0};

		if (!(ways & way) || (way >= ADDING && size > SMALL))
			continue;
		if (way >= ADDING)
			post_add(a, b, way == FETCHING ? into : NULL, &access);
		else
			(way == READING ? post_read : post_write)(a, b, &access);
		outcome_of(a, SENT, FI_EACCES);
	}
	assert_blank(into, size);
	exchange(a, b, 8);
}

TEST(wrong_key, KEYS)
{
	PAIR(a, b);
	struct region region = expose(b, LARGE);

	region.key ^= 0x5500550055;
	HERE(assert_denied(a, b, &region, 0, SMALL, EVERY_WAY));
	HERE(assert_denied(a, b, &region, 0, LARGE, EVERY_WAY));
	assert_blank(region.data, LARGE);
	region.key ^= 0x5500550055;
	WRITE(a, b, &region, 0, patterned(LARGE, 2), LARGE, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	assert_pattern(region.data, LARGE, 2);
}

TEST(wrong_range, KEYS)
{
	enum {
		SIZE = LARGE + 7
	};
	PAIR(a, b);
	const struct region region = expose(b, SIZE);

	HERE(assert_denied(a, b, &region, SIZE - SMALL + 8, SMALL, EVERY_WAY));
	HERE(assert_denied(a, b, &region, 8, LARGE, EVERY_WAY));
	HERE(assert_denied(a, b, &region, (uint64_t)-8, SMALL, WRITING | FETCHING));
	HERE(assert_denied(a, b, &region, -region.address - 16, SMALL, READING | ADDING));
	assert_blank(region.data, SIZE);
}

TEST(wrong_permission, KEYS)
{
	PAIR(a, b);
	void *data = blank(LARGE);
	const struct region readable = expose_memory(b, data, LARGE, FI_REMOTE_READ);
	const struct region writable = expose_memory(b, data, LARGE, FI_REMOTE_WRITE);
	const struct region local = expose_memory(b, data, LARGE, FI_SEND | FI_RECV);

	HERE(assert_denied(a, b, &readable, 0, SMALL, WRITING | ADDING | FETCHING));
	HERE(assert_denied(a, b, &readable, 0, LARGE, WRITING));
	HERE(assert_denied(a, b, &writable, 0, SMALL, READING | FETCHING));
	HERE(assert_denied(a, b, &local, 0, SMALL, WRITING | READING));
	assert_blank(data, LARGE);
	WRITE(a, b, &writable, 0, patterned(SMALL, 1), SMALL, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	void *into = blank(SMALL);
	READ(a, b, &readable, 0, into, SMALL);
	DONE(a, SENT);
	assert_pattern(into, SMALL, 1);
}

TEST(one_bad_segment_changes_nothing, PLAIN)
{
	PAIR(a, b, .caller_keys = true);
	const struct region region = expose(b, LARGE);

	FOR_EACH(size, path_sizes)
	{
		const struct fi_rma_iov remote[] = {{0, *size - 8, region.key},
						    {LARGE, 8, region.key}};
		const struct fi_msg_rma message = {&(struct iovec){patterned(*size, 1), *size},
						   NULL,
						   1,
						   address_of(a, b),
						   remote,
						   2,
						   SENT,
						   0};

		POST(fi_writemsg(a->ep, &message, 0));
		FAILED(a, SENT, FI_EACCES);
	}
	assert_blank(region.data, LARGE);
}

TEST(closing_ends_access, KEYS)
{
	PAIR(a, b);
	const struct region region = expose(b, LARGE);

	READ(a, b, &region, 0, blank(LARGE), LARGE);
	DONE(a, SENT);
	release(b, &region.mr->fid);
	HERE(assert_denied(a, b, &region, 0, SMALL, EVERY_WAY));
	HERE(assert_denied(a, b, &region, 0, LARGE, EVERY_WAY));
	assert_blank(region.data, LARGE);
}

TEST(closing_stops_a_transfer_under_way, KEYS)
{
	const size_t size = configuration.verbs ? 1 << 19 : 1 << 22;
	PAIR(a, b);
	char *out = patterned(size, 1), *data = blank(size);

	ARRIVE(a, b);
	for (int round = 0; round < 6; round++) {
		const struct region region = expose_memory(b, data, size, REMOTE_ACCESS);
		char *into = blank(size);

		fill_pattern(data, size, 1);
		if (round % 2)
			READ(a, b, &region, 0, into, size);
		else
			WRITE(a, b, &region, 0, out, size);
		for (int polls = 0; polls < round / 2 * 2; polls++)
			progress();
		HERE(release(b, &region.mr->fid));
		memset(data, 0, size);
		const int error = HERE(outcome(a, SENT)).entry.err;
		assert_true(!error || error == FI_EACCES);
		if (!error && round % 2)
			assert_pattern(into, size, 1);
		ARRIVE(a, b);
		assert_blank(data, size);
	}
}

TEST(reused_key_reaches_only_the_new_region, PLAIN)
{
	PAIR(a, b, .caller_keys = true);

	for (int round = 0; round < 9; round++) {
		const size_t size = path_sizes[round % 3];

		b->next_key = UINT64_MAX - 2;
		const struct region region = expose(b, size);
		assert_int_equal(region.key, UINT64_MAX - 1);
		WRITE(a, b, &region, 0, patterned(size, round), size,
		      .flags = FI_DELIVERY_COMPLETE);
		DONE(a, SENT);
		assert_pattern(region.data, size, round);
		release(b, &region.mr->fid);
	}
}

TEST(key_in_use_is_refused, SILENT)
{
	struct peer *a = PEER(.caller_keys = true, .state = NO_ENDPOINT);
	const struct region region = expose(a, 8);
	struct fid_mr *mr;

	REFUSED(fi_mr_reg(a->domain, blank(8), 8, REMOTE_ACCESS, 0, region.key, 0, &mr, NULL),
		-FI_ENOKEY, "key");
	/* Keys mean nothing for local access, and applications leave them all alike. */
	for (int i = 0; i < 2; i++) {
		OK(fi_mr_reg(a->domain, blank(8), 8, FI_SEND, 0, 0, 0, &mr, NULL));
		own(a, &mr->fid);
	}
}

TEST(whole_address_space, PLAIN)
{
	PAIR(a, b, .caller_keys = true);
	const struct region all = expose_memory(b, NULL, UINTPTR_MAX, REMOTE_ACCESS);

	FOR_EACH(size, path_sizes)
	{
		uint64_t *target = blank(*size), *into = blank(*size), *old = blank(8);

		WRITE(a, b, &all, (uintptr_t)target, patterned(*size, 1), *size,
		      .flags = FI_DELIVERY_COMPLETE);
		DONE(a, SENT);
		assert_pattern(target, *size, 1);
		READ(a, b, &all, (uintptr_t)target, into, *size);
		ADD(a, b, old, &all, (uintptr_t)target, blank(8), 8, .flags = FI_FENCE);
		DONE(a, SENT);
		DONE(a, SENT);
		assert_pattern(into, *size, 1);
		assert_pattern(old, 8, 1);
	}
}

TEST(each_way_to_register, KEYS)
{
	PAIR(a, b);
	const struct iovec part = {blank(SMALL), SMALL};
	const struct fi_mr_attr attr = {.mr_iov = &part,
					.iov_count = 1,
					.access = REMOTE_ACCESS,
					.requested_key = 101,
					.context = context(1),
					.auth_key = NULL};
	struct region region = expose_memory(b, part.iov_base, SMALL, REMOTE_ACCESS);
	const struct region local = expose_memory(a, blank(SMALL), SMALL, FI_READ | FI_WRITE);
	struct fid_mr *mrs[2];

	OK(fi_mr_regv(b->domain, &part, 1, REMOTE_ACCESS, 0, 100, 0, &mrs[0], context(0)));
	OK(fi_mr_regattr(b->domain, &attr, 0, &mrs[1]));
	for (int i = 0; i < 2; i++) {
		own(b, &mrs[i]->fid);
		assert_ptr_equal(mrs[i]->fid.context, context(i));
		fill_pattern(local.data, SMALL, i);
		POST(fi_write(a->ep, local.data, SMALL, fi_mr_desc(local.mr), address_of(a, b),
			      region.address, fi_mr_key(mrs[i]), SENT));
		DONE(a, SENT);
		assert_pattern(region.data, SMALL, i);
	}
	region = expose_memory(b, NULL, 0, REMOTE_ACCESS);
	WRITE(a, b, &region, 0, NULL, 0);
	DONE(a, SENT);
}

TEST(raw_keys, KEYS)
{
	PAIR(a, b);
	struct region region = expose(b, SMALL);
	uint8_t raw[32];
	size_t size = 0;
	uint64_t base;

	GIVES(fi_mr_raw_attr(region.mr, &base, raw, &size, 0), -FI_ETOOSMALL);
	assert_in_range(size, 1, sizeof(raw));
	OK(fi_mr_raw_attr(region.mr, &base, raw, &size, 0));
	region.key = 0;
	OK(fi_mr_map_raw(a->domain, base, raw, size, &region.key, 0));
	WRITE(a, b, &region, 0, patterned(SMALL, 1), SMALL, .flags = FI_DELIVERY_COMPLETE);
	DONE(a, SENT);
	assert_pattern(region.data, SMALL, 1);
	OK(fi_mr_unmap_key(a->domain, region.key));
}

TEST(remapped_buffers_carry_their_new_contents, PLAIN)
{
	enum {
		SIZE = 1 << 18
	};
	const int kind = MAP_PRIVATE | MAP_ANONYMOUS;
	char *out = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, kind, -1, 0);
	PAIR(a, b);

	for (int round = 0; round < 4; round++) {
		fill_pattern(out, SIZE, round);
		RECEIVE(b, out + SIZE, SIZE);
		SEND(a, b, out, SIZE);
		DONE(b, RECEIVED);
		DONE(a, SENT);
		assert_pattern(out + SIZE, SIZE, round);
		if (round % 2)
			OK(madvise(out, 2 * SIZE, MADV_DONTNEED));
		else
			assert_ptr_equal(mmap(out, 2 * SIZE, PROT_READ | PROT_WRITE,
					      kind | MAP_FIXED, -1, 0),
					 out);
	}
	OK(munmap(out, 2 * SIZE));
}
