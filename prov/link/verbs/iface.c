#include "link/verbs/iface.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"

int ol_verbs_iface_add(struct ol_verbs_channel *common)
{
	struct ol_verbs_iface *iface = common->iface;

	if (ol_table_find(&iface->channels, common->entry.key))
		return ol_fail(FI_EADDRINUSE, "two connections drew the same token");
	ol_table_add(&iface->channels, &common->entry);
	ol_srq_set_peers(&iface->srq, iface->channels.count);
	ol_verbs_iface_wake(iface);
	return 0;
}

void ol_verbs_iface_remove(struct ol_verbs_channel *common)
{
	struct ol_verbs_iface *iface = common->iface;

	ol_table_remove(&iface->channels, &common->entry);
	iface->srq.peers = iface->channels.count;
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
			.max_recv_wr = iface->srq.handle ? 0 : iface->srq.capacity,
			.max_send_sge = 1,
			.max_recv_sge = !iface->srq.handle,
			.max_inline_data = inline_data},
		.qp_type = type,
	};
}

void ol_verbs_iface_fail(struct ol_verbs_iface *iface, const char *cause)
{
	char text[OL_LINE_MAX];

	if (iface->failed)
		return;
	iface->failed = true;
	snprintf(text, sizeof(text), "%s failed: %s", iface->device->port.device, cause);
	ol_alert("%s; see the kernel's log", text);
	ol_rc_break_all(iface, text);
	ol_verbs_iface_announce(iface, text);
}

bool ol_verbs_iface_reaches(struct ol_verbs_iface *iface, enum ol_link_kind link,
			    const struct ol_name *peer)
{
	return ol_verbs_iface_is_up(iface) && ol_hca_port_reaches(&iface->device->port, peer) &&
	       !ol_ah_cache_has_failed(&iface->ud.ah_cache, peer, link);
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

static int open_cq(struct ol_verbs_iface *iface, unsigned entries, struct ol_reason *reason)
{
	const struct ol_device *device = iface->device;
	/* Endpoints spread their interrupts over the device's vectors. */
	const uint32_t vector =
		(uint32_t)(ol_random() % ol_max(device->context->num_comp_vectors, 1));

	iface->channel = ibv_create_comp_channel(device->context);
	if (!iface->channel)
		return ol_explain_verbs(reason, errno, "make a completion channel");
	iface->handler.fd = iface->channel->fd;
	ol_device_adopt(iface->channel->fd);
	iface->completions =
		device->mlx5
			? ol_mlx5_cq_create(&iface->mlx5_cq, device->mlx5, device->context,
					    (struct ibv_cq_init_attr_ex){.cqe = entries,
									 .cq_context = iface,
									 .channel = iface->channel,
									 .comp_vector = vector})
			: ibv_create_cq(device->context, (int)entries, iface, iface->channel,
					(int)vector);
	return iface->completions ? 0 : ol_explain_verbs(reason, errno, "make a completion queue");
}

/*
 * The completion queue has an entry for every request that can be outstanding at once, and for the
 * batch that is being served.
 */
static int assemble(struct ol_verbs_iface *iface, struct ol_reason *reason)
{
	const struct ol_device *device = iface->device;
	const struct ibv_device_attr *limits = &device->limits;
	const unsigned share = ((unsigned)limits->max_cqe - OL_POLL_BATCH) / 2;
	const unsigned cq_credits = (unsigned)ol_min(OL_CQ_CREDITS, share);
	const unsigned receives =
		(unsigned)ol_min(ol_min(OL_RECEIVES_MAX, share),
				 (limits->max_srq ? limits->max_srq_wr : limits->max_qp_wr) - 1);

	ol_table_init(&iface->channels);
	int error = open_cq(iface, cq_credits + receives + OL_POLL_BATCH, reason);
	if (error)
		return error;
	error = ol_srq_open(&iface->srq, iface->host, device, receives);
	if (error)
		return ol_explain_verbs(reason, error, "set up receive buffers");
	error = ol_verbs_tx_open(&iface->tx, iface->host, device, cq_credits, sweep);
	iface->tx.poller = &iface->poller;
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
	ol_progress_add_poller(progress, &iface->poller);
	return 0;
}

void ol_verbs_iface_announce(struct ol_verbs_iface *iface, const char *cause)
{
	const struct ol_hca_port *port = &iface->device->port;
	const unsigned rail = iface->device->rail;
	struct ol_link_host *host = iface->host;
	struct ol_stats_rail *named = ol_host_rail_stats(host, OL_RAIL_FABRIC, rail);
	struct ol_name name = {.qpn = iface->ud_qpn};

	ol_hca_port_describe(port, &name);
	ol_rails_set(&host->name, &host->rails, OL_RAIL_FABRIC, rail,
		     ol_rail_of(&name, OL_RAIL_FABRIC));
	if (!ol_verbs_iface_is_up(iface))
		host->rails.down |= ol_rail_bit(OL_RAIL_FABRIC, rail);
	snprintf(named->name, sizeof(named->name), "%.40s:%u", port->device, port->number);
	if (!rail) {
		host->stats->lid = port->lid;
		memcpy(host->stats->gid, port->gid.raw, sizeof(host->stats->gid));
		memcpy(host->stats->device, port->device, sizeof(host->stats->device));
		host->stats->device_port = port->number;
	}
	/* A link that is still being opened has no `cm_link`. */
	if (host->rail_changed && iface->ud.link.cm_link)
		host->rail_changed(host, &iface->ud.link, cause);
}

int ol_verbs_open(struct ol_link_host *host, struct ol_device *device, struct ol_link **ud,
		  struct ol_link **rc, struct ol_reason *reason)
{
	struct ol_verbs_iface *iface = calloc(1, sizeof(*iface));

	if (!iface)
		return ol_explain_system(reason, ENOMEM, "open the verbs links");
	iface->host = host;
	iface->device = device;
	iface->failed = device->failed;
	ol_verbs_iface_init_poller(iface);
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
	ol_verbs_iface_announce(iface, NULL);
	*ud = &iface->ud.link;
	*rc = ol_settings_allow(host->settings, OL_LINK_RC) && iface->srq.handle ? &iface->rc.link
										 : NULL;
	return 0;
}
