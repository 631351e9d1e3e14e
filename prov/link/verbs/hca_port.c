/* Examines every device, port and GID, and picks the best that the settings allow. */
#include "link/verbs/hca_port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.h"
#include "link/verbs/memlock.h"
#include "link/verbs/sysfs.h"
#include "link/verbs/verbs.h"

#define PKEY_FULL_MEMBER 0x8000
#define LOSSLESS_TRAFFIC_CLASS 106 /* DSCP 26 with ECN, which sites usually make lossless */

/* The parts of a candidate's merit, least first. Only MERIT_NEAR differs between a host's ranks. */
enum {
	MERIT_NEAR = 1 << 0,
	MERIT_IPV4 = 1 << 1,
	MERIT_ROCE_V2 = 1 << 2,
	MERIT_INFINIBAND = 1 << 3,
	MERIT_GIGABIT = 1 << 4,
};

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
	bool whole;    /* devices that the settings exclude are examined too */
	int numa_node; /* the caller's */
	struct candidate *rails[OL_RAILS_MAX];
	unsigned rail_count;
};

/* An open device under examination. */
struct adapter {
	struct ibv_context *context;
	struct ibv_gid_entry *gids;
	ssize_t gid_count;
};

static bool is_chosen_by(const struct ol_device_choice *choice,
			 const struct ol_hca_port_report *report)
{
	return !strcmp(choice->name, report->device) &&
	       (choice->port == OL_UNSET || !report->port || choice->port == report->port) &&
	       (choice->gid_index == OL_UNSET || report->gid_index < 0 ||
		choice->gid_index == report->gid_index);
}

/* The item of FI_ONLOAD_DEVICE that names this device, port or GID, or NULL. */
static const struct ol_device_choice *choice_of(const struct ol_settings *settings,
						const struct ol_hca_port_report *report)
{
	for (unsigned i = 0; i < settings->device_count; i++)
		if (is_chosen_by(&settings->devices[i], report))
			return &settings->devices[i];
	return NULL;
}

static bool is_excluded(const struct ol_settings *settings, const struct ol_hca_port_report *report)
{
	return settings->device_count && !choice_of(settings, report);
}

static void record(struct survey *survey, struct candidate candidate)
{
	struct candidate *all = realloc(survey->candidates, (survey->count + 1) * sizeof(*all));

	if (!all) {
		survey->out_of_memory = true;
		return;
	}
	candidate.excluded = is_excluded(survey->settings, &candidate.report);
	survey->candidates = all;
	all[survey->count++] = candidate;
}

static bool is_link_local(const uint8_t gid[16])
{
	return ol_gid_is_ipv4(gid) ? gid[12] == 169 && gid[13] == 254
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
	candidate.port.gid_type = (uint8_t)entry->gid_type;
	if (candidate.port.ethernet) {
		report->kind = routed ? "RoCE v2" : "RoCE v1";
		candidate.merit +=
			MERIT_ROCE_V2 * routed + MERIT_IPV4 * ol_gid_is_ipv4(entry->gid.raw);
		if (routed && survey->settings->traffic_class == OL_UNSET) {
			const int set =
				ol_sysfs_traffic_class(candidate.device, candidate.port.number);

			candidate.port.traffic_class =
				set < 0 ? LOSSLESS_TRAFFIC_CLASS : (uint8_t)set;
		}
		const struct ol_device_choice *choice = choice_of(survey->settings, report);

		if (is_link_local(entry->gid.raw) && (!choice || choice->gid_index == OL_UNSET))
			report->error = ol_explain(
				&report->reason, FI_EADDRNOTAVAIL,
				"GID %d of %s port %d is link-local; give its interface an IP "
				"address, or set FI_ONLOAD_DEVICE=%s:%d:%d",
				report->gid_index, report->device, report->port, report->device,
				report->port, report->gid_index);
	}
	record(survey, candidate);
}

/*
 * A full member can talk to limited ones too, so it wins if the table has both. With `wanted`
 * unset, any partition will do.
 */
