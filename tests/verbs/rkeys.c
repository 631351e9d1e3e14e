/* RDMA to regions whose keys do not carry the adapter's. This is a group of tests/api/api-test. */
#include "tests/api/support/support.h"
#include "tests/verbs/connectx.h"

#define ON_CONNECTX (RC_ONLY | ALONE | CONNECTX | CALLER)
/* What OpenSHMEM's default build asks for. */
#define SHMEM .caller_keys = true, .more_caps = FI_RMA_EVENT

static uint64_t by_rdma(const struct peer *peer)
{
	return traffic(peer->ep, FI_ONLOAD_LINK_RC).rdma_operations;
}

/* Reads the region until the adapter serves it. False if it does not within so many reads. */
static bool warm_up(struct peer *a, struct peer *b, const struct region *region, int reads)
{
	const uint64_t before = by_rdma(a);
	void *word = blank(8);

	while (reads-- && by_rdma(a) == before) {
		READ(a, b, region, 0, word, 8);
		DONE(a, SENT);
	}
	return by_rdma(a) > before;
}

#define WARM_UP(a, b, region) assert_true(HERE(warm_up(a, b, region, 200)))

static struct fid_cntr *count_writes(struct peer *peer, const struct region *region)
{
	struct fid_cntr *counter = open_counter(peer, FI_WAIT_NONE);

	OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	return counter;
}

static void assert_count(struct peer *a, struct peer *b, struct fid_cntr *counter, uint64_t count)
{
	ARRIVE(a, b);
	assert_int_equal(fi_cntr_read(counter), count);
}

/* The target has no engine and is not polled, so only its adapter can serve these. */
static void access_unattended(struct peer *a, struct peer *b)
{
	const struct region region = expose(b, LARGE + 1);
	struct fid_cntr *counter = count_writes(b, &region);
	void *into = blank(LARGE);

	WARM_UP(a, b, &region);
	b->away = true;
	FOR_EACH(size, path_sizes)
	{
		WRITE(a, b, &region, 1, patterned(*size, *size), *size);
		DONE(a, SENT);
		assert_pattern(region.data + 1, *size, *size);
		READ(a, b, &region, 1, into, *size);
		DONE(a, SENT);
		assert_pattern(into, *size, *size);
	}
	b->away = false;
	assert_count(a, b, counter, COUNT(path_sizes));
	release(b, &region.mr->fid);
}

TEST(a_counted_region_with_the_callers_key_needs_no_target, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);

	HERE(access_unattended(a, b));
}

TEST(nor_does_one_with_a_provider_key_on_an_adapter_that_cannot_page, ON_CONNECTX)
{
	connectx("set mlx5_0 odp_refused");
	PAIR(a, b, .more_caps = FI_RMA_EVENT, .mr_mode = MR_BASIC);

	HERE(access_unattended(a, b));
	connectx("set mlx5_0 odp_refused=0");
}

static void assert_served_by_cpu(void)
{
	PAIR(a, b, SHMEM);
	const struct region region = expose(b, SMALL);

	assert_false(warm_up(a, b, &region, 40));
}

TEST(without_working_on_demand_paging_the_cpu_serves_the_callers_keys, ON_CONNECTX)
{
	connectx("set mlx5_0 odp_refused");
	HERE(assert_served_by_cpu());
	connectx("set mlx5_0 odp_refused=0 odp_fails");
	HERE(assert_served_by_cpu());
	connectx("set mlx5_0 odp_fails=0");
	setenv("FI_ONLOAD_ODP", "no", 1);
	HERE(assert_served_by_cpu());
}

TEST(a_region_is_not_pinned_and_one_used_once_is_not_registered, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);
	const struct region often = expose(b, 4 * LARGE);

	ARRIVE(a, b);
	settle();
	const uint64_t locked = counted("locked"), registrations = counted("registrations");

	for (int i = 0; i < 20; i++) {
		const struct region once = expose(b, SMALL);

		assert_false(warm_up(a, b, &once, 2));
	}
	assert_int_equal(counted("registrations"), registrations);
	WARM_UP(a, b, &often);
	assert_true(counted("locked") < locked + LARGE);
}

