/* Examines every device, port and GID, and picks the best that the settings allow. */
#include "link/verbs/hca_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/verbs/memlock.h"
#include "link/verbs/verbs.h"

#define PKEY_FULL_MEMBER 0x8000
#define LID_MULTICAST 0xc000
#define HOP_LIMIT 64

struct candidate {
	struct ol_hca_port_report report;
	struct ol_hca_port port;
	struct ibv_device *device;
	bool excluded; /* by FI_ONLOAD_DEVICE */
	uint64_t merit;
};

struct survey {
	const struct ol_settings *settings;
	struct ibv_device **devices;
	struct candidate *candidates;
	size_t count;
	bool out_of_memory;
	int numa_node; /* the caller's */
};

/* An open device under examination. */
struct adapter {
	struct ibv_context *context;
	struct ibv_gid_entry *gids;
	ssize_t gid_count;
};

static void record(struct survey *survey, struct candidate candidate)
{
	const struct ol_settings *settings = survey->settings;
	struct ol_hca_port_report *report = &candidate.report;
	struct candidate *all = realloc(survey->candidates, (survey->count + 1) * sizeof(*all));

	if (!all) {
		survey->out_of_memory = true;
		return;
	}
	candidate.excluded = (*settings->device && strcmp(settings->device, report->device) != 0) ||
			     (settings->device_port != OL_UNSET && report->port &&
			      settings->device_port != report->port) ||
			     (settings->gid_index != OL_UNSET && report->gid_index >= 0 &&
			      settings->gid_index != report->gid_index);
	survey->candidates = all;
	all[survey->count++] = candidate;
}

static bool is_ipv4(const uint8_t gid[16])
{
	static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};

	return !memcmp(gid, mapped, sizeof(mapped));
}

