/* The verbs links on adapters that lack a feature, lie about one, or fail. */
#include <stdlib.h>
#include <string.h>

#include "link/verbs/memlock.h"
#include "tests/verbs/connectx.h"
#include "tests/verbs/rig.h"

static struct rig *rig;
static struct end near;
static struct end far;

static void open_pair(void)
{
	rig = rig_open();
	struct ol_link *link = rig->rc ? rig->rc : rig->ud;

	ends_connect(&near, link, &far, link);
}

static void close_pair(void)
{
	end_close(&near);
	end_close(&far);
	rig_close(rig);
	assert_int_equal(counted("locked"), 0);
}

static void pass_frames(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		end_send(&near, 4 + i % 100, 0);
		await(near.sent - far.received < 8);
	}
	await(far.received == near.sent);
}

static void assert_features(const char *profile, bool direct, enum ol_window_support windows)
{
	connectx("clear");
	connectx("add mlx5_0 %s", profile);
	open_pair();
	assert_int_equal(rig->device->mlx5 != NULL, direct);
	assert_int_equal(rig->device->windows, windows);
	/* The profile that spoils short messages spoils the driver's too. */
	if (!counted("scatter_fails"))
		pass_frames(200);
	close_pair();
}

static void each_feature_is_used_only_if_its_self_test_passes(void **state)
{
	assert_features("", true, OL_WINDOWS_REMOTE);
	assert_features("roce", true, OL_WINDOWS_REMOTE);
	assert_features("send_inv_fails", true, OL_WINDOWS_LOCAL);
	assert_features("bind_fails", true, OL_WINDOWS_NONE);
	assert_features("max_mw=0", true, OL_WINDOWS_NONE);
	assert_features("scatter_fails", false, OL_WINDOWS_REMOTE);
	/* Broadcom's adapters offer windows that their driver cannot make. */
	assert_features("vendor=0x14e4 mw_refused", false, OL_WINDOWS_NONE);
	setenv("FI_ONLOAD_DIRECT", "no", 1);
	assert_features("", false, OL_WINDOWS_REMOTE);
}

static void an_adapter_with_no_shared_receive_queue_has_ud(void **state)
{
	connectx("set mlx5_0 max_srq=0");
	open_pair();
	assert_null(rig->rc);
	pass_frames(3000);
	/* A reset takes the posted receives away. */
	ol_sq_break(&rig->iface->ud.sq, FI_EIO, "the test broke it");
	await(!rig->iface->ud.sq.broken);
	pass_frames(3000);
	close_pair();
}

static void ud_is_reset_on_the_direct_path(void **state)
{
	rig = rig_open();
	ends_connect(&near, rig->ud, &far, rig->ud);
	pass_frames(50);
	ol_sq_break(&rig->iface->ud.sq, FI_EIO, "the test broke it");
	await(!rig->iface->ud.sq.broken);
	pass_frames(500);
	close_pair();
}

static void the_first_peer_brings_receives_for_a_burst(void **state)
{
	open_pair();
	await(rig->iface->srq.bufpool.count >= 512 || rig->iface->srq.bufpool.retry_at);
	assert_true(rig->iface->srq.bufpool.count >= (ol_memlock_limit() == SIZE_MAX ? 512 : 128));
	for (unsigned i = 0; i < 96; i++)
		assert_true(end_try_send(&near, 8, 0));
	assert_int_equal(counted("rnr"), 0);
	close_pair();
}

static size_t budget(void)
{
	rig = rig_open();
	const size_t pairs = rig->iface->rc.qp_max;

	rig_close(rig);
	return pairs;
}

static void a_hosts_ranks_share_its_queue_pairs(void **state)
{
	assert_int_equal(budget(), ol_min(1024, ol_memlock_limit() / (128 * OL_KIB)));
	setenv("MPI_LOCALNRANKS", "512", 1);
	assert_int_equal(budget(), 32);
	connectx("set mlx5_0 max_qp=20480");
	assert_int_equal(budget(), 20);
	setenv("FI_ONLOAD_QUEUE_PAIRS", "300", 1);
	assert_int_equal(budget(), 300);
}

