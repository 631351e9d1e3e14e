/* The choice of a port, and addressing from it, on the software ConnectX. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "link/verbs/memlock.h"
#include "tests/verbs/connectx.h"
#include "tests/verbs/rig.h"

#define LINK_LOCAL "fe80::1/v1,fe80::1"

static struct ol_hca_port_report chosen;
static unsigned findings;
static struct ol_reason reason;

static void note(void *context, const struct ol_hca_port_report *finding)
{
	findings++;
	if (finding->chosen)
		chosen = *finding;
	else
		assert_true(*finding->reason.text);
}

static int survey(void)
{
	const struct ol_settings settings = rig_settings();

	findings = 0;
	chosen = (struct ol_hca_port_report){0};
	return ol_device_survey(&settings, note, NULL, &reason);
}

static void assert_refused(int code, const char *words)
{
	assert_int_equal(survey(), -code);
	if (!strstr(reason.text, words))
		fail_msg("\"%s\" lacks \"%s\"", reason.text, words);
}

static void assert_opens(const char *device)
{
	struct rig *rig = rig_open();

	assert_string_equal(rig->device->port.device, device);
	rig_close(rig);
}

static void each_fault_has_its_remedy(void **state)
{
	connectx("set mlx5_0 pkeys=0");
	assert_refused(FI_ENETDOWN, "in no partition");
	setenv("FI_ONLOAD_PKEY", "0x8005", 1);
	assert_refused(FI_EINVAL, "not in partition 0x8005");
	connectx("set mlx5_0 state=%d", IBV_PORT_INIT);
	assert_refused(FI_ENETDOWN, "subnet manager");
	connectx("set mlx5_0 down");
	assert_refused(FI_ENETDOWN, "mlx5_0 port 1 is down");
	connectx("set mlx5_0 max_srq=0");
	setenv("FI_ONLOAD_LINKS", "rc", 1);
	assert_refused(FI_EOPNOTSUPP, "shared receive queues");
	connectx("set mlx5_0 denied");
	assert_refused(FI_EACCES, "/dev/infiniband");
	connectx("clear");
	connectx("add mlx5_0 iwarp");
	assert_refused(FI_EOPNOTSUPP, "neither InfiniBand nor RoCE");
	setenv("FI_ONLOAD_DEVICE", "mlx5_9", 1);
	assert_refused(FI_EINVAL, "mlx5_9");
}

static void a_low_memlock_limit_is_named(void **state)
{
	struct rlimit saved;

	getrlimit(RLIMIT_MEMLOCK, &saved);
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 * OL_KIB, saved.rlim_max});
	const bool exempt = ol_memlock_limit() == SIZE_MAX;
	const int error = survey();
	setrlimit(RLIMIT_MEMLOCK, &saved);
	if (exempt)
		skip();
	assert_int_equal(error, -FI_ENOMEM);
	assert_non_null(strstr(reason.text, "64 KiB, and an endpoint needs 1536 KiB"));
}

static void roce_takes_the_routable_gid(void **state)
{
	connectx("clear");
	connectx("add mlx5_2 roce gids=" LINK_LOCAL);
	assert_refused(FI_EADDRNOTAVAIL, "an IP address");
	connectx("set mlx5_2 gids=" LINK_LOCAL ",::ffff:192.0.2.7/v1");
	assert_int_equal(survey(), 0);
	assert_int_equal(chosen.gid_index, 2);
	connectx("set mlx5_2 gids=" LINK_LOCAL ",::ffff:192.0.2.7/v1,2001:db8::7,::ffff:192.0.2.7");
	assert_int_equal(survey(), 0);
	assert_int_equal(chosen.gid_index, 4);
	assert_string_equal(chosen.kind, "RoCE v2");
	assert_int_equal(findings, 5);

	setenv("FI_ONLOAD_DEVICE", "mlx5_2:1:1", 1);
	assert_int_equal(survey(), 0);
	assert_int_equal(chosen.gid_index, 1);
	setenv("FI_ONLOAD_DEVICE", "mlx5_2:1:6", 1);
	assert_refused(FI_EINVAL, "GID");
	setenv("FI_ONLOAD_DEVICE", "mlx5_2:2", 1);
	assert_refused(FI_EINVAL, "port");
}

/* The NUMA node of a CPU that this thread then stays on. */
static unsigned stay_on_node(void)
{
	cpu_set_t here;
	unsigned node;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	assert_int_equal(sched_setaffinity(0, sizeof(here), &here), 0);
	getcpu(NULL, &node);
	return node;
}