static bool is_link_local(const uint8_t gid[16])
{
	return is_ipv4(gid) ? gid[12] == 169 && gid[13] == 254
			    : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

static void examine_gid(struct survey *survey, struct candidate candidate,
			const struct ibv_gid_entry *entry)
{
	struct ol_hca_port_report *report = &candidate.report;
	const bool routed = entry->gid_type == IBV_GID_TYPE_ROCE_V2;

	report->gid_index = (int)entry->gid_index;
	inet_ntop(AF_INET6, entry->gid.raw, report->gid, sizeof(report->gid));
	candidate.port.gid = entry->gid;
	candidate.port.gid_index = (uint8_t)entry->gid_index;
	if (candidate.port.ethernet) {
		report->kind = routed ? "RoCE v2" : "RoCE v1";
		candidate.merit += 2 * routed + is_ipv4(entry->gid.raw);
		if (is_link_local(entry->gid.raw) && survey->settings->gid_index == OL_UNSET)
			report->error = ol_explain(
				&report->reason, FI_EADDRNOTAVAIL,
				"GID %d of %s port %d is link-local; give its interface an IP "
				"address, or set FI_ONLOAD_DEVICE=%s:%d:%d",
				report->gid_index, report->device, report->port, report->device,
				report->port, report->gid_index);
	}
	record(survey, candidate);
}

/* A full member can talk to limited ones too, so it wins if the table has both. */
static int find_pkey(struct ibv_context *context, uint8_t port, unsigned table_length, int wanted)
{
	int limited = -1;

	for (int index = 0; index < (int)table_length; index++) {
		__be16 key;

		if (ibv_query_pkey(context, port, index, &key))
			break;
		if (ntohs(key) == (wanted | PKEY_FULL_MEMBER))
			return index;
		if (ntohs(key) == (wanted & ~PKEY_FULL_MEMBER) && limited < 0)
			limited = index;
	}
	return limited;
}

static int check_port(const struct ol_settings *settings, struct ibv_context *context,
		      const struct ibv_port_attr *attributes, struct candidate *candidate)
{
	struct ol_reason *reason = &candidate->report.reason;
	struct ol_hca_port *port = &candidate->port;

	if (attributes->state == IBV_PORT_INIT || attributes->state == IBV_PORT_ARMED ||
	    (attributes->state == IBV_PORT_ACTIVE && !port->ethernet && !port->lid))
		return ol_explain(reason, FI_ENETDOWN,
				  "%s port %d has a link but is not configured; start a subnet "
				  "manager such as opensm",
				  port->device, port->number);
	if (attributes->state != IBV_PORT_ACTIVE)
		return ol_explain(reason, FI_ENETDOWN, "%s port %d is down; check its cable%s",
				  port->device, port->number,
				  port->ethernet ? " and bring its interface up" : "");
	if (port->mtu < IBV_MTU_512)
		return ol_explain(reason, FI_EMSGSIZE,
				  "%s port %d has an MTU below 512 bytes; raise it", port->device,
				  port->number);
	if (settings->pkey == OL_UNSET)
		return 0;
	const int index =
		find_pkey(context, port->number, attributes->pkey_tbl_len, settings->pkey);
	if (index < 0)
		return ol_explain(reason, FI_EINVAL,
				  "%s port %d is not in partition 0x%04x; correct FI_ONLOAD_PKEY, "
				  "or have the subnet manager add the port",
				  port->device, port->number, settings->pkey);
	port->pkey_index = (uint16_t)index;
	return 0;
}

/* Grows with the port's rate. Width and speed are each one bit of a mask. */
static unsigned rate_of(const struct ibv_port_attr *attributes)
{
	static const uint8_t channels[] = {1, 4, 8, 12, 2};
	static const uint8_t gigabits[] = {2, 4, 8, 10, 14, 25, 50, 100};
	const unsigned width = (unsigned)__builtin_ffs(attributes->active_width) - 1;
	const unsigned speed = (unsigned)__builtin_ffs(attributes->active_speed) - 1;

	return width < sizeof(channels) && speed < sizeof(gigabits)
		       ? channels[width] * gigabits[speed]
		       : 0;
}

static void examine_port(struct survey *survey, const struct adapter *adapter,
			 struct candidate candidate, uint8_t number)
{
	struct ol_hca_port_report *report = &candidate.report;
	struct ol_hca_port *port = &candidate.port;
	struct ibv_port_attr attributes;
	const int error = ibv_query_port(adapter->context, number, &attributes);

	report->port = port->number = number;
	if (error) {
		report->error =
			error == ENOMEM
				? ol_explain_verbs(&report->reason, error, "query an RDMA port")
				: ol_explain(&report->reason, FI_EIO,
					     "cannot query %s port %d: %s; see the kernel's log",
					     port->device, number, strerror(error));
		record(survey, candidate);
		return;
	}
	port->ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
	port->global = port->ethernet || (attributes.flags & IBV_QPF_GRH_REQUIRED);
	port->message_max = attributes.max_msg_sz;
	port->mtu = attributes.active_mtu;
	report->lid = port->lid = port->ethernet ? 0 : attributes.lid;
	report->mtu = ol_mtu_bytes(port->mtu);
	report->kind = port->ethernet ? "" : "InfiniBand";
	report->error = check_port(survey->settings, adapter->context, &attributes, &candidate);
	/* The link layer comes first, so that all the ranks of a job land on one network. */
	candidate.merit = (uint64_t)!port->ethernet << 33 |
			  (uint64_t)(report->numa_node == survey->numa_node) << 32 |
			  rate_of(&attributes) << 2;

	const size_t before = survey->count;
	for (ssize_t i = 0; i < adapter->gid_count && !report->error; i++)
		if (adapter->gids[i].port_num == number && adapter->gids[i].gid_index <= UINT8_MAX)
			examine_gid(survey, candidate, &adapter->gids[i]);
	if (survey->count > before)
		return;
	if (!report->error)
		report->error = ol_explain(&report->reason, FI_EADDRNOTAVAIL,
					   "%s port %d has no GID; give its interface an IP "
					   "address in this network namespace",
					   port->device, number);
	record(survey, candidate);
}

static int read_adapter(struct adapter *adapter, struct ibv_device_attr *limits)
{
	const int error = ibv_query_device(adapter->context, limits);
	size_t capacity = 1;

	if (error)
		return error;
	for (unsigned number = 1; number <= limits->phys_port_cnt; number++) {
		struct ibv_port_attr attributes;

		if (!ibv_query_port(adapter->context, (uint8_t)number, &attributes))
			capacity += (size_t)attributes.gid_tbl_len;
	}
	adapter->gids = calloc(capacity, sizeof(*adapter->gids));
	if (!adapter->gids)
		return ENOMEM;
	adapter->gid_count = ibv_query_gid_table(adapter->context, adapter->gids, capacity, 0);
	return adapter->gid_count < 0 ? (int)-adapter->gid_count : 0;
}

/* When descriptors have run out, libibverbs reports a missing file or lists no device. */
static bool descriptors_ran_out(void)
{
	const int spare = eventfd(0, EFD_CLOEXEC);

	if (spare >= 0)
		close(spare);
	return spare < 0 && errno == EMFILE;
}

static int explain_open(struct ol_reason *reason, struct ibv_device *device, int error)
{
	if (descriptors_ran_out())
		error = EMFILE;
	if (error == EMFILE || error == ENOMEM)
		return ol_explain_verbs(reason, error, "open an RDMA device");
	return ol_explain(
		reason, FI_EACCES,
		"cannot open %s: %s; let this user read and write /dev/infiniband/uverbs*",
		device->name, strerror(error));
}

static int check_device(struct ibv_device *device, struct adapter *adapter,
			struct ibv_device_attr *limits, struct ol_reason *reason)
{
	if (device->transport_type != IBV_TRANSPORT_IB)
		return ol_explain(reason, FI_EOPNOTSUPP,
				  "%s is neither InfiniBand nor RoCE; use the udp link",
				  device->name);
	adapter->context = ibv_open_device(device);
	if (!adapter->context)
		return explain_open(reason, device, errno);
	const int error = read_adapter(adapter, limits);
	if (error == EMFILE || error == ENOMEM)
		return ol_explain_verbs(reason, error, "query an RDMA device");
	if (error)
		return ol_explain(reason, FI_EIO, "cannot query %s: %s; see the kernel's log",
				  device->name, strerror(error));
	if (!limits->max_srq)
		return ol_explain(reason, FI_EOPNOTSUPP,
				  "%s has no shared receive queues; use the udp link",
				  device->name);
	return ol_memlock_check(reason);
}

static int numa_node_of(const struct ibv_device *device)
{
	char path[IBV_SYSFS_PATH_MAX + 32];
	char text[16];

	snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
	FILE *file = fopen(path, "re");
	if (!file)
		return -1;
	const int node = fgets(text, sizeof(text), file) ? (int)strtol(text, NULL, 10) : -1;
	fclose(file);
	return node;
}

static void examine_device(struct survey *survey, struct ibv_device *device)
{
	const struct ol_settings *settings = survey->settings;
	struct candidate candidate = {
		.report = {.gid_index = -1, .kind = "", .numa_node = numa_node_of(device)},
		.device = device,
	};
	struct ibv_device_attr limits = {0};
	struct adapter adapter = {0};

	memcpy(candidate.port.device, device->name, sizeof(candidate.port.device));
	memcpy(candidate.report.device, device->name, sizeof(candidate.report.device));
	if (settings->service_level != OL_UNSET)
		candidate.port.service_level = (uint8_t)settings->service_level;
	if (settings->traffic_class != OL_UNSET)
		candidate.port.traffic_class = (uint8_t)settings->traffic_class;
	candidate.report.error = check_device(device, &adapter, &limits, &candidate.report.reason);
	if (candidate.report.error)
		record(survey, candidate);
	else
		for (unsigned number = 1; number <= limits.phys_port_cnt; number++)
			examine_port(survey, &adapter, candidate, (uint8_t)number);
	free(adapter.gids);
	if (adapter.context)
		ibv_close_device(adapter.context);
}

static int explain_absence(const struct survey *survey, struct ol_reason *reason)
{
	const struct ol_settings *settings = survey->settings;
	glob_t known;

	if (descriptors_ran_out())
		return ol_explain_system(reason, EMFILE, "list RDMA devices");
	if (*settings->device)
		return ol_explain(reason, FI_EINVAL,
				  "FI_ONLOAD_DEVICE names a %s that this host lacks (device %s); "
				  "onload-info lists those it has",
				  settings->gid_index != OL_UNSET     ? "device, port or GID"
				  : settings->device_port != OL_UNSET ? "device or port"
								      : "device",
				  settings->device);
	if (glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &known))
		return ol_explain(reason, FI_ENODEV, "this host has no RDMA device");
	ol_explain(reason, FI_EACCES,
		   "libibverbs does not see %s; install its driver (ibverbs-providers), load "
		   "ib_uverbs, and in a container pass /dev/infiniband in",
		   known.gl_pathv[0]);
	globfree(&known);
	return -FI_EACCES;
}