static void on_both_paths(void (*test)(void))
{
	for (int direct = 0; direct < 2; direct++) {
		connectx_reset(NULL);
		setenv("FI_ONLOAD_DIRECT", direct ? "yes" : "no", 1);
		open_pair();
		test();
		close_pair();
	}
}

static void check_pinned(void)
{
	assert_int_equal(counted("queue_pair_bytes"), 32 * OL_KIB);
}

static void a_queue_pair_pins_32_kib(void **state)
{
	on_both_paths(check_pinned);
}

static void check_late_flush(void)
{
	const struct ol_srq *srq = &rig->iface->srq;

	await(srq->bufpool.count >= 512 || srq->bufpool.retry_at);
	connectx("set mlx5_0 flush_ms=5");
	/* Each of these would cost a receive, of which there are fewer. */
	for (unsigned i = 0; i <= srq->bufpool.count / 2; i++) {
		end_close_in_work_item(&near);
		end_close_in_work_item(&far);
		ends_connect(&near, rig->rc, &far, rig->rc);
	}
	pass_frames(100);
}

static void a_slow_flush_loses_no_receive(void **state)
{
	on_both_paths(check_late_flush);
}

static void assert_failed_for_good(void)
{
	await(near.failures && far.failures);
	assert_non_null(strstr(near.cause, "mlx5_0 failed"));
	assert_false(rig->rc->ops->reaches(rig->rc, &rig->host.name));
	assert_false(rig->ud->ops->reaches(rig->ud, &rig->host.name));
}

static void check_fatal(void)
{
	connectx("set mlx5_0 fatal");
	end_send(&near, 8, 0);
	assert_failed_for_good();
}

static void a_fatal_event_fails_every_channel(void **state)
{
	on_both_paths(check_fatal);
}

static void check_removal(void)
{
	connectx("remove mlx5_0");
	assert_failed_for_good();
	connectx("add mlx5_0");
}

static void a_removed_device_fails_every_channel(void **state)
{
	on_both_paths(check_removal);
}

static void check_port_down(void)
{
	connectx("set mlx5_0 down");
	end_send(&near, 8, 0);
	await(counted("dropped"));
	connectx("set mlx5_0 up");
	await(far.received);
	assert_int_equal(near.failures, 0);
}

static void a_short_outage_loses_nothing(void **state)
{
	on_both_paths(check_port_down);
}

static void only_transfer_buffers_have_relaxed_ordering(void **state)
{
	static char memory[OL_KIB];

	for (unsigned relaxed = 0; relaxed < 2; relaxed++) {
		setenv("FI_ONLOAD_RELAXED_ORDERING", relaxed ? "yes" : "no", 1);
		rig = rig_open();
		const uint64_t before = counted("relaxed");
		struct ol_reg *region =
			ol_device_expose(rig->device, memory, sizeof(memory), OL_REG_REMOTE_WRITE);

		assert_int_equal(counted("relaxed"), before);
		rig->rc->rdma->drop_reg(rig->rc,
					rig->rc->rdma->make_reg(rig->rc, memory, sizeof(memory),
								OL_REG_LOCAL_WRITE));
		assert_int_equal(counted("relaxed"), before + relaxed);
		ol_device_withdraw(rig->device, region);
		rig_close(rig);
	}
}

#define TEST(name) cmocka_unit_test_setup(name, connectx_reset)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_feature_is_used_only_if_its_self_test_passes),
		TEST(an_adapter_with_no_shared_receive_queue_has_ud),
		TEST(ud_is_reset_on_the_direct_path),
		TEST(the_first_peer_brings_receives_for_a_burst),
		TEST(a_hosts_ranks_share_its_queue_pairs),
		TEST(a_queue_pair_pins_32_kib),
		TEST(a_slow_flush_loses_no_receive),
		TEST(a_fatal_event_fails_every_channel),
		TEST(a_removed_device_fails_every_channel),
		TEST(a_short_outage_loses_nothing),
		TEST(only_transfer_buffers_have_relaxed_ordering),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