static void speed_counts_before_nearness(void **state)
{
	const unsigned node = stay_on_node();

	connectx("clear");
	connectx("add mlx5_0 roce speed=1 numa=%u", node);
	connectx("add mlx5_1 roce speed=128 numa=%u", node + 1);
	assert_opens("mlx5_1");
	connectx("add mlx5_2 speed=1 numa=%u", node);
	assert_opens("mlx5_1");
	connectx("set mlx5_2 speed=64 numa=%u", node + 1);
	assert_opens("mlx5_2");
	connectx("add mlx5_3 numa=%u", node);
	assert_opens("mlx5_3");
	connectx("set mlx5_2 down");
	connectx("set mlx5_3 down");
	assert_opens("mlx5_1");
	setenv("FI_ONLOAD_DEVICE", "mlx5_2", 1);
	assert_refused(FI_ENETDOWN, "mlx5_2");
}

static void a_management_bridge_is_passed_over(void **state)
{
	connectx("set mlx5_0 management");
	connectx("add mlx5_1 roce");
	assert_opens("mlx5_1");
}

static void ranks_spread_over_equal_ports_of_one_network(void **state)
{
	connectx("add mlx5_10 fabric=1");
	connectx("add mlx5_2");
	assert_opens("mlx5_0");
	setenv("MPI_LOCALRANKID", "4", 1);
	assert_opens("mlx5_2");
	setenv("MPI_LOCALRANKID", "5", 1);
	assert_opens("mlx5_0");
}

static void a_nearer_port_on_another_network_is_not_taken(void **state)
{
	const unsigned node = stay_on_node();

	connectx("set mlx5_0 numa=%u", node + 1);
	connectx("add mlx5_1 fabric=1 numa=%u", node);
	assert_opens("mlx5_0");
}

static void an_excluded_device_is_not_opened(void **state)
{
	connectx("add mlx5_1");
	setenv("FI_ONLOAD_DEVICE", "mlx5_1", 1);
	assert_opens("mlx5_1");
	assert_int_equal(counted("opens"), 0);
}

/* Passes a CM message and frames between two devices. Returns mlx5_0's queue pair's attributes. */
static struct ibv_qp_attr talk(void)
{
	struct ibv_qp_attr attributes;
	struct end ends[2];

	setenv("FI_ONLOAD_DEVICE", "mlx5_0", 1);
	struct rig *a = rig_open();
	setenv("FI_ONLOAD_DEVICE", "mlx5_1", 1);
	struct rig *b = rig_open();

	assert_int_equal(a->ud->ops->send_cm_msg(a->ud, &b->host.name, "hello", 5, NULL), 0);
	await(b->cm_msg_count);
	ends_connect(&ends[0], a->rc, &ends[1], b->rc);
	end_send(&ends[0], OL_BUFFER_SIZE, 0);
	end_send(&ends[1], OL_BUFFER_SIZE, 0);
	await(ends[0].received && ends[1].received);
	ibv_query_qp(end_sq(&ends[0])->qp, &attributes, IBV_QP_AV | IBV_QP_PKEY_INDEX,
		     &(struct ibv_qp_init_attr){0});
	end_close(&ends[0]);
	end_close(&ends[1]);
	rig_close(a);
	rig_close(b);
	return attributes;
}

