#include "link/verbs/device.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/system.h"
#include "link/verbs/iface.h"
#include "link/verbs/maps.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

/* The kernel keeps 16 bytes for each page of such a registration, used or not. */
#define ON_DEMAND_MAX ((size_t)64 << 30)

void ol_device_adopt(int fd)
{
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	ol_fd_adopt(fd, "use the RDMA device");
}

static void fail_ifaces(struct ol_device *device, const char *cause)
{
	device->failed = true;
	ol_list_for_each(node, &device->ifaces)
		ol_verbs_iface_fail(ol_container_of(node, struct ol_verbs_iface, node), cause);
}

static void serve_event(struct ol_device *device, const struct ibv_async_event *event)
{
	const char *text = ibv_event_type_str(event->event_type);

	switch (event->event_type) {
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		ol_srq_ran_low(event->element.srq->srq_context);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		ol_sq_break(event->element.qp->qp_context, FI_ECONNRESET, text);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		((struct ol_sq *)event->element.qp->qp_context)->took_last_receive = true;
		break;
	case IBV_EVENT_DEVICE_FATAL:
		fail_ifaces(device, text);
		break;
	case IBV_EVENT_CQ_ERR:
		ol_verbs_iface_fail(event->element.cq->cq_context, text);
		break;
	case IBV_EVENT_SRQ_ERR:
		ol_verbs_iface_fail(ol_container_of(event->element.srq->srq_context,
						    struct ol_verbs_iface, srq),
				    text);
		break;
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_GID_CHANGE:
		if (event->element.port_num != device->port.number)
			break;
		ol_warn("%s port %d: %s", device->port.device, device->port.number, text);
		ol_progress_defer(device->progress, &device->refresh);
		break;
	default:
		break;
	}
}

void ol_device_read_events(struct ol_device *device)
{
	struct ibv_async_event event;

	/* Until the acknowledgement, nobody can finish destroying the event's object. */
	while (!ibv_get_async_event(device->context, &event)) {
		serve_event(device, &event);
		ibv_ack_async_event(&event);
	}
	if (errno == EIO)
		ol_progress_defer(device->progress, &device->abandon);
}

static void read_events(struct ol_fd_handler *handler)
{
	ol_device_read_events(ol_container_of(handler, struct ol_device, events));
}

static void abandon(struct ol_work_item *work_item)
{
	struct ol_device *device = ol_container_of(work_item, struct ol_device, abandon);

	ol_progress_remove_fd(device->progress, &device->events);
	ol_list_for_each(node, &device->ifaces)
		ol_progress_remove_fd(device->progress,
				      &ol_container_of(node, struct ol_verbs_iface, node)->handler);
	fail_ifaces(device, "the device is gone");
}

/* Other work items read the port outside the baton, so only a work item may change it. */
static void refresh(struct ol_work_item *work_item)
{
	struct ol_device *device = ol_container_of(work_item, struct ol_device, refresh);
	struct ol_hca_port port = device->port;
	bool was_engine;

	ol_progress_unlock(device->progress, &was_engine);
	const bool down = !ol_hca_port_refresh(device->context, &port);
	ol_progress_relock(device->progress, was_engine);
	const bool moved = port.lid != device->port.lid ||
			   port.gid_index != device->port.gid_index ||
			   memcmp(&port.gid, &device->port.gid, sizeof(port.gid)) != 0;

	if (down == device->down && !moved)
		return;
	device->down = down;
	device->port.lid = port.lid;
	device->port.gid = port.gid;
	device->port.gid_index = port.gid_index;
	ol_list_for_each(node, &device->ifaces)
		ol_verbs_iface_announce(ol_container_of(node, struct ol_verbs_iface, node),
					down	? "the port is down"
					: moved ? "the port has a new address"
						: NULL);
}

static void read_unmaps(struct ol_fd_handler *handler)
{
	struct ol_device *device = ol_container_of(handler, struct ol_device, unmaps);
	eventfd_t count;

	if (!eventfd_read(handler->fd, &count))
		ol_progress_defer(device->progress, &device->purge);
}

static void purge(struct ol_work_item *work_item)
{
	struct ol_progress *progress =
		ol_container_of(work_item, struct ol_device, purge)->progress;
	bool was_engine;

	ol_progress_unlock(progress, &was_engine);
	ol_mr_cache_purge();
	ol_progress_relock(progress, was_engine);
}

int ol_device_attach(struct ol_device *device, struct ol_progress *progress, struct ol_list *node)
{
	if (ol_list_empty(&device->ifaces)) {
		int error = ol_progress_add_fd(progress, &device->events);

		if (error)
			return error;
		error = device->unmaps.fd < 0 ? 0 : ol_progress_add_fd(progress, &device->unmaps);
		if (error) {
			ol_progress_remove_fd(progress, &device->events);
			return error;
		}
		device->progress = progress;
	}
	ol_list_append(&device->ifaces, node);
	return 0;
}

