/* The send side against a mock that fails the test when a queue or an inline limit is overrun. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/verbs/mock.h"
#include "tests/verbs/rig.h"

#define PEERS 600

static struct rig *rig;
static struct end ends[PEERS];
static struct mock_pair *pairs[PEERS];
static char memory[OL_BUFFER_SIZE];

static int reset(void **state)
{
	mock_reset();
	return 0;
}

static void connect_peers(size_t count)
{
	rig = rig_open();
	for (size_t i = 0; i < count; i++) {
		end_create(&ends[i], rig->rc, &rig->host.name);
		end_start(&ends[i], &ends[i].param);
		pairs[i] = mock.pairs;
	}
}

/* Whatever a test did, all room and all buffers come back. */
static int close_peers(void **state)
{
	const struct ol_verbs_tx *tx = &rig->iface->tx;

	for (size_t i = 0; i < PEERS; i++)
		end_close(&ends[i]);
	ol_sq_force_signal(&rig->iface->ud.sq);
	await(tx->cq_credits == 2 * tx->half_cq_credits && ol_list_empty(&rig->iface->rc.stopped));
	assert_int_equal(tx->buffer_count, tx->bufpool.count);
	assert_int_equal(tx->rdma_count, 0);
	rig_close(rig);
	assert_int_equal(mock.locked, 0);
	return 0;
}

static void start_write(struct transfer *transfer, unsigned flags)
{
	transfer_init(transfer, OL_RDMA_WRITE | flags, memory, NULL, 8, memory, 1);
	transfer_start(transfer, &ends[0]);
}

static void short_frames_share_completions_and_doorbells(void **state)
{
	connect_peers(1);
	/* Past the wrap of the serial numbers. */
	for (unsigned i = 0; i < 96000; i++)
		end_send(&ends[0], 8, 0);
	mock_execute();
	assert_int_equal(mock.requests, 96000);
	assert_int_equal(mock.completions, 96000 / OL_SIGNAL_EVERY);
	await(ends[0].channel->drained(ends[0].channel));

	mock.doorbells = 0;
	for (unsigned i = 0; i < 2 * OL_CHAIN_MAX + 1; i++)
		end_send(&ends[0], 8, OL_FRAME_MORE);
	assert_int_equal(mock.doorbells, 2);
	rig_turn(OL_NEVER);
	assert_int_equal(mock.doorbells, 3);
}

static void idle_peers_never_starve_a_busy_one(void **state)
{
	mock.lockable = OL_MIB;
	connect_peers(PEERS);
	for (size_t i = 1; i < PEERS; i++)
		for (unsigned frame = 0; frame < OL_SIGNAL_EVERY - 1; frame++)
			end_send(&ends[i], frame ? 8 : 4096, 0);
	for (unsigned frame = 0; frame < 1000; frame++)
		end_send(&ends[0], frame % 2 ? 8 : 4096, 0);
	/*
	 * The sweep takes back enough for sends to go unsignalled again. It may have run while the
	 * peers were still filling up, and then later ones rightly keep up to half the room.
	 */
	await((end_try_send(&ends[0], 8, 0), rig->iface->tx.cq_credits > OL_CQ_CREDITS / 2));
}

static void stalled_peers_stall_no_other(void **state)
{
	mock.lockable = OL_MIB;
	connect_peers(41);
	for (size_t i = 1; i <= 40; i++) {
		pairs[i]->stalled = true;
		while (end_try_send(&ends[i], i <= 2 ? 4096 : 8, 0))
			;
		/* As on a slow machine, the sweep comes in between. */
		ol_timers_run(&rig->progress.timers, ol_now() + 100 * OL_MS);
		for (unsigned turn = 0; turn < 300; turn++)
			rig_turn(OL_NEVER);
		if (i == 2 || i == 30)
			for (unsigned frame = 0; frame < 1000; frame++)
				end_send(&ends[0], frame % 2 ? 8 : 4096, 0);
	}
	assert_false(ends[1].channel->drained(ends[1].channel));
}

static void flushing_every_queue_overruns_nothing(void **state)
{
	mock.limits.max_cqe = 512;
	mock.limits.max_qp_wr = 40;
	mock.limits.max_srq_wr = 100;
	connect_peers(100);
	for (size_t i = 0; i < 100; i++) {
		pairs[i]->stalled = true;
		while (end_try_send(&ends[i], 8, 0))
			;
		ends[i].link->ops->alive(ends[i].channel);
	}
	for (size_t i = 0; i < 100; i++)
		pairs[i]->fails_with = IBV_WC_RETRY_EXC_ERR;
	await(ends[0].failures);
	assert_int_equal(ends[0].failures, 1);
	assert_int_equal(ends[0].error, FI_ETIMEDOUT);
	assert_non_null(strstr(ends[0].cause, "retry"));
}

static void any_inline_limit_is_respected(void **state)
{
	struct transfer transfer;

	mock.inline_max = (uint32_t)(uintptr_t)*state;
	connect_peers(1);
	for (size_t length = 4; length < 300; length++) {
		end_send(&ends[0], length, length % 3 ? OL_FRAME_MORE : 0);
		transfer_init(&transfer, OL_RDMA_WRITE, memory, NULL, length, memory, 1);
		transfer_start(&transfer, &ends[0]);
		await(transfer.completions);
	}
	assert_true(pairs[0]->cap.max_inline_data + 32 > mock.inline_max);
}

