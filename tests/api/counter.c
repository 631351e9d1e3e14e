/* fi_cntr(3), and FI_RMA_EVENT. */
#include "tests/api/support/support.h"

static void assert_count(struct fid_cntr *counter, uint64_t value)
{
	while (fi_cntr_read(counter) < value)
		progress();
	assert_int_equal(fi_cntr_read(counter), value);
}

TEST(set_and_add, SILENT)
{
	struct fid_cntr *counter = open_counter(PEER(.state = NO_ENDPOINT), FI_WAIT_UNSPEC);

	OK(fi_cntr_set(counter, 1ULL << 40));
	OK(fi_cntr_add(counter, 2));
	OK(fi_cntr_seterr(counter, 5));
	OK(fi_cntr_adderr(counter, 1));
	assert_int_equal(fi_cntr_read(counter), (1ULL << 40) + 2);
	assert_int_equal(fi_cntr_readerr(counter), 6);
	OK(fi_cntr_wait(counter, 1ULL << 40, -1));
	GIVES(fi_cntr_wait(counter, 1ULL << 41, 0), -FI_ETIMEDOUT);
	GIVES(fi_cntr_wait(counter, 1ULL << 41, 2), -FI_ETIMEDOUT);
}

TEST(flags_are_empty, SILENT)
{
	struct fid *fid = &open_counter(PEER(.state = NO_ENDPOINT), FI_WAIT_NONE)->fid;
	uint64_t flags = FI_SEND;

	REFUSED(fi_control(fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS, "flag");
	OK(fi_control(fid, FI_GETOPSFLAG, &flags));
	assert_int_equal(flags, 0);
	OK(fi_control(fid, FI_SETOPSFLAG, &flags));
}

TEST(each_call_counts_once, KEYS)
{
	PAIR(a, b, .state = BOUND, .selective = true);
	struct fid_cntr *sends = count_events(a, FI_SEND), *receives = count_events(b, FI_RECV);
	struct fid_cntr *reads = count_events(a, FI_READ), *writes = count_events(a, FI_WRITE);
	struct fid_cntr *at_target = count_events(b, FI_SEND | FI_READ | FI_WRITE);

	OK(fi_enable(a->ep));
	OK(fi_enable(b->ep));
	const struct region region = expose(b, LARGE);
	const fi_addr_t to = address_of(a, b);
	FOR_EACH(size, path_sizes)
	{
		RECEIVE(b, blank(*size), *size);
		SEND(a, b, blank(*size), *size);
		WRITE(a, b, &region, 0, blank(*size), *size);
		READ(a, b, &region, 0, blank(*size), *size, .flags = FI_FENCE);
	}
	RECEIVE(b, .tag = UNTAGGED);
	POST(fi_inject(a->ep, NULL, 0, to));
	POST(fi_inject_write(a->ep, blank(8), 8, to, region.address, region.key));
	POST(fi_inject_atomic(a->ep, blank(8), 1, to, region.address, region.key, FI_UINT64,
			      FI_SUM));
	ADD(a, b, NULL, &region, 0, blank(8), 8);
	ADD(a, b, blank(8), &region, 0, blank(8), 8);
	for (int again = 0; again < 2; again++, settle()) {
		HERE(assert_count(sends, 4));
		HERE(assert_count(receives, 4));
		HERE(assert_count(writes, 6));
		HERE(assert_count(reads, 4));
		HERE(assert_count(at_target, 0));
	}
}

/* Nothing else backs MPI_Win_flush in MPICH. */
TEST(counted_inject_write_is_visible, KEYS)
{
	PAIR(a, b, .state = BOUND, .tx_flags = FI_DELIVERY_COMPLETE);
	struct fid_cntr *writes = count_events(a, FI_WRITE);

	OK(fi_enable(a->ep));
	OK(fi_enable(b->ep));
	const struct region region = expose(b, 8);
	for (uint64_t i = 1; i <= 40; i++) {
		POST(fi_inject_write(a->ep, &i, 8, address_of(a, b), region.address, region.key));
		HERE(assert_count(writes, i));
		assert_memory_equal(region.data, &i, 8);
	}
}

TEST(failures_count_as_errors, PLAIN)
{
	PAIR(a, b, .state = BOUND);
	struct fid_cntr *receives = count_events(b, FI_RECV), *writes = count_events(a, FI_WRITE);

	OK(fi_enable(a->ep));
	OK(fi_enable(b->ep));
	RECEIVE(b, .tag = 1);
	POST(fi_tinject(a->ep, "message", 8, address_of(a, b), 1));
	FAILED(b, RECEIVED, FI_ETRUNC);
	WRITE(a, b, &(struct region){.key = 99}, 0, blank(8), 8);
	FAILED(a, SENT, FI_EACCES);
	/* An entry may be read before its operation has been counted. */
	UNTIL(fi_cntr_readerr(receives) && fi_cntr_readerr(writes));
	assert_int_equal(fi_cntr_readerr(receives), 1);
	assert_int_equal(fi_cntr_readerr(writes), 1);
	assert_int_equal(fi_cntr_read(receives) + fi_cntr_read(writes), 0);
}

TEST(reading_a_counter_makes_progress, PLAIN)
{
	PAIR(a, b, .state = BOUND, .selective = true);
	struct fid_cntr *sends = count_events(a, FI_SEND), *receives = count_events(b, FI_RECV);

	OK(fi_enable(a->ep));
	OK(fi_enable(b->ep));
	RECEIVE(b, blank(LARGE), LARGE);
	SEND(a, b, blank(LARGE), LARGE);
	while (HERE(fi_cntr_read(sends) + fi_cntr_read(receives)) < 2)
		continue;
}

TEST(remote_accesses_are_counted, PLAIN)
{
	struct peer *a = PEER(.more_caps = FI_RMA_EVENT);
	struct peer *b = PEER(.more_caps = FI_RMA_EVENT, .state = BOUND);
	struct fid_cntr *written = count_events(b, FI_REMOTE_WRITE);
	struct fid_cntr *read = count_events(b, FI_REMOTE_READ);
	uint64_t count = 0;

	OK(fi_enable(b->ep));
	const struct region region = expose(b, LARGE);
	FOR_EACH(size, path_sizes)
	{
		WRITE(a, b, &region, 0, patterned(*size, *size), *size);
		HERE(assert_count(written, ++count));
		assert_pattern(region.data, *size, *size);
		READ(a, b, &region, 0, blank(*size), *size);
		HERE(assert_count(read, count));
		DONE(a, SENT);
		DONE(a, SENT);
	}
	ADD(a, b, NULL, &region, 0, blank(8), 8);
	DONE(a, SENT);
	HERE(assert_count(written, count + 1));
	HERE(assert_count(read, count));
	ADD(a, b, blank(8), &region, 0, blank(8), 8);
	DONE(a, SENT);
	HERE(assert_count(read, count + 1));
	HERE(assert_count(written, count + 1));
}

TEST(each_region_has_its_counter, PLAIN)
{
	PAIR(a, b, .more_caps = FI_RMA_EVENT);
	struct region regions[2] = {expose(b, LARGE), expose(b, LARGE)};
	struct fid_cntr *counters[2];

	for (int i = 0; i < 2; i++) {
		counters[i] = open_counter(b, FI_WAIT_NONE);
		OK(fi_mr_bind(regions[i].mr, &counters[i]->fid, FI_REMOTE_WRITE));
		OK(fi_mr_enable(regions[i].mr));
	}
	FOR_EACH(size, path_sizes)
	{
		WRITE(a, b, &regions[*size == MEDIUM], 0, blank(*size), *size);
		READ(a, b, &regions[0], 0, blank(*size), *size, .flags = FI_FENCE);
		DONE(a, SENT);
		DONE(a, SENT);
	}
	HERE(assert_count(counters[0], 2));
	HERE(assert_count(counters[1], 1));
	ADD(a, b, blank(8), &regions[1], 0, blank(8), 8);
	DONE(a, SENT);
	HERE(assert_count(counters[1], 2));
	OK(fi_cntr_wait(counters[0], 2, -1));
	GIVES(fi_close(&counters[0]->fid), -FI_EBUSY);
}

/* With an adapter these modes give keys that need no CPU at the target, which could not count. */
TEST(remote_accesses_are_counted_in_every_mr_mode, PLAIN)
{
	static const int modes[] = {MR_BASIC, MR_SCALABLE, PROVIDER_KEYS};

	FOR_EACH(mode, modes)
	{
		struct peer *a = PEER(.mr_mode = *mode);
		struct peer *b = PEER(.mr_mode = *mode, .more_caps = FI_RMA_EVENT, .state = BOUND);
		struct fid_cntr *written = count_events(b, FI_REMOTE_WRITE);
		struct fid_cntr *read = count_events(b, FI_REMOTE_READ);

		OK(fi_enable(b->ep));
		const struct region region = expose(b, SMALL);

		WRITE(a, b, &region, 0, blank(SMALL), SMALL);
		DONE(a, SENT);
		READ(a, b, &region, 0, blank(SMALL), SMALL);
		DONE(a, SENT);
		UNTIL(fi_cntr_read(written) == 1 && fi_cntr_read(read) == 1);
	}
}

TEST(an_enabled_endpoint_takes_counters_for_its_transmits, PLAIN)
{
	PAIR(a, b);
	const struct region region = expose(b, SMALL);
	struct fid_cntr *writes = open_counter(a, FI_WAIT_NONE);

	for (int bound = 0; bound < 2; bound++) {
		if (bound)
			OK(fi_ep_bind(a->ep, &writes->fid, FI_WRITE));
		WRITE(a, b, &region, 0, blank(SMALL), SMALL);
		DONE(a, SENT);
	}
	assert_int_equal(fi_cntr_read(writes), 1);
}