static int find_pkey(struct ibv_context *context, uint8_t port, unsigned table_length, int wanted)
{
	int limited = -1;

	for (int index = 0; index < (int)table_length; index++) {
		__be16 key;

		if (ibv_query_pkey(context, port, index, &key))
			break;
		const int partition = ntohs(key) & ~PKEY_FULL_MEMBER;

		if (!partition || (wanted != OL_UNSET && partition != (wanted & ~PKEY_FULL_MEMBER)))
			continue;
		if (ntohs(key) & PKEY_FULL_MEMBER)
			return index;
		if (limited < 0)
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
	const int index =
		find_pkey(context, port->number, attributes->pkey_tbl_len, settings->pkey);
	if (index < 0 && settings->pkey == OL_UNSET)
		return ol_explain(reason, FI_ENETDOWN,
				  "%s port %d is in no partition; have the subnet manager add it",
				  port->device, port->number);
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
	report->gigabits = rate_of(&attributes);
	report->kind = port->ethernet ? "" : "InfiniBand";
	report->error = check_port(survey->settings, adapter->context, &attributes, &candidate);
	/*
	 * The fastest network is the one for jobs. InfiniBand counts double, because a site that
	 * has both uses its Ethernet for other things.
	 */
	candidate.merit = report->gigabits * MERIT_GIGABIT * (port->ethernet ? 1 : 2) +
			  MERIT_INFINIBAND * !port->ethernet +
			  MERIT_NEAR * (report->numa_node == survey->numa_node);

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

static int explain_open(struct ol_reason *reason, const char *device, int error)
{
	if (descriptors_ran_out())
		error = EMFILE;
	if (error == EMFILE || error == ENOMEM)
		return ol_explain_verbs(reason, error, "open an RDMA device");
	return ol_explain(
		reason, FI_EACCES,
		"cannot open %s: %s; let this user read and write /dev/infiniband/uverbs*", device,
		strerror(error));
}

static int check_device(const struct ol_settings *settings, struct ibv_device *device,
			struct adapter *adapter, struct ibv_device_attr *limits,
			struct ol_reason *reason)
{
	if (device->transport_type != IBV_TRANSPORT_IB)
		return ol_explain(reason, FI_EOPNOTSUPP,
				  "%s is neither InfiniBand nor RoCE; use the udp link",
				  device->name);
	if (!settings->device_count && ol_sysfs_is_management_bridge(device))
		return ol_explain(reason, FI_EOPNOTSUPP,
				  "%s only manages an NVSwitch; connect another adapter",
				  device->name);
	adapter->context = ibv_open_device(device);
	if (!adapter->context)
		return explain_open(reason, device->name, errno);
	const int error = read_adapter(adapter, limits);
	if (error == EMFILE || error == ENOMEM)
		return ol_explain_verbs(reason, error, "query an RDMA device");
	if (error)
		return ol_explain(reason, FI_EIO, "cannot query %s: %s; see the kernel's log",
				  device->name, strerror(error));
	if (!limits->max_srq && !ol_settings_allow(settings, OL_LINK_UD))
		return ol_explain(reason, FI_EOPNOTSUPP,
				  "%s has no shared receive queues, which rc needs; add ud to "
				  "FI_ONLOAD_LINKS",
				  device->name);
	return ol_memlock_check(reason);
}

static void examine_device(struct survey *survey, struct ibv_device *device)
{
	const struct ol_settings *settings = survey->settings;
	struct candidate candidate = {
		.report = {.gid_index = -1, .kind = "", .numa_node = ol_sysfs_numa_node(device)},
		.device = device,
	};
	struct ibv_device_attr limits = {0};
	struct adapter adapter = {0};

	memcpy(candidate.port.device, device->name, sizeof(candidate.port.device));
	memcpy(candidate.report.device, device->name, sizeof(candidate.report.device));
	memcpy(candidate.report.folder, device->ibdev_path, sizeof(candidate.report.folder));
	if (!survey->whole && is_excluded(settings, &candidate.report))
		return;
	if (settings->service_level != OL_UNSET)
		candidate.port.service_level = (uint8_t)settings->service_level;
	if (settings->traffic_class != OL_UNSET)
		candidate.port.traffic_class = (uint8_t)settings->traffic_class;
	candidate.report.error =
		check_device(settings, device, &adapter, &limits, &candidate.report.reason);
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
	const struct ol_device_choice *choice = survey->settings->devices;
	glob_t known;

	if (descriptors_ran_out())
		return ol_explain_system(reason, EMFILE, "list RDMA devices");
	if (survey->settings->device_count)
		return ol_explain(reason, FI_EINVAL,
				  "FI_ONLOAD_DEVICE names a %s that this host lacks (device %s); "
				  "onload-info lists those it has",
				  choice->gid_index != OL_UNSET ? "device, port or GID"
				  : choice->port != OL_UNSET	? "device or port"
								: "device",
				  choice->name);
	if (glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &known))
		return ol_explain(reason, FI_ENODEV, "this host has no RDMA device");
	ol_explain(reason, FI_EACCES,
		   "libibverbs does not see %s; install its driver (ibverbs-providers), load "
		   "ib_uverbs, and in a container pass /dev/infiniband in",
		   known.gl_pathv[0]);
	globfree(&known);
	return -FI_EACCES;
}

/* Hosts list their devices in different orders, so equals are taken by name. */
static int by_name(const void *first, const void *second)
{
	const struct ol_hca_port_report *one = &((const struct candidate *)first)->report;
	const struct ol_hca_port_report *other = &((const struct candidate *)second)->report;
	const int order = strverscmp(one->device, other->device);

	if (order)
		return order;
	return one->port != other->port ? one->port - other->port
					: one->gid_index - other->gid_index;
}

/* The first of the best, without the `ignored` merit. Any that works beats any that does not. */
static struct candidate *find_leader(const struct survey *survey, uint64_t ignored)
{
	struct candidate *leader = NULL;

	for (size_t i = 0; i < survey->count; i++) {
		struct candidate *one = &survey->candidates[i];

		if (!one->excluded &&
		    (!leader || (!one->report.error != !leader->report.error
					 ? !one->report.error
					 : (one->merit & ~ignored) > (leader->merit & ~ignored))))
			leader = one;
	}
	return leader;
}

/* The next port after `one` that is as good, or NULL. */
static struct candidate *next_equal(const struct survey *survey, struct candidate *one)
{
	for (struct candidate *other = one + 1; other < survey->candidates + survey->count; other++)
		if (!other->excluded && !other->report.error && other->merit == one->merit &&
		    (other->device != one->device || other->port.number != one->port.number))
			return other;
	return NULL;
}

/* A host's ranks take equal ports in turn. */
static struct candidate *spread(const struct survey *survey, struct candidate *leader)
{
	unsigned equals = 1;

	for (struct candidate *one = leader; (one = next_equal(survey, one));)
		equals++;
	for (unsigned turn = ol_local_rank() % equals; turn; turn--)
		leader = next_equal(survey, leader);
	return leader;
}

/* The best port of one adapter, or NULL if it has none that may be used. */
static struct candidate *best_of(const struct survey *survey, const char *device)
{
	struct candidate *best = NULL;

	for (size_t i = 0; i < survey->count; i++) {
		struct candidate *one = &survey->candidates[i];

		if (!one->excluded && !one->report.error && !strcmp(one->report.device, device) &&
		    (!best || one->merit > best->merit))
			best = one;
	}
	return best;
}

/* Of the GIDs of one port, a rail has the best. */
static void add_rail(struct survey *survey, struct candidate *one, unsigned most)
{
	for (unsigned i = 0; i < survey->rail_count; i++) {
		if (!ol_hca_port_same(&survey->rails[i]->port, &one->port))
			continue;
		if (one->merit > survey->rails[i]->merit ||
		    (one->merit == survey->rails[i]->merit && one < survey->rails[i]))
			survey->rails[i] = one;
		return;
	}
	if (survey->rail_count < most)
		survey->rails[survey->rail_count++] = one;
}

/*
 * The rails are `own` and the ports after it that are listed, or else as good. Each locks memory,
 * of which half is left for transfers.
 */
static void choose_rails(struct survey *survey, struct candidate *own)
{
	const unsigned most = (unsigned)ol_min(
		ol_max(ol_memlock_limit() / 2 / OL_MEMLOCK_ENDPOINT, 1), OL_RAILS_MAX);

	for (size_t i = 0; i < survey->count; i++) {
		struct candidate *one =
			&survey->candidates[((size_t)(own - survey->candidates) + i) %
					    survey->count];

		if (!one->excluded && !one->report.error &&
		    (survey->settings->device_count || one->merit == own->merit))
			add_rail(survey, one, most);
	}
}

/* Without this variable, libibverbs never frees the queues of a device that has been removed. */
static void allow_destroying_after_removal(void)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

static struct ibv_device **list_devices(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, allow_destroying_after_removal);
	return ibv_get_device_list(NULL);
}

