/* The ud link: one queue pair for the handshake and for any number of peers. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "link/verbs/iface.h"

#define QKEY 0x6f6e6c64 /* "onld"; keys with the top bit set are privileged */
#define DEPTH 128
#define INLINE_DATA 188 /* with its headers, four of mlx5's 64-byte blocks */
#define PENDING_MAX 1024
#define REPAIR_DELAY (10 * OL_MS)

struct ud_channel {
	struct ol_verbs_channel common;
	struct ol_ah *ah;
	uint32_t peer_qpn;
	uint32_t peer_token;
	uint16_t latest; /* the serial number of its last frame */
};

struct pending {
	struct ol_list node;
	struct ol_name to;
	size_t length;
	char message[];
};

static struct ol_verbs_iface *iface_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_verbs_iface, ud.link);
}

static struct ud_channel *channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ud_channel, common.channel);
}

OL_INLINE void address(struct ol_verbs_iface *iface, struct ibv_ah *handle, uint32_t qpn)
{
	iface->tx.short_wr.wr.ud.ah = handle;
	iface->tx.short_wr.wr.ud.remote_qpn = qpn;
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	return ol_sq_reserve(&channel_of(channel)->common.iface->ud.sq, length);
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct ud_channel *channel = channel_of(base);
	struct ol_verbs_iface *iface = channel->common.iface;

	address(iface, channel->ah->handle, channel->peer_qpn);
	channel->latest = ol_sq_serial(&iface->ud.sq) + 1;
	ol_sq_commit(&iface->ud.sq, length, flags, channel->peer_token);
}

static bool drained(struct ol_channel *base)
{
	const struct ud_channel *channel = channel_of(base);

	return ol_sq_passed(&channel->common.iface->ud.sq, channel->latest);
}

static int post_message(struct ol_verbs_iface *iface, struct ibv_ah *handle, uint32_t qpn,
			const void *message, size_t length)
{
	void *frame = ol_sq_reserve(&iface->ud.sq, length);

	if (!frame)
		return -FI_EAGAIN;
	memcpy(frame, message, length);
	address(iface, handle, qpn);
	ol_sq_commit(&iface->ud.sq, length, OL_FRAME_URGENT, 0);
	return 0;
}

static struct pending *take_pending(struct ol_ud *ud)
{
	struct pending *pending = ol_list_first(&ud->pending_msgs, struct pending, node);

	ol_list_remove(&pending->node);
	ud->pending_count--;
	return pending;
}

static void bound_ah_cache(struct ol_ud *ud)
{
	if (ud->ah_cache.retired && ol_sq_passed(&ud->sq, ud->last_by_retired))
		ol_ah_cache_trim(&ud->ah_cache);
	if (ol_ah_cache_retire(&ud->ah_cache)) {
		/* Signal now, because an empty send uses the latest frame's handle. */
		ol_sq_force_signal(&ud->sq);
		ud->last_by_retired = ol_sq_serial(&ud->sq);
	}
}

/*
 * Makes the address handle for the oldest pending message, and sends that. If it cannot, the
 * message is lost.
 */
static void resolve(struct ol_work_item *work_item)
{
	struct ol_verbs_iface *iface =
		ol_container_of(work_item, struct ol_verbs_iface, ud.resolve);
	struct ol_ud *ud = &iface->ud;
	struct pending *pending = take_pending(ud);
	struct ibv_ah *handle;
	bool was_engine;

	bound_ah_cache(ud);
	if (ol_ah_cache_find(&ud->ah_cache, &pending->to, &handle) == -FI_ENOENT) {
		ol_progress_unlock(iface->host->progress, &was_engine);
		struct ol_ah *ah = ol_ah_cache_get(&ud->ah_cache, &pending->to);
		if (ah)
			ol_ah_cache_put(&ud->ah_cache, ah);
		ol_progress_relock(iface->host->progress, was_engine);
	}
	if (!ol_ah_cache_find(&ud->ah_cache, &pending->to, &handle))
		post_message(iface, handle, pending->to.qpn, pending->message, pending->length);
	free(pending);
	if (ud->pending_count)
		ol_progress_defer(iface->host->progress, work_item);
}