void ol_device_detach(struct ol_device *device, struct ol_list *node)
{
	ol_list_remove(node);
	if (!ol_list_empty(&device->ifaces))
		return;
	ol_progress_remove_fd(device->progress, &device->events);
	if (device->unmaps.fd >= 0)
		ol_progress_remove_fd(device->progress, &device->unmaps);
	if (!ol_list_empty(&device->purge.node))
		ol_mr_cache_purge();
	ol_work_item_cancel(&device->purge);
	ol_work_item_cancel(&device->refresh);
	ol_work_item_cancel(&device->abandon);
}

static bool withhold_mapping(const struct ol_mapping *mapping, void *unused)
{
	if (mapping->of_device)
		madvise((void *)mapping->interval.start,
			mapping->interval.end - mapping->interval.start, MADV_DONTFORK);
	return true;
}

/* Some drivers let a child inherit their queues, which keeps them answering for a dead parent. */
static void prepare_fork(void)
{
	ol_maps_walk(withhold_mapping, NULL);
}

static void handle_forks(void)
{
	pthread_atfork(prepare_fork, NULL, NULL);
}

static void close_context(struct ol_device *device)
{
	ol_fd_forget(device->context->cmd_fd);
	ol_fd_forget(device->context->async_fd);
	ibv_close_device(device->context);
	free(device);
}

/*
 * From Linux 5.13 a child gets copies of pinned pages. Before that they must be withheld from it,
 * or the parent's next write would leave the registration on the child's page. It is too late to
 * arrange that once anything is registered.
 */
static bool registrations_survive_forks(void)
{
	return ibv_is_fork_initialized() != IBV_FORK_DISABLED || !ibv_fork_init();
}

/* Equal ports may lie on different networks, and then all ranks must make first contact on one. */
static void put_common_first_if_apart(struct ol_hca_ports *ports)
{
	struct ol_hca_opened own = {0};
	struct ol_hca_opened common = {0};
	struct ol_reason reason;
	unsigned at = 0;

	if (ol_hca_port_same(ports->rails, &ports->common))
		return;
	const bool apart = !ol_hca_port_open(ports->rails, &own, &reason) &&
			   !ol_hca_port_open(&ports->common, &common, &reason) &&
			   !ol_self_test_ports(&own, &common);

	if (own.context)
		ibv_close_device(own.context);
	if (common.context)
		ibv_close_device(common.context);
	if (!apart)
		return;
	ol_info("%s does not reach %s", own.port.device, common.port.device);
	while (at < ports->count && !ol_hca_port_same(&ports->rails[at], &ports->common))
		at++;
	if (at == ports->count && at < OL_RAILS_MAX)
		ports->count++;
	ports->rails[ol_min(at, OL_RAILS_MAX - 1)] = ports->rails[0];
	ports->rails[0] = ports->common;
}

static void try_features(const struct ol_settings *settings, struct ol_device *device)
{
	const struct ol_hca_opened hca = {device->port, device->context};

	device->relaxed = settings->relaxed_ordering ? OL_REG_RELAXED : 0;
	device->paging = settings->odp ? OL_PAGING_UNTRIED : OL_PAGING_UNUSED;
	if (!device->limits.max_srq)
		return;
	if (settings->direct && ol_is_mellanox(&device->limits))
		device->mlx5 = ol_mlx5_open(device->context);
	if (device->mlx5 && !ol_self_test_direct(&hca, device->mlx5)) {
		ol_warn("%s failed the self-test of the direct path, so its driver posts and polls",
			device->port.device);
		ol_mlx5_close(device->mlx5);
		device->mlx5 = NULL;
	}
	if (ol_settings_allow(settings, OL_LINK_RC) && settings->revoke_keys &&
	    ol_mw_is_offered(&device->limits, device->mlx5 ? UINT_MAX : ol_verbs_release()))
		device->windows = ol_self_test_windows(&hca, device->mlx5);
}

struct ol_device_features ol_device_features(const struct ol_device *device)
{
	static const char *const windows[] = {[OL_WINDOWS_NONE] = "not used",
					      [OL_WINDOWS_LOCAL] = "invalidated by their owner",
					      [OL_WINDOWS_REMOTE] = "invalidated by the answer"};

	return (struct ol_device_features){device->port.device, device->mlx5 ? "direct" : "generic",
					   windows[device->windows]};
}