static void visible_writes_share_a_flush(void **state)
{
	struct transfer writes[20];

	connect_peers(1);
	pairs[0]->stalled = true;
	start_write(&writes[0], OL_RDMA_VISIBLE);
	assert_int_equal(mock.doorbells, 1);
	assert_int_equal(pairs[0]->requests[1].opcode, IBV_WR_RDMA_READ);
	for (size_t i = 1; i < ol_count_of(writes); i++)
		start_write(&writes[i], OL_RDMA_VISIBLE);
	/* A completion that is not a read's proves nothing. */
	ol_sq_force_signal(pairs[0]->pair.qp_context);
	pairs[0]->stalled = false;
	rig_turn(OL_NEVER);
	assert_int_equal(writes[0].completions, 1);
	assert_int_equal(writes[1].completions, 0);
	await(writes[19].completions);
	assert_int_equal(mock.requests, 20 + 2 + 1);
}

static void each_copy_ends_once_when_one_is_denied(void **state)
{
	struct transfer writes[6];

	connect_peers(1);
	pairs[0]->stalled = true;
	for (size_t i = 0; i < ol_count_of(writes); i++)
		start_write(&writes[i], i < 5 ? OL_RDMA_MORE : 0);
	pairs[0]->executed = 2;
	pairs[0]->fails_with = IBV_WC_REM_ACCESS_ERR;
	await(ends[0].failures);
	for (size_t i = 0; i < ol_count_of(writes); i++) {
		assert_int_equal(writes[i].completions, 1);
		assert_int_equal(writes[i].error, i < 2 ? 0 : i == 2 ? FI_EACCES : FI_ECONNRESET);
	}
	assert_false(end_try_send(&ends[0], 8, 0));
	assert_int_equal(ends[0].failures, 1);
}

static void a_stopped_channel_makes_no_call(void **state)
{
	struct transfer write;

	connect_peers(1);
	pairs[0]->stalled = true;
	start_write(&write, OL_RDMA_MORE);
	end_close(&ends[0]);
	await(ol_list_empty(&rig->iface->rc.stopped));
	assert_int_equal(write.completions + ends[0].failures, 0);
}

static void a_refused_post_fails_from_a_later_pass(void **state)
{
	struct transfer write;

	connect_peers(1);
	mock.post_error = EIO;
	start_write(&write, 0);
	assert_int_equal(ends[0].failures, 0);
	mock.post_error = 0;
	await(ends[0].failures);
	/* The queue pair still runs, so the buffer stays in use until it is destroyed. */
	assert_int_equal(write.completions, 0);
}

static void an_awaited_send_arms_for_every_completion(void **state)
{
	connect_peers(1);
	struct ol_poller *poller = &rig->iface->poller;

	end_send(&ends[0], 8, 0);
	poller->arm(poller, OL_ARM_URGENT);
	assert_true(mock.solicited_only);
	assert_false(ends[0].channel->drained(ends[0].channel));
	poller->arm(poller, OL_ARM_URGENT);
	assert_false(mock.solicited_only);
}

static void a_probe_leaves_a_channel_drained(void **state)
{
	connect_peers(1);
	pairs[0]->stalled = true;
	assert_true(rig->rc->ops->alive(ends[0].channel));
	assert_int_equal(mock.requests, 1);
	assert_true(ends[0].channel->drained(ends[0].channel));
	end_send(&ends[0], 8, 0);
	assert_false(ends[0].channel->drained(ends[0].channel));
}

static void ud_is_reset_after_an_error(void **state)
{
	connect_peers(0);
	struct mock_pair *qp = mock.pairs;

	end_create(&ends[0], rig->ud, &rig->host.name);
	end_start(&ends[0], &ends[0].param);
	qp->fails_with = IBV_WC_LOC_QP_OP_ERR;
	for (unsigned frame = 0; frame < 1000; frame++)
		end_send(&ends[0], 1024, 0);
	assert_int_equal(qp->fails_with, IBV_WC_SUCCESS);
	assert_int_equal(ends[0].failures, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, close_peers)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(short_frames_share_completions_and_doorbells),
		TEST(idle_peers_never_starve_a_busy_one),
		TEST(stalled_peers_stall_no_other),
		TEST(flushing_every_queue_overruns_nothing),
		{"a device with no inline data", any_inline_limit_is_respected, reset, close_peers,
		 (void *)0},
		{"a device with little inline data", any_inline_limit_is_respected, reset,
		 close_peers, (void *)96},
		TEST(visible_writes_share_a_flush),
		TEST(each_copy_ends_once_when_one_is_denied),
		TEST(a_stopped_channel_makes_no_call),
		TEST(a_refused_post_fails_from_a_later_pass),
		TEST(an_awaited_send_arms_for_every_completion),
		TEST(a_probe_leaves_a_channel_drained),
		TEST(ud_is_reset_after_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