static bool leads_to(const struct ol_link *link, const struct ol_name *to)
{
	const struct ol_verbs_iface *iface = iface_of(link);

	return ol_verbs_iface_is_up(iface) && ol_hca_port_reaches(&iface->device->port, to);
}

static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	struct ol_verbs_iface *iface = iface_of(link);
	struct ol_ud *ud = &iface->ud;
	struct ibv_ah *handle;

	if (!leads_to(link, to))
		return -FI_EHOSTUNREACH;
	ol_verbs_iface_wake(iface);
	const int error = ol_ah_cache_find(&ud->ah_cache, to, &handle);
	if (error != -FI_ENOENT)
		return error ? error : post_message(iface, handle, to->qpn, message, length);

	struct pending *pending =
		ud->pending_count < PENDING_MAX ? malloc(sizeof(*pending) + length) : NULL;
	if (!pending)
		return -FI_EAGAIN;
	pending->to = *to;
	pending->length = length;
	memcpy(pending->message, message, length);
	ol_list_append(&ud->pending_msgs, &pending->node);
	ud->pending_count++;
	ol_progress_defer(iface->host->progress, &ud->resolve);
	return 0;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	/* A datagram is never segmented, and the longest does not fit a packet of 1024 bytes. */
	if (link->host->datagram && ol_min(link->host->name.mtu, peer->mtu) <= IBV_MTU_1024)
		return false;
	return ol_verbs_iface_reaches(iface_of(link), OL_LINK_UD, peer);
}

static void unreachable(struct ol_link *link, const struct ol_name *peer)
{
	ol_ah_cache_note_failure(&iface_of(link)->ud.ah_cache, peer, OL_LINK_UD);
}

/* The names hold all that the two ends need, so the parameters are only the token. */
static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **made)
{
	struct ol_verbs_iface *iface = iface_of(link);

	if (!reaches(link, peer))
		return -FI_EHOSTUNREACH;
	struct ud_channel *channel = calloc(1, sizeof(*channel));
	if (!channel)
		return ol_fail_system(ENOMEM, "make a channel");
	channel->ah = ol_ah_cache_get(&iface->ud.ah_cache, peer);
	if (!channel->ah) {
		free(channel);
		return -FI_EHOSTUNREACH;
	}
	const uint32_t mtu = ol_mtu_bytes(ol_hca_port_path_mtu(&iface->device->port, peer));
	channel->common = (struct ol_verbs_channel){
		.channel = {.reserve = reserve,
			    .commit = commit,
			    .drained = drained,
			    .frame_max = mtu,
			    .frame_best = mtu,
			    .gives = OL_INTACT},
		.entry.key = ol_ud_channel_key(param->token),
		.iface = iface,
	};
	channel->peer_qpn = peer->qpn;
	memset(param->bytes, 0, sizeof(param->bytes));
	*made = &channel->common.channel;
	return 0;
}

static int join(struct ol_channel *channel, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	if (!param->token)
		return ol_fail(FI_EINVAL, "a peer's ud parameters have no token");
	channel_of(channel)->peer_token = param->token;
	return 0;
}

static int start(struct ol_channel *channel)
{
	return ol_verbs_iface_add(&channel_of(channel)->common);
}

static void stop(struct ol_channel *channel)
{
	struct ol_verbs_channel *common = &channel_of(channel)->common;

	ol_verbs_iface_drain(common->iface);
	ol_verbs_iface_remove(common);
}

static void destroy(struct ol_channel *base)
{
	struct ud_channel *channel = channel_of(base);

	ol_ah_cache_put(&channel->common.iface->ud.ah_cache, channel->ah);
	free(channel);
}

