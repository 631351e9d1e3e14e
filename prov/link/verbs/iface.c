#include "link/verbs/iface.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

OL_INLINE struct ol_lane *find_lane(const struct ol_rail *rail, uint64_t key)
{
	return ol_entry_of(ol_table_find(&rail->lanes, key), struct ol_lane);
}

int ol_rail_add(struct ol_lane *lane)
{
	struct ol_rail *rail = lane->rail;

	if (find_lane(rail, lane->entry.key))
		return ol_fail(FI_EADDRINUSE, "two connections drew the same token");
	ol_table_add(&rail->lanes, &lane->entry);
	rail->receiver.peers = rail->lanes.count;
	return 0;
}

void ol_rail_remove(struct ol_lane *lane)
{
	struct ol_rail *rail = lane->rail;

	ol_table_remove(&rail->lanes, &lane->entry);
	rail->receiver.peers = rail->lanes.count;
}

OL_INLINE void dispatch(struct ol_rail *rail, const struct ibv_wc *completion, const char *frame)
{
	const struct ol_lane *lane =
		find_lane(rail, ol_lane_key(completion->imm_data, completion->qp_num));
	const bool datagram = completion->qp_num == rail->ud_qpn;
	size_t length = completion->byte_len;

	/* A datagram follows the space for a global route header, whether or not it has one. */
	if (datagram) {
		if (ol_unlikely(length <= sizeof(struct ibv_grh)))
			return;
		frame += sizeof(struct ibv_grh);
		length -= sizeof(struct ibv_grh);
	}
	if (ol_likely(lane))
		lane->channel.deliver(lane->channel.owner, frame, length);
	else if (datagram && !completion->imm_data && length <= OL_CONTACT_MAX)
		rail->host->contacted(rail->host, &rail->ud.link, frame, length, NULL);
}

/* A receive that failed needs no report: its queue pair's event or next send gives one. */
OL_INLINE void serve(struct ol_rail *rail, const struct ibv_wc *completion)
{
	if (completion->wr_id & OL_ID_SEND) {
		ol_sender_complete(completion);
		return;
	}
	struct ol_receive *receive = (struct ol_receive *)(uintptr_t)completion->wr_id;
	if (ol_likely(completion->status == IBV_WC_SUCCESS && completion->opcode == IBV_WC_RECV &&
		      (completion->wc_flags & IBV_WC_WITH_IMM)))
		dispatch(rail, completion, (const char *)(uintptr_t)receive->buffer.addr);
	ol_receiver_recycle(&rail->receiver, receive);
}

static OL_NOINLINE int serve_all(struct ol_rail *rail, int count)
{
	for (const struct ibv_wc *next = rail->polled; next < rail->polled + count; next++)
		serve(rail, next);
	if (ol_unlikely(rail->sender.owes))
		ol_sender_catch_up(&rail->sender);
	/* No wake-up will come for completions that are there already. */
	if (ol_unlikely(count == OL_POLL_BATCH))
		ol_task_expect(rail->host->task, OL_NEED_PROMPT);
	return count ? count : 1;
}

static int poll_rail(struct ol_poller *poller)
{
	struct ol_rail *rail = ol_container_of(poller, struct ol_rail, poller);
	const int count = ibv_poll_cq(rail->completions, OL_POLL_BATCH, rail->polled);

	if (count > 0)
		return serve_all(rail, count);
	return rail->sender.owes ? serve_all(rail, 0) : 0;
}

void ol_rail_drain(struct ol_rail *rail)
{
	int left = rail->completions->cqe;

	while (left > 0 && poll_rail(&rail->poller) == OL_POLL_BATCH)
		left -= OL_POLL_BATCH;
}

static void arm(struct ol_poller *poller, enum ol_arm level)
{
	struct ol_rail *rail = ol_container_of(poller, struct ol_rail, poller);

	/* The completion of a send is never solicited. */
	if (rail->sender.copies || rail->sender.awaited || !rail->receiver.warns)
		level = OL_ARM_ALL;
	if (!rail->armed[level] && !rail->armed[OL_ARM_ALL])
		rail->armed[level] = !ibv_req_notify_cq(rail->completions, level == OL_ARM_URGENT);
}

static void read_notices(struct ol_watch *watch)
{
	struct ol_rail *rail = ol_container_of(watch, struct ol_rail, watch);
	struct ibv_cq *completions;
	void *context;

	if (ibv_get_cq_event(rail->channel, &completions, &context))
		return;
	ibv_ack_cq_events(completions, 1);
	memset(rail->armed, 0, sizeof(rail->armed));
}

static void sweep(struct ol_timer *timer)
{
	struct ol_rail *rail = ol_container_of(timer, struct ol_rail, sender.sweep);

	ol_queue_nudge(&rail->ud.queue);
	ol_rc_sweep(rail);
}

struct ibv_qp_init_attr ol_rail_pair_attributes(const struct ol_rail *rail, enum ibv_qp_type type,
						uint32_t depth, uint32_t inline_data)
{
	return (struct ibv_qp_init_attr){
		.send_cq = rail->completions,
		.recv_cq = rail->completions,
		.srq = rail->receiver.queue,
		.cap = {.max_send_wr = (uint32_t)ol_min(depth, rail->device->limits.max_qp_wr),
			.max_send_sge = 1,
			.max_inline_data = inline_data},
		.qp_type = type,
	};
}

