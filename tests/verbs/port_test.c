/* The choice of a port, and addressing from it, against mocked attributes. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "link/verbs/memlock.h"
#include "link/verbs/mw.h"
#include "tests/verbs/adapter.h"
#include "tests/verbs/rig.h"

static struct ol_hca_port_report chosen;
static unsigned findings;
static struct ol_reason reason;

static int reset(void **state)
{
	static const char *const settings[] = {"DEVICE", "SL", "PKEY", "TCLASS", "PEER_TIMEOUT"};
	char name[32];

	for (size_t i = 0; i < ol_count_of(settings); i++) {
		snprintf(name, sizeof(name), "FI_ONLOAD_%s", settings[i]);
		unsetenv(name);
	}
	mock_reset();
	return 0;
}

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

static struct mock_device *add_roce(const char *name)
{
	struct mock_device *device = mock_add_device(name, IBV_LINK_LAYER_ETHERNET);

	mock_add_gid(device, "fe80::1", IBV_GID_TYPE_ROCE_V1);
	mock_add_gid(device, "fe80::1", IBV_GID_TYPE_ROCE_V2);
	return device;
}

static void each_fault_has_its_remedy(void **state)
{
	struct mock_device *device = &mock.devices[0];

	setenv("FI_ONLOAD_PKEY", "0x8005", 1);
	assert_refused(FI_EINVAL, "not in partition 0x8005");
	device->port.state = IBV_PORT_INIT;
	assert_refused(FI_ENETDOWN, "subnet manager");
	device->port.state = IBV_PORT_DOWN;
	assert_refused(FI_ENETDOWN, "mlx5_0 port 1 is down");
	device->limits.max_srq = 0;
	assert_refused(FI_EOPNOTSUPP, "shared receive queues");
	device->open_error = EACCES;
	assert_refused(FI_EACCES, "/dev/infiniband");
	device->device.transport_type = IBV_TRANSPORT_IWARP;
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
	mock.device_count = 0;
	struct mock_device *device = add_roce("mlx5_2");

	assert_refused(FI_EADDRNOTAVAIL, "an IP address");
	mock_add_gid(device, "::ffff:192.0.2.7", IBV_GID_TYPE_ROCE_V1);
	assert_int_equal(survey(), 0);
	assert_int_equal(chosen.gid_index, 2);
	mock_add_gid(device, "2001:db8::7", IBV_GID_TYPE_ROCE_V2);
	mock_add_gid(device, "::ffff:192.0.2.7", IBV_GID_TYPE_ROCE_V2);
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

static void the_best_active_port_wins(void **state)
{
	struct mock_device *roce = add_roce("mlx5_1");
	struct mock_device *faster = mock_add_device("mlx5_2", IBV_LINK_LAYER_INFINIBAND);
	char folder[] = "sysfs-XXXXXX";
	char path[64];
	unsigned node;

	mock_add_gid(roce, "::ffff:192.0.2.7", IBV_GID_TYPE_ROCE_V2);
	roce->port.active_speed = 128;
	faster->port.active_speed = 64;
	assert_int_equal(survey(), 0);
	assert_string_equal(chosen.device, "mlx5_2");

	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	assert_int_equal(sched_setaffinity(0, sizeof(here), &here), 0);
	getcpu(NULL, &node);
	assert_non_null(mkdtemp(folder));
	snprintf(mock.devices[0].device.ibdev_path, IBV_SYSFS_PATH_MAX, "%s", folder);
	snprintf(path, sizeof(path), "%s/device", folder);
	mkdir(path, 0700);
	snprintf(path, sizeof(path), "%s/device/numa_node", folder);
	FILE *file = fopen(path, "w");
	fprintf(file, "%u\n", node);
	fclose(file);
	assert_int_equal(survey(), 0);
	for (char *slash = path; slash; slash = strrchr(path, '/')) {
		if (slash != path)
			*slash = 0;
		remove(path);
	}
	assert_string_equal(chosen.device, "mlx5_0");

	mock.devices[0].port.state = faster->port.state = IBV_PORT_DOWN;
	assert_int_equal(survey(), 0);
	assert_string_equal(chosen.device, "mlx5_1");
	setenv("FI_ONLOAD_DEVICE", "mlx5_2", 1);
	assert_refused(FI_ENETDOWN, "mlx5_2");
}

/* Joins a pair to a peer like the rig itself, but for its LID and MTU. */
static struct ibv_qp_attr connect_to(struct rig *rig, uint16_t lid, enum ibv_mtu mtu)
{
	struct ol_name peer = rig->host.name;
	struct end end;

	peer.lid = lid;
	peer.mtu = (uint8_t)mtu;
	peer.gid[15] = 99;
	assert_int_equal(rig->ud->ops->send_cm_msg(rig->ud, &peer, "hello", 5, NULL), 0);
	await(mock.requests);
	end_create(&end, rig->rc, &peer);
	end_start(&end, &end.param);
	const struct ibv_qp_attr attributes = mock.pairs->attributes;
	end_close(&end);
	return attributes;
}