TEST(an_endpoint_counts_writes_by_rdma_and_serves_the_reads_that_it_counts, ON_CONNECTX)
{
	struct peer *a = PEER(SHMEM), *b = PEER(SHMEM, .state = BOUND);
	struct fid_cntr *reads = count_events(b, FI_REMOTE_READ);
	struct fid_cntr *writes = count_events(b, FI_REMOTE_WRITE);

	OK(fi_enable(b->ep));
	introduce(a, b);
	const struct region region = expose(b, SMALL);

	assert_false(warm_up(a, b, &region, 40));
	WRITE(a, b, &region, 0, blank(SMALL), SMALL);
	DONE(a, SENT);
	assert_int_equal(by_rdma(a), 1);
	assert_count(a, b, writes, 1);
	assert_count(a, b, reads, 40);
}

TEST(a_wrong_access_fails_without_a_break, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);
	const struct region region = expose_memory(b, blank(SMALL), SMALL, FI_REMOTE_READ);

	WARM_UP(a, b, &region);
	const uint64_t before = by_rdma(a);

	READ(a, b, &region, 1, blank(SMALL), SMALL);
	FAILED(a, SENT, FI_EACCES);
	READ(a, b, &region, UINT64_MAX, blank(2), 2);
	FAILED(a, SENT, FI_EACCES);
	WRITE(a, b, &region, 0, patterned(SMALL, 1), SMALL);
	FAILED(a, SENT, FI_EACCES);
	assert_int_equal(by_rdma(a), before);
}

/* If the origin is told in time, it does not even try the old rkey. */
TEST(a_key_that_is_used_again_leads_to_its_new_region, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);

	for (int told = 0; told < 2; told++) {
		const uint64_t key = b->next_key;
		const struct region old = expose(b, SMALL);

		WARM_UP(a, b, &old);
		release(b, &old.mr->fid);
		b->next_key = key;
		const struct region new = expose(b, SMALL);
		struct fid_cntr *counter = count_writes(b, &new);
		const uint64_t before = by_rdma(a);

		assert_int_equal(new.key, old.key);
		if (told)
			ARRIVE(b, a);
		WRITE(a, b, &new, 0, patterned(SMALL, 1), SMALL);
		DONE(a, SENT);
		assert_int_equal(by_rdma(a) - before, !told);
		assert_pattern(new.data, SMALL, 1);
		assert_blank(old.data, SMALL);
		assert_count(a, b, counter, 1);
		release(b, &new.mr->fid);
	}
}

TEST(writes_are_counted_though_their_regions_have_closed_since, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);
	struct fid_cntr *counter = open_counter(b, FI_WAIT_NONE);
	struct peer *origins[] = {a, PEER(SHMEM)};
	struct region regions[12];

	introduce(origins[1], b);
	for (size_t i = 0; i < COUNT(regions); i++) {
		regions[i] = expose(b, SMALL);
		OK(fi_mr_bind(regions[i].mr, &counter->fid, FI_REMOTE_WRITE));
		WARM_UP(origins[i % 2], b, &regions[i]);
	}
	b->away = true;
	for (size_t i = 0; i < COUNT(regions); i++) {
		WRITE(origins[i % 2], b, &regions[i], 0, blank(SMALL), SMALL);
		DONE(origins[i % 2], SENT);
	}
	FOR_EACH(region, regions)
	release(b, &region->mr->fid);
	b->away = false;
	ARRIVE(origins[1], b);
	assert_count(a, b, counter, COUNT(regions));
}

TEST(a_counter_that_is_bound_late_misses_no_write, ON_CONNECTX)
{
	PAIR(a, b, .caller_keys = true);
	const struct region region = expose(b, SMALL);

	WARM_UP(a, b, &region);
	struct fid_cntr *counter = count_writes(b, &region);

	WRITE(a, b, &region, 0, blank(SMALL), SMALL);
	DONE(a, SENT);
	assert_count(a, b, counter, 1);
}