/* From any state. Returns 0 or an errno value. */
static int make_ready(struct ol_verbs_iface *iface)
{
	static const struct {
		enum ibv_qp_state state;
		int fields;
	} steps[] = {
		{IBV_QPS_RESET, 0},
		{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
		{IBV_QPS_RTR, 0},
		{IBV_QPS_RTS, IBV_QP_SQ_PSN},
	};
	struct ibv_qp_attr attributes = {
		.qkey = QKEY,
		.pkey_index = iface->device->port.pkey_index,
		.port_num = iface->device->port.number,
	};
	int error = 0;

	for (size_t i = iface->ud.sq.broken ? 0 : 1; i < ol_count_of(steps) && !error; i++) {
		attributes.qp_state = steps[i].state;
		error = ibv_modify_qp(iface->ud.sq.qp, &attributes, IBV_QP_STATE | steps[i].fields);
	}
	if (!error && !iface->srq.handle) {
		iface->srq.qp = iface->ud.sq.qp;
		ol_srq_repost(&iface->srq);
	}
	return error;
}

/* The queue pair's number is in the endpoint's name, so it is reset rather than replaced. */
static void repair(struct ol_timer *timer)
{
	struct ol_verbs_iface *iface = ol_container_of(timer, struct ol_verbs_iface, ud.repair);

	/* A reset may discard completions, and their receive buffers with them. */
	ol_verbs_iface_drain(iface);
	const int error = make_ready(iface);
	if (error && iface->failed)
		return;
	if (error) {
		ol_fail_system(error, "reset the UD queue pair");
		ol_timer_arm(&iface->host->progress->timers, timer, ol_now() + OL_SECOND);
		return;
	}
	ol_verbs_iface_drain(iface);
	ol_sq_reclaim(&iface->ud.sq);
	ol_mlx5_sq_rewind(&iface->ud.sq.mlx5);
	iface->ud.sq.broken = false;
}

/* To the channels this is only loss. */
static void fail(struct ol_sq *sq, int error, const char *cause)
{
	struct ol_verbs_iface *iface = ol_container_of(sq, struct ol_verbs_iface, ud.sq);
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

	ol_warn("ud: %s; resetting it", cause);
	iface->srq.qp = NULL;
	ibv_modify_qp(sq->qp, &attributes, IBV_QP_STATE);
	ol_timer_arm(&iface->host->progress->timers, &iface->ud.repair, ol_now() + REPAIR_DELAY);
}

static void close_link(struct ol_link *link)
{
	ol_verbs_iface_close(iface_of(link));
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.send_cm_msg = send_cm_msg,
	.leads_to = leads_to,
	.reaches = reaches,
	.unreachable = unreachable,
	.create = create,
	.join = join,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};

int ol_ud_open(struct ol_verbs_iface *iface)
{
	const struct ibv_qp_init_attr attributes =
		ol_verbs_iface_qp_attributes(iface, IBV_QPT_UD, DEPTH, INLINE_DATA);
	struct ol_ud *ud = &iface->ud;
	const int error = ol_sq_open(&ud->sq, &iface->tx, &attributes, fail);

	if (error)
		return error;
	ud->link = (struct ol_link){.ops = &ops, .host = iface->host, .kind = OL_LINK_UD};
	ol_ah_cache_open(&ud->ah_cache, iface->device);
	ol_list_init(&ud->pending_msgs);
	ol_work_item_init(&ud->resolve, resolve);
	ol_timer_init(&ud->repair, repair);
	iface->ud_qpn = ud->sq.qp->qp_num;
	iface->tx.short_wr.wr.ud.remote_qkey = QKEY;
	return make_ready(iface);
}

void ol_ud_close(struct ol_verbs_iface *iface)
{
	struct ol_ud *ud = &iface->ud;

	if (!ud->sq.qp)
		return;
	ol_work_item_cancel(&ud->resolve);
	ol_timer_cancel(&ud->repair);
	ol_list_for_each_safe(node, &ud->pending_msgs)
		free(ol_container_of(node, struct pending, node));
	ol_sq_close(&ud->sq);
	ol_ah_cache_close(&ud->ah_cache);
}