static void infiniband_goes_by_lid_and_partition(void **state)
{
	connectx("set mlx5_0 pkeys=0xffff,0x0005,0x8005 max_reads=4");
	connectx("add mlx5_1 lid=42 mtu=2048 pkeys=0x0005");
	setenv("FI_ONLOAD_PKEY", "0x5", 1);
	setenv("FI_ONLOAD_SL", "3", 1);
	setenv("FI_ONLOAD_PEER_TIMEOUT", "5", 1);
	const struct ibv_qp_attr qp = talk();

	assert_int_equal(qp.pkey_index, 2);
	assert_int_equal(qp.path_mtu, IBV_MTU_2048);
	assert_int_equal(qp.max_rd_atomic, 4);
	assert_int_equal(qp.timeout, 16);
	assert_int_equal(qp.ah_attr.dlid, 42);
	assert_int_equal(qp.ah_attr.sl, 3);
	assert_int_equal(counted("last_sl"), 3);
	assert_false(qp.ah_attr.is_global);
}

static void the_first_partition_with_full_membership_is_the_default(void **state)
{
	connectx("set mlx5_0 pkeys=0x7fff,0x8003");
	connectx("add mlx5_1 pkeys=0x7fff,0x8003");
	assert_int_equal(talk().pkey_index, 1);
}

static void a_virtual_function_at_either_end_gets_a_global_header(void **state)
{
	connectx("add mlx5_1 grh");
	assert_true(talk().ah_attr.is_global);
}

static void assert_traffic_class(unsigned expected)
{
	const struct ibv_ah_attr path = talk().ah_attr;

	assert_true(path.is_global && path.grh.hop_limit > 1);
	assert_int_equal(path.grh.sgid_index, 3);
	assert_int_equal(path.grh.traffic_class, expected);
	assert_int_equal(counted("last_tclass"), expected);
}

static void add_roce_pair(void)
{
	connectx("clear");
	connectx("add mlx5_0 roce mtu=1024");
	connectx("add mlx5_1 roce mtu=1024");
}

static void roce_takes_the_lossless_traffic_class(void **state)
{
	add_roce_pair();
	assert_traffic_class(106);
	connectx("set mlx5_0 tclass=162");
	assert_traffic_class(162);
	setenv("FI_ONLOAD_TCLASS", "0", 1);
	assert_traffic_class(0);
}

static void a_late_neighbour_is_asked_again(void **state)
{
	struct end ends[2];

	add_roce_pair();
	struct rig *rig = rig_open();
	connectx("set mlx5_0 arp_timeouts=1");
	assert_int_equal(rig->ud->ops->send_cm_msg(rig->ud, &rig->host.name, "hello", 5, NULL), 0);
	await(rig->cm_msg_count);
	connectx("set mlx5_0 arp_timeouts=1");
	ends_connect(&ends[0], rig->rc, &ends[1], rig->rc);
	assert_int_equal(counted("arp_timeouts"), 0);
	end_close(&ends[0]);
	end_close(&ends[1]);
	rig_close(rig);
}

static void a_link_that_fails_two_peers_of_a_port_is_not_tried_for_the_third(void **state)
{
	struct rig *rig = rig_open();
	struct ol_name peer = rig->host.name;

	peer.lid = 99;
	for (peer.qpn = 2; peer.qpn < 4; peer.qpn++) {
		assert_true(rig->rc->ops->reaches(rig->rc, &peer));
		rig->rc->ops->unreachable(rig->rc, &peer);
	}
	assert_false(rig->rc->ops->reaches(rig->rc, &peer));
	assert_true(rig->ud->ops->reaches(rig->ud, &peer));
	assert_true(rig->rc->ops->reaches(rig->rc, &rig->host.name));
	rig_close(rig);
}

