#include "link/verbs/iface.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

OL_INLINE struct ol_verbs_channel *find_channel(const struct ol_verbs_iface *iface, uint64_t key)
{
	return ol_entry_of(ol_table_find(&iface->channels, key), struct ol_verbs_channel);
}

int ol_verbs_iface_add(struct ol_verbs_channel *common)
{
	struct ol_verbs_iface *iface = common->iface;

	if (find_channel(iface, common->entry.key))
		return ol_fail(FI_EADDRINUSE, "two connections drew the same token");
	ol_table_add(&iface->channels, &common->entry);
	iface->srq.peers = iface->channels.count;
	return 0;
}

void ol_verbs_iface_remove(struct ol_verbs_channel *common)
{
	struct ol_verbs_iface *iface = common->iface;

	ol_table_remove(&iface->channels, &common->entry);
	iface->srq.peers = iface->channels.count;
}

OL_INLINE void dispatch(struct ol_verbs_iface *iface, const struct ibv_wc *completion,
			const char *frame)
{
	const struct ol_verbs_channel *common =
		find_channel(iface, ol_verbs_channel_key(completion->imm_data, completion->qp_num));
	const bool datagram = completion->qp_num == iface->ud_qpn;
	size_t length = completion->byte_len;

	/* A datagram follows the space for a global route header, whether or not it has one. */
	if (datagram) {
		if (ol_unlikely(length <= sizeof(struct ibv_grh)))
			return;
		frame += sizeof(struct ibv_grh);
		length -= sizeof(struct ibv_grh);
	}
	if (ol_likely(common))
		common->channel.deliver(common->channel.owner, frame, length);
	else if (datagram && !completion->imm_data && length <= OL_CM_MSG_MAX)
		iface->host->cm_msg_arrived(iface->host, &iface->ud.link, frame, length, NULL);
}

/* A receive that failed needs no report: its queue pair's event or next send gives one. */
OL_INLINE void serve(struct ol_verbs_iface *iface, const struct ibv_wc *completion)
{
	if (completion->wr_id & OL_ID_SEND) {
		ol_verbs_tx_complete(completion);
		return;
	}
	struct ol_recv_wr *receive = (struct ol_recv_wr *)(uintptr_t)completion->wr_id;
	if (ol_likely(completion->status == IBV_WC_SUCCESS && completion->opcode == IBV_WC_RECV &&
		      (completion->wc_flags & IBV_WC_WITH_IMM)))
		dispatch(iface, completion, (const char *)(uintptr_t)receive->buffer.addr);
	ol_srq_recycle(&iface->srq, receive);
}

static OL_NOINLINE int serve_all(struct ol_verbs_iface *iface, int count)
{
	for (const struct ibv_wc *next = iface->polled; next < iface->polled + count; next++)
		serve(iface, next);
	if (ol_unlikely(iface->tx.owes))
		ol_verbs_tx_catch_up(&iface->tx);
	/* No wake-up will come for completions that are there already. */
	if (ol_unlikely(count == OL_POLL_BATCH))
		ol_progress_request(iface->host->progress, OL_URGENCY_PROMPT);
	return count ? count : 1;
}

static int poll_iface(struct ol_poller *poller)
{
	struct ol_verbs_iface *iface = ol_container_of(poller, struct ol_verbs_iface, poller);
	const int count = ibv_poll_cq(iface->completions, OL_POLL_BATCH, iface->polled);

	if (count > 0)
		return serve_all(iface, count);
	return iface->tx.owes ? serve_all(iface, 0) : 0;
}

void ol_verbs_iface_drain(struct ol_verbs_iface *iface)
{
	int left = iface->completions->cqe;

	while (left > 0 && poll_iface(&iface->poller) == OL_POLL_BATCH)
		left -= OL_POLL_BATCH;
}

static void arm(struct ol_poller *poller, enum ol_arm level)
{
	struct ol_verbs_iface *iface = ol_container_of(poller, struct ol_verbs_iface, poller);

	/* The completion of a send is never solicited. */
	if (iface->tx.rdma_count || iface->tx.awaited || !iface->srq.warns)
		level = OL_ARM_ALL;
	if (!iface->armed[level] && !iface->armed[OL_ARM_ALL])
		iface->armed[level] =
			!ibv_req_notify_cq(iface->completions, level == OL_ARM_URGENT);
}

static void read_notices(struct ol_fd_handler *handler)
{
	struct ol_verbs_iface *iface = ol_container_of(handler, struct ol_verbs_iface, handler);
	struct ibv_cq *completions;
	void *context;

	if (ibv_get_cq_event(iface->channel, &completions, &context))
		return;
	ibv_ack_cq_events(completions, 1);
	memset(iface->armed, 0, sizeof(iface->armed));
}

static void sweep(struct ol_timer *timer)
{
	struct ol_verbs_iface *iface = ol_container_of(timer, struct ol_verbs_iface, tx.sweep);

	ol_sq_force_signal(&iface->ud.sq);
	ol_rc_sweep(iface);
}