static void infiniband_goes_by_lid_and_partition(void **state)
{
	memcpy(mock.devices[0].pkeys, (uint16_t[]){0xffff, 0x0005, 0x8005, 0}, 8);
	mock.devices[0].limits.max_qp_init_rd_atom = 4;
	setenv("FI_ONLOAD_PKEY", "0x5", 1);
	setenv("FI_ONLOAD_SL", "3", 1);
	setenv("FI_ONLOAD_PEER_TIMEOUT", "5", 1);
	struct rig *rig = rig_open();
	const struct ibv_qp_attr qp = connect_to(rig, 42, IBV_MTU_2048);

	assert_int_equal(rig->host.name.lid, 7);
	assert_false(rig->host.name.flags & OL_NAME_ETHERNET);
	assert_int_equal(mock.pairs->attributes.pkey_index, 2);
	assert_int_equal(qp.pkey_index, 2);
	assert_int_equal(qp.path_mtu, IBV_MTU_2048);
	assert_int_equal(qp.max_rd_atomic, 4);
	assert_int_equal(qp.timeout, 16);
	for (int i = 0; i < 2; i++) {
		const struct ibv_ah_attr *path = i ? &mock.path : &qp.ah_attr;

		assert_int_equal(path->dlid, 42);
		assert_int_equal(path->sl, 3);
		assert_int_equal(path->port_num, 1);
		assert_false(path->is_global);
	}
	rig_close(rig);
}

static void virtual_functions_add_a_global_header(void **state)
{
	mock.devices[0].port.flags = IBV_QPF_GRH_REQUIRED;
	struct rig *rig = rig_open();
	const struct ibv_ah_attr path = connect_to(rig, 42, IBV_MTU_4096).ah_attr;

	assert_true(path.is_global);
	assert_int_equal(path.dlid, 42);
	assert_int_equal(path.grh.dgid.raw[15], 99);
	rig_close(rig);
}

static void roce_goes_by_gid_and_traffic_class(void **state)
{
	mock.device_count = 0;
	mock_add_gid(add_roce("mlx5_0"), "::ffff:192.0.2.7", IBV_GID_TYPE_ROCE_V2);
	setenv("FI_ONLOAD_TCLASS", "106", 1);
	struct rig *rig = rig_open();
	const struct ibv_ah_attr path = connect_to(rig, 0, IBV_MTU_1024).ah_attr;

	assert_true(path.is_global && path.grh.hop_limit > 1);
	assert_int_equal(path.grh.sgid_index, 2);
	assert_int_equal(path.grh.traffic_class, 106);
	assert_int_equal(mock.path.grh.traffic_class, 106);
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
	names[4].mtu = 200;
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

/* The mock has 64, and fails the test if more are made. */
static void address_handles_are_shared_and_bounded(void **state)
{
	struct rig *rig = rig_open();
	struct ol_name peer = rig->host.name;

	for (unsigned i = 0; i < 400; i++) {
		peer.lid = (uint16_t)(1 + i / 2);
		peer.qpn = 2 + i;
		assert_int_equal(rig->ud->ops->send_cm_msg(rig->ud, &peer, "hello", 5, NULL), 0);
		await(!rig->iface->ud.pending_count);
		if (i == 9)
			assert_int_equal(mock.handles, 5);
	}
	rig_close(rig);
	assert_int_equal(mock.handles, 0);
}

static void old_mlx5_drivers_bind_no_windows(void **state)
{
	struct ibv_device_attr device = {.max_mw = 1,
					 .device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B};

	assert_true(ol_mw_is_supported(&device, 0));
	device.vendor_id = 0x02c9;
	assert_true(
		ol_mw_is_supported(&device, ol_verbs_release_of("/a.9/libibverbs.so.1.14.41.0")));
	assert_false(
		ol_mw_is_supported(&device, ol_verbs_release_of("/lib/libibverbs.so.1.14.39.0")));
	assert_false(ol_mw_is_supported(&device, ol_verbs_release_of("/lib/libibverbs.so.1")));
	assert_in_range(ol_verbs_release(), 20, 999);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(each_fault_has_its_remedy, reset),
		cmocka_unit_test_setup(a_low_memlock_limit_is_named, reset),
		cmocka_unit_test_setup(roce_takes_the_routable_gid, reset),
		cmocka_unit_test_setup(the_best_active_port_wins, reset),
		cmocka_unit_test_setup(infiniband_goes_by_lid_and_partition, reset),
		cmocka_unit_test_setup(virtual_functions_add_a_global_header, reset),
		cmocka_unit_test_setup(roce_goes_by_gid_and_traffic_class, reset),
		cmocka_unit_test_setup(unreachable_names_and_bad_parameters_are_refused, reset),
		cmocka_unit_test_setup(address_handles_are_shared_and_bounded, reset),
		cmocka_unit_test(old_mlx5_drivers_bind_no_windows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