/* The origin makes no call after its last completion, as in a barrier by other means. */
TEST(a_target_that_is_behind_holds_writes_back_and_can_count_all_that_completed, ON_CONNECTX)
{
	PAIR(a, b, SHMEM);
	const struct region region = expose(b, SMALL);
	struct fid_cntr *counter = count_writes(b, &region);
	const fi_addr_t to = address_of(a, b);
	uint64_t posted = 0, completed = 0;
	struct completion completion;

	WARM_UP(a, b, &region);
	for (int refusals = 0; refusals < 100;) {
		const ssize_t result =
			fi_write(a->ep, &posted, 1, NULL, to, region.address, region.key, SENT);

		posted += !result;
		refusals += result == -FI_EAGAIN;
		assert_true(posted < 5000);
		/* This waits for the adapter. */
		counted("writes");
		while (read_completion(a->cq, &completion))
			completed++;
	}
	a->away = true;
	assert_true(completed > 0);
	UNTIL(fi_cntr_read(counter) >= completed);
	a->away = false;
	for (; completed < posted; completed++)
		DONE(a, SENT);
	assert_count(a, b, counter, posted);
}

TEST(a_scalable_endpoint_gives_no_rkeys, ON_CONNECTX)
{
	struct peer *a = PEER(SHMEM), *b = PEER(SHMEM, .state = NO_ENDPOINT);
	const struct region region = expose(b, SMALL);
	struct fid_ep *scalable, *receiver;

	OK(fi_scalable_ep(b->domain, b->info, &scalable, NULL));
	own(b, &scalable->fid);
	OK(fi_scalable_ep_bind(scalable, &b->av->fid, 0));
	OK(fi_rx_context(scalable, 0, NULL, &receiver, NULL));
	own(b, &receiver->fid);
	OK(fi_ep_bind(receiver, &b->cq->fid, FI_RECV));
	OK(fi_enable(receiver));
	OK(fi_enable(scalable));
	const fi_addr_t to = insert_endpoint(a->av, scalable);

	for (int i = 0; i < 40; i++) {
		POST(fi_read(a->ep, blank(8), 8, NULL, to, region.address, region.key, SENT));
		DONE(a, SENT);
	}
	assert_int_equal(by_rdma(a), 0);
}

/* Each write has a place of its own, and none may be counted before it is there. */
static void assert_counted_after_data(const struct region *region, struct fid_cntr *counter,
				      size_t size, uint64_t written)
{
	const uint64_t count = fi_cntr_read(counter);
	uint64_t arrived = 0;

	for (uint64_t i = 0; i < written; i++)
		arrived += region->data[(i + 1) * size - 1];
	assert_true(count <= arrived);
}

/* A loss in one direction breaks the connection before the writes arrive, or after. */
static void write_across_a_break(size_t size, uint64_t writes, const char *loss)
{
	connectx("clear");
	connectx("add mlx5_0");
	connectx("add mlx5_1");
	struct peer *a = PEER(SHMEM, .domain = "mlx5_0"), *b = PEER(SHMEM, .domain = "mlx5_1");

	introduce(a, b);
	const struct region region = expose(b, writes * size);
	struct fid_cntr *counter = count_writes(b, &region);
	void *ones = memset(blank(size), 1, size);

	WARM_UP(a, b, &region);
	connectx("set mlx5_0 %s=100", loss);
	for (uint64_t i = 0; i < writes; i++)
		WRITE(a, b, &region, i * size, ones, size);
	settle();
	connectx("set mlx5_0 down");
	settle();
	connectx("set mlx5_0 %s=0 up", loss);
	while (fi_cntr_read(counter) < writes) {
		assert_counted_after_data(&region, counter, size, writes);
		progress();
	}
	assert_counted_after_data(&region, counter, size, writes);
	for (uint64_t i = 0; i < writes; i++)
		DONE(a, SENT);
	assert_count(a, b, counter, writes);
	close_peer(a);
	close_peer(b);
}

TEST(a_write_is_counted_once_across_a_break, ON_CONNECTX)
{
	HERE(write_across_a_break(SMALL, 600, "loss_out"));
	HERE(write_across_a_break(SMALL, 600, "loss_in"));
	HERE(write_across_a_break(LARGE, 4, "loss_out"));
	HERE(write_across_a_break(LARGE, 4, "loss_in"));
	connectx_reset(NULL);
}