/* Any that works is better than any that does not. Of equals the first wins. */
static bool better(const struct candidate *one, const struct candidate *other)
{
	if (!one->report.error != !other->report.error)
		return !one->report.error;
	return one->merit > other->merit;
}

/* `*best` is the candidate chosen, or NULL on failure. End the survey in either case. */
static int conduct(struct survey *survey, struct candidate **best, struct ol_reason *reason)
{
	struct candidate *leader = NULL;
	unsigned node = 0;

	*best = NULL;
	syscall(SYS_getcpu, NULL, &node, NULL);
	survey->numa_node = (int)node;
	survey->devices = ibv_get_device_list(NULL);
	for (size_t i = 0; survey->devices && survey->devices[i]; i++)
		examine_device(survey, survey->devices[i]);
	if (survey->out_of_memory)
		return ol_explain_system(reason, ENOMEM, "list RDMA devices");
	for (size_t i = 0; i < survey->count; i++) {
		struct candidate *candidate = &survey->candidates[i];

		if (!candidate->excluded && (!leader || better(candidate, leader)))
			leader = candidate;
	}
	if (!leader)
		return explain_absence(survey, reason);
	if (leader->report.error)
		*reason = leader->report.reason;
	else
		*best = leader;
	return leader->report.error;
}

static void end(struct survey *survey)
{
	free(survey->candidates);
	if (survey->devices)
		ibv_free_device_list(survey->devices);
}