/* Takes the context over, whether or not it succeeds. */
static int open_device(const struct ol_settings *settings, const struct ol_hca_opened *hca,
		       unsigned rail, struct ol_device **opened, struct ol_reason *reason)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ol_device *device = malloc(sizeof(*device));

	if (!device) {
		ibv_close_device(hca->context);
		return ol_explain_system(reason, ENOMEM, "open an RDMA device");
	}
	*device = (struct ol_device){
		.context = hca->context, .port = hca->port, .rail = (uint8_t)rail};
	pthread_once(&once, handle_forks);
	ol_fd_adopt(device->context->cmd_fd, "use the RDMA device");
	ol_device_adopt(device->context->async_fd);
	int error = ibv_query_device(device->context, &device->limits);
	device->pd = error ? NULL : ibv_alloc_pd(device->context);
	if (!device->pd) {
		error = ol_explain_verbs(reason, error ? error : errno, "make a protection domain");
		close_context(device);
		return error;
	}
	try_features(settings, device);
	const struct ol_device_features features = ol_device_features(device);
	ol_info("using %s port %d, GID %d, MTU %u: %s data path, memory windows %s", features.name,
		device->port.number, device->port.gid_index, ol_mtu_bytes(device->port.mtu),
		features.data_path, features.windows);
	const bool caches =
		registrations_survive_forks() && ol_settings_allow(settings, OL_LINK_RC);
	device->events = (struct ol_fd_handler){device->context->async_fd, read_events};
	const int unmaps = ol_mr_cache_open(caches ? settings->mr_cache_bytes : 0);

	/* The cache has one descriptor for all devices. */
	device->unmaps = (struct ol_fd_handler){rail ? -1 : unmaps, read_unmaps};
	ol_work_item_init(&device->refresh, refresh);
	ol_work_item_init(&device->purge, purge);
	ol_work_item_init(&device->abandon, abandon);
	ol_list_init(&device->ifaces);
	*opened = device;
	return 0;
}

int ol_devices_open(const struct ol_settings *settings, struct ol_device **devices, unsigned most,
		    struct ol_reason *reason)
{
	struct ol_hca_ports ports;
	struct ol_hca_opened hca;
	unsigned rail = 0;
	int error = ol_hca_ports_choose(settings, &ports, reason);

	if (error)
		return error;
	if (!registrations_survive_forks())
		ol_warn("registrations are not cached, because a fork would spoil them; set "
			"RDMAV_FORK_SAFE=1");
	put_common_first_if_apart(&ports);
	for (unsigned i = 0; i < ports.count && rail < most; i++) {
		error = ol_hca_port_open(&ports.rails[i], &hca, reason);
		if (!error)
			error = open_device(settings, &hca, rail, &devices[rail], reason);
		if (error && !rail)
			return error;
		if (error)
			ol_alert("going on without %s: %s", ports.rails[i].device, reason->text);
		rail += !error;
	}
	return 0;
}

bool ol_device_has_failed(const struct ol_device *device)
{
	return device->failed;
}

struct ol_device *ol_device_reopen(const struct ol_settings *settings,
				   const struct ol_device *failed)
{
	struct ol_device *device = NULL;
	struct ol_hca_opened hca;
	struct ol_reason reason;

	if (ol_hca_port_open(&failed->port, &hca, &reason))
		return NULL;
	if (!ol_hca_port_refresh(hca.context, &hca.port))
		ibv_close_device(hca.context);
	else if (!open_device(settings, &hca, failed->rail, &device, &reason) && device)
		device->reopened = true;
	return device;
}

void ol_device_close(struct ol_device *device)
{
	ol_mr_cache_close(device->pd);
	ibv_dealloc_pd(device->pd);
	ol_mlx5_close(device->mlx5);
	close_context(device);
}

struct ol_reg *ol_device_expose(struct ol_device *device, void *memory, size_t length,
				unsigned access)
{
	if (!length || length > device->limits.max_mr_size)
		return NULL;
	return ol_reg_exact(device->pd, memory, length, access);
}

struct ol_reg *ol_device_expose_on_demand(struct ol_device *device, void *memory, size_t length,
					  unsigned access)
{
	if (device->paging == OL_PAGING_UNTRIED) {
		const bool works =
			ol_self_test_paging(&(struct ol_hca_opened){device->port, device->context});

		device->paging = works ? OL_PAGING_WORKS : OL_PAGING_UNUSED;
		ol_info("%s %s on-demand paging", device->port.device, works ? "has" : "lacks");
	}
	return device->paging == OL_PAGING_WORKS && length <= ON_DEMAND_MAX
		       ? ol_device_expose(device, memory, length, access | OL_REG_ON_DEMAND)
		       : NULL;
}

void ol_device_withdraw(struct ol_device *device, struct ol_reg *reg)
{
	if (reg->exclusive)
		ol_reg_release(reg);
	else if (ol_mr_cache_drop(reg))
		ol_mr_cache_purge();
}