/* End the survey whether or not it succeeds. */
static int conduct(struct survey *survey, struct ol_reason *reason)
{
	unsigned node = 0;

	syscall(SYS_getcpu, NULL, &node, NULL);
	survey->numa_node = (int)node;
	survey->devices = list_devices();
	for (size_t i = 0; survey->devices && survey->devices[i]; i++)
		examine_device(survey, survey->devices[i]);
	if (survey->out_of_memory)
		return ol_explain_system(reason, ENOMEM, "list RDMA devices");
	if (survey->count)
		qsort(survey->candidates, survey->count, sizeof(*survey->candidates), by_name);
	struct candidate *leader = find_leader(survey, 0);
	if (!leader)
		return explain_absence(survey, reason);
	struct candidate *preferred = best_of(survey, survey->settings->preferred_device);

	if (leader->report.error)
		*reason = leader->report.reason;
	else
		choose_rails(survey, preferred ? preferred : spread(survey, leader));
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
	struct survey survey = {.settings = settings, .whole = true};
	const int error = conduct(&survey, reason);

	for (size_t i = 0; i < survey.count; i++) {
		struct candidate *candidate = &survey.candidates[i];
		struct ol_hca_port_report *finding = &candidate->report;

		for (unsigned rail = 0; rail < survey.rail_count; rail++) {
			if (survey.rails[rail] == candidate) {
				finding->chosen = true;
				finding->rail = rail;
			}
		}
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

static void list_adapters(const struct survey *survey, struct ol_adapters *adapters)
{
	const struct candidate *own = survey->rails[0];

	adapters->ports[adapters->count++] = own->report;
	adapters->ports->chosen = true;
	for (size_t i = 0; i < survey->count && adapters->count < ol_count_of(adapters->ports);
	     i++) {
		const struct candidate *one = &survey->candidates[i];

		if (one->device == own->device || one != best_of(survey, one->report.device))
			continue;
		adapters->ports[adapters->count] = one->report;
		adapters->ports[adapters->count++].chosen =
			survey->settings->device_count ||
			(one->merit | MERIT_NEAR) == (own->merit | MERIT_NEAR);
	}
}

int ol_device_probe(const struct ol_settings *settings, struct ol_adapters *adapters,
		    struct ol_reason *reason)
{
	struct survey survey = {.settings = settings};
	const int error = conduct(&survey, reason);

	adapters->count = 0;
	if (survey.rail_count)
		list_adapters(&survey, adapters);
	end(&survey);
	return error;
}

/* A listed port that cannot be used is no error while another can. */
static void name_missing_choices(const struct survey *survey)
{
	const struct ol_settings *settings = survey->settings;

	for (const struct ol_device_choice *choice = settings->devices;
	     choice < settings->devices + settings->device_count; choice++) {
		const char *cause = "this host lacks it; onload-info lists those it has";

		for (size_t i = 0; cause && i < survey->count; i++) {
			const struct ol_hca_port_report *report = &survey->candidates[i].report;

			if (is_chosen_by(choice, report))
				cause = report->error ? report->reason.text : NULL;
		}
		if (cause)
			ol_alert("going on without %s of FI_ONLOAD_DEVICE: %s", choice->name,
				 cause);
	}
}

int ol_hca_ports_choose(const struct ol_settings *settings, struct ol_hca_ports *ports,
			struct ol_reason *reason)
{
	struct survey survey = {.settings = settings};
	const int error = conduct(&survey, reason);

	if (!error) {
		name_missing_choices(&survey);
		ports->common = find_leader(&survey, MERIT_NEAR)->port;
		for (ports->count = 0; ports->count < survey.rail_count; ports->count++)
			ports->rails[ports->count] = survey.rails[ports->count]->port;
	}
	end(&survey);
	return error;
}

int ol_hca_port_open(const struct ol_hca_port *port, struct ol_hca_opened *opened,
		     struct ol_reason *reason)
{
	struct ibv_device **devices = list_devices();
	struct ibv_context *context = NULL;
	int error = devices ? ENODEV : errno;

	for (size_t i = 0; devices && devices[i] && !context; i++) {
		if (!strcmp(devices[i]->name, port->device)) {
			context = ibv_open_device(devices[i]);
			error = errno;
		}
	}
	if (devices)
		ibv_free_device_list(devices);
	*opened = (struct ol_hca_opened){*port, context};
	return context ? 0 : explain_open(reason, port->device, error);
}

static bool is_gid_of(const struct ol_hca_port *port, struct ibv_context *context, unsigned index)
{
	struct ibv_gid_entry entry;

	return !ibv_query_gid_ex(context, port->number, index, &entry, 0) &&
	       entry.gid_type == port->gid_type &&
	       !memcmp(&entry.gid, &port->gid, sizeof(entry.gid));
}

bool ol_hca_port_refresh(struct ibv_context *context, struct ol_hca_port *port)
{
	struct ibv_port_attr attributes;

	if (ibv_query_port(context, port->number, &attributes) ||
	    attributes.state != IBV_PORT_ACTIVE)
		return false;
	if (!port->ethernet) {
		port->lid = attributes.lid;
		return !ibv_query_gid(context, port->number, port->gid_index, &port->gid);
	}
	if (is_gid_of(port, context, port->gid_index))
		return true;
	/* After a flap, a RoCE port's GID may return at another index. */
	for (int index = 0; index < (int)ol_min(attributes.gid_tbl_len, UINT8_MAX + 1); index++) {
		if (is_gid_of(port, context, (unsigned)index)) {
			port->gid_index = (uint8_t)index;
			return true;
		}
	}
	return false;
}