int ol_device_survey(const struct ol_settings *settings,
		     void (*report)(void *context, const struct ol_hca_port_report *finding),
		     void *context, struct ol_reason *reason)
{
	struct survey survey = {.settings = settings};
	struct candidate *best;
	const int error = conduct(&survey, &best, reason);

	for (size_t i = 0; report && i < survey.count; i++) {
		struct candidate *candidate = &survey.candidates[i];
		struct ol_hca_port_report *finding = &candidate->report;

		finding->chosen = candidate == best;
		if (!finding->chosen && !finding->error)
			ol_explain(&finding->reason, 0, "%s; FI_ONLOAD_DEVICE=%s:%d:%d selects it",
				   candidate->excluded ? "FI_ONLOAD_DEVICE names another"
						       : "another is preferred",
				   finding->device, finding->port, finding->gid_index);
		report(context, finding);
	}
	end(&survey);
	return error;
}

int ol_device_probe(const struct ol_settings *settings, struct ol_reason *reason)
{
	return ol_device_survey(settings, NULL, NULL, reason);
}

int ol_hca_port_open(const struct ol_settings *settings, struct ol_hca_port *port,
		     struct ibv_context **context, struct ol_reason *reason)
{
	struct survey survey = {.settings = settings};
	struct candidate *best;
	int error = conduct(&survey, &best, reason);

	if (best) {
		*port = best->port;
		*context = ibv_open_device(best->device);
		if (*context)
			ol_info("using %s port %d, GID %d (%s, %s), MTU %u", port->device,
				port->number, port->gid_index, best->report.gid, best->report.kind,
				best->report.mtu);
		else
			error = explain_open(reason, best->device, errno);
	}
	end(&survey);
	return error;
}

bool ol_hca_port_reaches(const struct ol_hca_port *port, const struct ol_name *peer)
{
	if (!(peer->flags & OL_NAME_VERBS) || !(peer->flags & OL_NAME_ETHERNET) == port->ethernet ||
	    peer->mtu < IBV_MTU_512 || peer->mtu > IBV_MTU_4096 || !ol_qpn_valid(peer->qpn))
		return false;
	if (port->ethernet)
		return is_ipv4(peer->gid) == is_ipv4(port->gid.raw);
	/* Another subnet would need a router's LID, which only a path query gives. */
	return peer->lid && peer->lid < LID_MULTICAST &&
	       !memcmp(peer->gid, port->gid.raw, sizeof(port->gid.global.subnet_prefix));
}

struct ibv_ah_attr ol_hca_port_path(const struct ol_hca_port *port, const struct ol_name *peer)
{
	struct ibv_ah_attr path = {
		.dlid = port->ethernet ? 0 : peer->lid,
		.sl = port->service_level,
		.is_global = port->global,
		.port_num = port->number,
	};

	if (port->global) {
		memcpy(path.grh.dgid.raw, peer->gid, sizeof(path.grh.dgid.raw));
		path.grh.sgid_index = port->gid_index;
		path.grh.hop_limit = HOP_LIMIT;
		path.grh.traffic_class = port->traffic_class;
	}
	return path;
}
