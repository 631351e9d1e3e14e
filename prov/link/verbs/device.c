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
		if (event->element.port_num == device->port.number)
			ol_warn("%s port %d: %s", device->port.device, device->port.number, text);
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

/* Equal ports may lie on different networks, and then all ranks must keep to the first. */
static int open_port(const struct ol_settings *settings, struct ol_device *device,
		     struct ol_reason *reason)
{
	struct ol_hca_opened own;
	struct ol_hca_opened first;
	const int error = ol_hca_port_open(settings, &own, &first, reason);

	if (error)
		return error;
	if (!registrations_survive_forks())
		ol_warn("registrations are not cached, because a fork would spoil them; set "
			"RDMAV_FORK_SAFE=1");
	const bool apart = first.context && !ol_self_test_ports(&own, &first);

	if (apart)
		ol_info("%s does not reach %s", own.port.device, first.port.device);
	if (first.context)
		ibv_close_device(apart ? own.context : first.context);
	device->port = apart ? first.port : own.port;
	device->context = apart ? first.context : own.context;
	return 0;
}

static void try_features(const struct ol_settings *settings, struct ol_device *device)
{
	const struct ol_hca_opened hca = {device->port, device->context};

	device->relaxed = settings->relaxed_ordering ? OL_REG_RELAXED : 0;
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

int ol_device_open(const struct ol_settings *settings, struct ol_device **opened,
		   struct ol_reason *reason)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ol_device *device = calloc(1, sizeof(*device));

	if (!device)
		return ol_explain_system(reason, ENOMEM, "open an RDMA device");
	int error = open_port(settings, device, reason);
	if (error) {
		free(device);
		return error;
	}
	pthread_once(&once, handle_forks);
	ol_fd_adopt(device->context->cmd_fd, "use the RDMA device");
	ol_device_adopt(device->context->async_fd);
	error = ibv_query_device(device->context, &device->limits);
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
	device->unmaps = (struct ol_fd_handler){
		ol_mr_cache_open(caches ? settings->mr_cache_bytes : 0), read_unmaps};
	ol_work_item_init(&device->purge, purge);
	ol_work_item_init(&device->abandon, abandon);
	ol_list_init(&device->ifaces);
	*opened = device;
	return 0;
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

void ol_device_withdraw(struct ol_device *device, struct ol_reg *reg)
{
	if (reg->exclusive)
		ol_reg_release(reg);
	else if (ol_mr_cache_drop(reg))
		ol_mr_cache_purge();
}