struct ibv_qp_init_attr ol_verbs_iface_qp_attributes(const struct ol_verbs_iface *iface,
						     enum ibv_qp_type type, uint32_t depth,
						     uint32_t inline_data)
{
	return (struct ibv_qp_init_attr){
		.send_cq = iface->completions,
		.recv_cq = iface->completions,
		.srq = iface->srq.handle,
		.cap = {.max_send_wr = (uint32_t)ol_min(depth, iface->device->limits.max_qp_wr),
			.max_send_sge = 1,
			.max_inline_data = inline_data},
		.qp_type = type,
	};
}

void ol_verbs_iface_abandon(struct ol_verbs_iface *iface)
{
	ol_progress_remove_fd(iface->host->progress, &iface->handler);
	ol_rc_break_all(iface, "the RDMA device is gone");
}

/* Takes an iface that is open in part, too. */
static void dismantle(struct ol_verbs_iface *iface)
{
	ol_ud_close(iface);
	ol_rc_close(iface);
	ol_srq_close(&iface->srq);
	ol_verbs_tx_close(&iface->tx);
	if (iface->completions)
		ibv_destroy_cq(iface->completions);
	if (iface->channel) {
		ol_fd_forget(iface->channel->fd);
		ibv_destroy_comp_channel(iface->channel);
	}
	ol_table_destroy(&iface->channels);
	free(iface);
}

void ol_verbs_iface_close(struct ol_verbs_iface *iface)
{
	ol_progress_remove_poller(&iface->poller);
	ol_progress_remove_fd(iface->host->progress, &iface->handler);
	ol_device_detach(iface->device, &iface->node);
	dismantle(iface);
}

/* The completion queue has an entry for every request that can be outstanding at once. */
static int assemble(struct ol_verbs_iface *iface, struct ol_reason *reason)
{
	const struct ol_device *device = iface->device;
	const unsigned share = (unsigned)device->limits.max_cqe / 2;
	const unsigned cq_credits = (unsigned)ol_min(OL_CQ_CREDITS, share);
	const unsigned receives =
		(unsigned)ol_min(ol_min(OL_RECEIVES_MAX, share), device->limits.max_srq_wr - 1);

	ol_table_init(&iface->channels);
	iface->channel = ibv_create_comp_channel(device->context);
	if (!iface->channel)
		return ol_explain_verbs(reason, errno, "make a completion channel");
	iface->handler = (struct ol_fd_handler){iface->channel->fd, read_notices};
	ol_device_adopt(iface->channel->fd);
	/* Endpoints spread their interrupts over the device's vectors. */
	iface->completions =
		ibv_create_cq(device->context, (int)(cq_credits + receives), iface, iface->channel,
			      (int)(ol_random() % ol_max(device->context->num_comp_vectors, 1)));
	if (!iface->completions)
		return ol_explain_verbs(reason, errno, "make a completion queue");
	int error = ol_srq_open(&iface->srq, iface->host, device->pd, receives);
	if (error)
		return ol_explain_verbs(reason, error, "set up receive buffers");
	error = ol_verbs_tx_open(&iface->tx, iface->host, device->pd, cq_credits, sweep);
	if (error)
		return ol_explain_verbs(reason, error, "set up send buffers");
	error = ol_ud_open(iface);
	return error ? ol_explain_verbs(reason, error, "make a UD queue pair") : 0;
}

static int connect_to_progress(struct ol_verbs_iface *iface)
{
	struct ol_progress *progress = iface->host->progress;
	int error = ol_progress_add_fd(progress, &iface->handler);

	if (error)
		return error;
	error = ol_device_attach(iface->device, progress, &iface->node);
	if (error) {
		ol_progress_remove_fd(progress, &iface->handler);
		return error;
	}
	ol_poller_init(&iface->poller, poll_iface, arm);
	ol_progress_add_poller(progress, &iface->poller);
	return 0;
}

static void publish(const struct ol_verbs_iface *iface)
{
	const struct ol_hca_port *port = &iface->device->port;
	struct ol_stats_endpoint *stats = iface->host->stats;
	struct ol_name *name = &iface->host->name;

	name->flags |= OL_NAME_VERBS | (port->ethernet ? OL_NAME_ETHERNET : 0);
	name->qpn = iface->ud_qpn;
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
	struct ol_verbs_iface *iface = calloc(1, sizeof(*iface));

	if (!iface)
		return ol_explain_system(reason, ENOMEM, "open the verbs links");
	iface->host = host;
	iface->device = device;
	ol_rc_open(iface);
	/* On an adapter the queues are locked memory too, and the cache may have taken it all. */
	if (ol_memlock_limit() != SIZE_MAX)
		ol_mr_cache_evict(OL_MEMLOCK_ENDPOINT);
	int error = assemble(iface, reason);
	if (!error) {
		error = connect_to_progress(iface);
		if (error)
			ol_explain_verbs(reason, -error, "watch the RDMA device");
	}
	if (error) {
		dismantle(iface);
		return error;
	}
	publish(iface);
	*ud = &iface->ud.link;
	*rc = ol_settings_allow(host->settings, OL_LINK_RC) ? &iface->rc.link : NULL;
	return 0;
}