void ol_rail_abandon(struct ol_rail *rail)
{
	ol_task_unwatch(rail->host->task, &rail->watch);
	ol_rc_break_all(rail, "the RDMA device is gone");
}

/* Takes a rail that is open in part, too. */
static void dismantle(struct ol_rail *rail)
{
	ol_ud_close(rail);
	ol_rc_close(rail);
	ol_receiver_close(&rail->receiver);
	ol_sender_close(&rail->sender);
	if (rail->completions)
		ibv_destroy_cq(rail->completions);
	if (rail->channel) {
		ol_fd_forget(rail->channel->fd);
		ibv_destroy_comp_channel(rail->channel);
	}
	ol_table_destroy(&rail->lanes);
	free(rail);
}

void ol_rail_close(struct ol_rail *rail)
{
	ol_task_remove_poller(&rail->poller);
	ol_task_unwatch(rail->host->task, &rail->watch);
	ol_device_detach(rail->device, &rail->node);
	dismantle(rail);
}

/* The completion queue has an entry for every request that can be outstanding at once. */
static int assemble(struct ol_rail *rail, struct ol_reason *reason)
{
	const struct ol_device *device = rail->device;
	const unsigned share = (unsigned)device->limits.max_cqe / 2;
	const unsigned room = (unsigned)ol_min(OL_SEND_ROOM, share);
	const unsigned receives =
		(unsigned)ol_min(ol_min(OL_RECEIVES_MAX, share), device->limits.max_srq_wr - 1);

	ol_table_init(&rail->lanes);
	rail->channel = ibv_create_comp_channel(device->context);
	if (!rail->channel)
		return ol_explain_verbs(reason, errno, "make a completion channel");
	rail->watch = (struct ol_watch){rail->channel->fd, read_notices};
	ol_device_adopt(rail->channel->fd);
	/* Endpoints spread their interrupts over the device's vectors. */
	rail->completions =
		ibv_create_cq(device->context, (int)(room + receives), rail, rail->channel,
			      (int)(ol_random() % ol_max(device->context->num_comp_vectors, 1)));
	if (!rail->completions)
		return ol_explain_verbs(reason, errno, "make a completion queue");
	int error = ol_receiver_open(&rail->receiver, rail->host, device->pd, receives);
	if (error)
		return ol_explain_verbs(reason, error, "set up receive buffers");
	error = ol_sender_open(&rail->sender, rail->host, device->pd, room, sweep);
	if (error)
		return ol_explain_verbs(reason, error, "set up send buffers");
	error = ol_ud_open(rail);
	return error ? ol_explain_verbs(reason, error, "make a UD queue pair") : 0;
}

static int connect_to_task(struct ol_rail *rail)
{
	struct ol_task *task = rail->host->task;
	int error = ol_task_watch(task, &rail->watch);

	if (error)
		return error;
	error = ol_device_attach(rail->device, task, &rail->node);
	if (error) {
		ol_task_unwatch(task, &rail->watch);
		return error;
	}
	ol_poller_init(&rail->poller, poll_rail, arm);
	ol_task_add_poller(task, &rail->poller);
	return 0;
}

static void publish(const struct ol_rail *rail)
{
	const struct ol_hca_port *port = &rail->device->port;
	struct ol_stats_endpoint *stats = rail->host->stats;
	struct ol_name *name = &rail->host->name;

	name->flags |= OL_NAME_VERBS | (port->ethernet ? OL_NAME_ETHERNET : 0);
	name->qpn = rail->ud_qpn;
	name->mtu = (uint8_t)port->mtu;
	name->lid = stats->lid = port->lid;
	memcpy(name->gid, port->gid.raw, sizeof(name->gid));
	memcpy(stats->gid, port->gid.raw, sizeof(stats->gid));
	memcpy(stats->device, port->device, sizeof(stats->device));
	stats->device_port = port->number;
}

int ol_verbs_open(struct ol_link_host *host, struct ol_device *device, struct ol_link **ud,
		  struct ol_link **rc, struct ol_reason *reason)
{
	struct ol_rail *rail = calloc(1, sizeof(*rail));

	if (!rail)
		return ol_explain_system(reason, ENOMEM, "open the verbs links");
	rail->host = host;
	rail->device = device;
	ol_rc_open(rail);
	/* On an adapter the queues are locked memory too, and the cache may have taken it all. */
	if (ol_memlock_limit() != SIZE_MAX)
		ol_cache_evict(OL_MEMLOCK_ENDPOINT);
	int error = assemble(rail, reason);
	if (!error) {
		error = connect_to_task(rail);
		if (error)
			ol_explain_verbs(reason, -error, "watch the RDMA device");
	}
	if (error) {
		dismantle(rail);
		return error;
	}
	publish(rail);
	*ud = &rail->ud.link;
	*rc = ol_settings_allow(host->settings, OL_LINK_RC) ? &rail->rc.link : NULL;
	return 0;
}