static void unreachable_names_and_bad_parameters_are_refused(void **state)
{
	struct rig *rig = rig_open();
	struct ol_name names[7];
	struct end end;

	for (size_t i = 0; i < ol_count_of(names); i++)
		names[i] = rig->host.name;
	names[0].flags = 0;
	names[1].flags |= OL_NAME_ETHERNET;
	names[2].lid = 0;
	names[3].lid = 0xc001;
	names[4].mtu = 15;
	names[5].qpn = 1;
	names[6].gid[7] = 1;
	for (size_t i = 0; i < ol_count_of(names); i++) {
		assert_false(rig->rc->ops->reaches(rig->rc, &names[i]));
		assert_int_equal(rig->ud->ops->send_cm_msg(rig->ud, &names[i], "", 1, NULL),
				 -FI_EHOSTUNREACH);
	}
	end_create(&end, rig->rc, &rig->host.name);
	assert_int_equal(rig->rc->ops->join(end.channel, &(struct ol_conn_param){.token = 1}, NULL),
			 -FI_EINVAL);
	end_close(&end);
	rig_close(rig);
}

static void address_handles_are_shared_and_bounded(void **state)
{
	connectx("clear");
	connectx("add mlx5_0 roce max_ah=16");
	struct rig *rig = rig_open();
	struct ol_name peer = rig->host.name;

	for (unsigned i = 0; i < 80; i++) {
		if (i % 2 == 0)
			connectx("add far/mlx5_%u roce gids=::ffff:192.0.2.%u", i, 1 + i);
		memcpy(peer.gid + 12, (uint8_t[]){192, 0, 2, (uint8_t)(1 + i / 2 * 2)}, 4);
		peer.qpn = 2 + i;
		assert_int_equal(rig->ud->ops->send_cm_msg(rig->ud, &peer, "hello", 5, NULL), 0);
		await(!rig->iface->ud.pending_count);
		assert_in_range(counted("handles"), 1, 15);
		rig_turn(OL_NEVER);
		if (i == 5)
			assert_int_equal(counted("handles"), 3);
	}
	rig_close(rig);
	assert_int_equal(counted("handles"), 0);
}

static void old_mlx5_drivers_bind_no_windows(void **state)
{
	struct ibv_device_attr device = {.max_mw = 1,
					 .device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B};

	assert_true(ol_mw_is_offered(&device, 0));
	device.vendor_id = 0x02c9;
	assert_true(ol_mw_is_offered(&device, ol_verbs_release_of("/a.9/libibverbs.so.1.14.41.0")));
	assert_false(
		ol_mw_is_offered(&device, ol_verbs_release_of("/lib/libibverbs.so.1.14.39.0")));
	assert_false(ol_mw_is_offered(&device, ol_verbs_release_of("/lib/libibverbs.so.1")));
	assert_in_range(ol_verbs_release(), 20, 999);
}

#define TEST(name) cmocka_unit_test_setup(name, connectx_reset)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_fault_has_its_remedy),
		TEST(a_low_memlock_limit_is_named),
		TEST(roce_takes_the_routable_gid),
		TEST(speed_counts_before_nearness),
		TEST(a_management_bridge_is_passed_over),
		TEST(ranks_spread_over_equal_ports_of_one_network),
		TEST(a_nearer_port_on_another_network_is_not_taken),
		TEST(an_excluded_device_is_not_opened),
		TEST(infiniband_goes_by_lid_and_partition),
		TEST(the_first_partition_with_full_membership_is_the_default),
		TEST(a_virtual_function_at_either_end_gets_a_global_header),
		TEST(roce_takes_the_lossless_traffic_class),
		TEST(a_late_neighbour_is_asked_again),
		TEST(a_link_that_fails_two_peers_of_a_port_is_not_tried_for_the_third),
		TEST(unreachable_names_and_bad_parameters_are_refused),
		TEST(address_handles_are_shared_and_bounded),
		TEST(old_mlx5_drivers_bind_no_windows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
