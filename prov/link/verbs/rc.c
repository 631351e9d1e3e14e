/* The rc link: a queue pair for each peer, with RDMA reads and writes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "link/verbs/iface.h"
#include "link/verbs/memlock.h"
#include "link/verbs/rc_reg.h"

#define DEPTH 128
#define MLX5_DEPTH 72 /* its driver gives each request 448 bytes, and so many fit in QP_BYTES */
#define QP_BYTES (32 * OL_KIB)
#define HOST_QPS 16384 /* for all the ranks of a host; more would thrash the adapter's cache */
#define QPS_LEAST 16
#define QPS_MOST 1024
#define READ_DEPTH_MAX 16
#define RDMA_MAX (1024 * OL_MIB)
#define RETRIES 6 /* Soft-RoCE takes 7, the most, to mean for ever */
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define REAP_DELAY (10 * OL_MS)
#define LAST_RECEIVE_PATIENCE (200 * OL_MS)

struct rc_conn_param {
	struct ol_flush_word flush_word;
	uint32_t qpn;
	uint8_t reads_served;
	uint8_t reserved[3];
};

_Static_assert(sizeof(struct rc_conn_param) == 24, "the parameters are part of the wire format");

_Static_assert(OL_MLX5_SHORT_SEND_MAX >= OL_ROOM_MIN, "a room in the send queue is long enough");
_Static_assert(sizeof(struct ol_rc_channel) <= 384, "an active peer must stay small");

static struct ol_verbs_iface *iface_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_verbs_iface, rc.link);
}

static struct ol_rc_channel *channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_rc_channel, common.channel);
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	return ol_sq_reserve(&channel_of(channel)->sq, length);
}

static void *reserve_direct(struct ol_channel *channel, size_t length)
{
	return ol_sq_reserve_direct(&channel_of(channel)->sq, length);
}

OL_INLINE struct ol_sq *note_frame(struct ol_rc_channel *channel, unsigned flags)
{
	if (flags & OL_FRAME_MESSAGE)
		channel->last_message = ol_sq_serial(&channel->sq) + 1;
	return &channel->sq;
}

static void commit(struct ol_channel *channel, size_t length, unsigned flags)
{
	ol_sq_commit(note_frame(channel_of(channel), flags), length, flags, 0);
}

static void commit_direct(struct ol_channel *channel, size_t length, unsigned flags)
{
	ol_sq_commit_direct(note_frame(channel_of(channel), flags), length, flags);
}

static bool unconfirmed(struct ol_channel *base)
{
	const struct ol_rc_channel *channel = channel_of(base);

	return ol_sq_awaits(&channel->sq, channel->last_message);
}

static bool drained(struct ol_channel *channel)
{
	struct ol_sq *sq = &channel_of(channel)->sq;

	/* A probe is no frame. If it counted, whoever probes until drained would never stop. */
	return ol_sq_outstanding(sq) == sq->probing || ol_sq_passed(sq, ol_sq_serial(sq));
}

static int post_rdma(struct ol_channel *channel, struct ol_rdma_req *request)
{
	return ol_sq_rdma(&channel_of(channel)->sq, request);
}

/* A process's queue pairs end with it, and the probe then fails the channel. */
static bool alive(struct ol_channel *channel)
{
	struct ol_sq *sq = &channel_of(channel)->sq;

	if (ol_sq_outstanding(sq)) {
		ol_sq_force_signal(sq);
	} else {
		ol_sq_probe(sq);
		sq->probing = ol_sq_outstanding(sq);
	}
	return !sq->broken;
}

static void fail(struct ol_sq *sq, int error, const char *cause)
{
	struct ol_rc_channel *channel = ol_container_of(sq, struct ol_rc_channel, sq);

	if (channel->started)
		channel->common.channel.fail(channel->common.channel.owner, error, cause);
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	struct ol_verbs_iface *iface = iface_of(link);

	if (!ol_verbs_iface_reaches(iface, OL_LINK_RC, peer))
		return false;
	if (iface->rc.qp_count < iface->rc.qp_max ||
	    !ol_settings_allow(link->host->settings, OL_LINK_UD))
		return true;
	link->host->stats->fallbacks[OL_FALLBACK_QUEUE_PAIRS]++;
	return false;
}

static void unreachable(struct ol_link *link, const struct ol_name *peer)
{
	ol_ah_cache_note_failure(&iface_of(link)->ud.ah_cache, peer, OL_LINK_RC);
}

static uint8_t reads_served(const struct ol_verbs_iface *iface)
{
	return (uint8_t)ol_min(iface->device->limits.max_qp_rd_atom, READ_DEPTH_MAX);
}

static int open_qp(struct ol_verbs_iface *iface, struct ol_sq *sq, unsigned access)
{
	const struct ibv_qp_init_attr shape = ol_verbs_iface_qp_attributes(
		iface, IBV_QPT_RC, ol_is_mellanox(&iface->device->limits) ? MLX5_DEPTH : DEPTH,
		OL_INLINE_MAX);
	struct ol_reason reason;
	int error = ol_sq_open(sq, &iface->tx, &shape, fail);

	if (!error) {
		error = ol_rc_qp_init(sq->qp, &iface->device->port, access);
		if (!error)
			return 0;
		ol_sq_close(sq);
	}
	error = ol_explain_verbs(&reason, error, "make another queue pair");
	ol_alert("%s; %s has at most %d, and FI_ONLOAD_QUEUE_PAIRS limits an endpoint's share",
		 reason.text, iface->device->port.device, iface->device->limits.max_qp);
	return error;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **made)
{
	struct ol_verbs_iface *iface = iface_of(link);

	if (!ol_hca_port_reaches(&iface->device->port, peer))
		return -FI_EHOSTUNREACH;
	struct ol_rc_channel *channel = calloc(1, sizeof(*channel));
	struct ol_name *name = malloc(sizeof(*name));
	const unsigned access = param->flags & OL_CONN_NO_RDMA ? 0 : REMOTE_ACCESS;
	const int error = channel && name ? open_qp(iface, &channel->sq, access)
					  : ol_fail_system(ENOMEM, "make a channel");
	if (error || !channel || !name) {
		free(name);
		free(channel);
		return error;
	}
	const bool in_place = channel->sq.mlx5.ring && channel->sq.mlx5.bf->size;

	*name = *peer;
	channel->peer = name;
	channel->token = param->token;
	ol_mw_pool_init(&channel->mws);
	channel->common = (struct ol_verbs_channel){
		.channel = {.reserve = in_place ? reserve_direct : reserve,
			    .commit = in_place ? commit_direct : commit,
			    .drained = drained,
			    .unconfirmed = unconfirmed,
			    .frame_max = OL_BUFFER_SIZE,
			    .frame_best = OL_BUFFER_SIZE,
			    .gives = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_INTACT},
		.entry.key = channel->sq.qp->qp_num,
		.iface = iface,
	};
	const struct rc_conn_param ours = {
		.flush_word = {.address = (uintptr_t)&iface->tx.word,
			       .key = iface->tx.word_reg->remote_key},
		.qpn = channel->sq.qp->qp_num,
		.reads_served = reads_served(iface),
	};
	memset(param->bytes, 0, sizeof(param->bytes));
	memcpy(param->bytes, &ours, sizeof(ours));
	iface->rc.qp_count++;
	*made = &channel->common.channel;
	return 0;
}

/*
 * The code for a wait of 4.096 us * 2^code, between 67 ms and 1 s. All the tries fit in the peer
 * timeout, even on an adapter that waits twice as long as it is told. A channel that can be
 * replaced gives up after a second.
 */
static uint8_t acknowledgement_timeout(uint64_t peer_timeout, bool replaceable)
{
	uint8_t code = replaceable ? 15 : 18;

	while (code > 14 && (UINT64_C(4096) << code) * 2 * (RETRIES + 1) > peer_timeout)
		code--;
	return code;
}

static int join(struct ol_channel *base, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	struct ol_rc_channel *channel = channel_of(base);
	const struct ol_verbs_iface *iface = channel->common.iface;
	const struct ol_device *device = iface->device;
	struct rc_conn_param theirs;

	memcpy(&theirs, param->bytes, sizeof(theirs));
	if (!param->token || !ol_qpn_valid(theirs.qpn) || !theirs.reads_served)
		return ol_fail(FI_EINVAL, "a peer's rc parameters are malformed");
	/* Sequence numbers start from the tokens, so an earlier connection's packets do not fit. */
	const struct ibv_qp_attr attributes = {
		.rq_psn = param->token & OL_QPN_MASK,
		.sq_psn = channel->token & OL_QPN_MASK,
		.dest_qp_num = theirs.qpn,
		.max_rd_atomic =
			(uint8_t)ol_min(theirs.reads_served, device->limits.max_qp_init_rd_atom),
		.max_dest_rd_atomic = reads_served(iface),
		.timeout = acknowledgement_timeout(iface->host->settings->peer_timeout,
						   param->flags & OL_CONN_REPLACEABLE),
		.retry_cnt = RETRIES,
	};
	const int error = ol_rc_qp_connect(channel->sq.qp, &device->port, channel->peer, attributes,
					   OL_ARP_TRIES);
	if (error)
		return ol_fail_system(error, "connect a queue pair");
	channel->sq.flush_word = theirs.flush_word;
	channel->sq.sends_only = param->flags & OL_CONN_NO_RDMA;
	return 0;
}

static int permit(struct ol_channel *channel)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS, .qp_access_flags = REMOTE_ACCESS};
	const int error = ibv_modify_qp(channel_of(channel)->sq.qp, &attributes,
					IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);

	return error ? ol_fail_system(error, "let a peer use RDMA") : 0;
}

static int start(struct ol_channel *base)
{
	struct ol_rc_channel *channel = channel_of(base);
	struct ol_verbs_iface *iface = channel->common.iface;

	/* A destroyed queue pair may have had this one's number, and have left completions. */
	if (!ol_list_empty(&iface->rc.stopped))
		ol_verbs_iface_drain(iface);
	const int error = channel->sq.broken || iface->failed
				  ? -FI_ECONNRESET
				  : ol_verbs_iface_add(&channel->common);

	if (error)
		return error;
	free(channel->peer);
	channel->started = true;
	ol_list_append(&iface->rc.started, &channel->node);
	return 0;
}

static void reap_later(struct ol_verbs_iface *iface)
{
	if (!ol_timer_armed(&iface->rc.reap))
		ol_timer_arm(&iface->host->progress->timers, &iface->rc.reap,
			     ol_now() + REAP_DELAY);
}

/* A command to the adapter, so a work item gives it outside the baton. */
static void move_to_error(struct ol_rc_channel *channel)
{
	struct ol_progress *progress = channel->common.iface->host->progress;
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
	const bool in_item = progress->in_work_item;
	bool was_engine = false;

	if (in_item)
		ol_progress_unlock(progress, &was_engine);
	ibv_modify_qp(channel->sq.qp, &attributes, IBV_QP_STATE);
	if (in_item)
		ol_progress_relock(progress, was_engine);
}

/* A message that was arriving when the queue pair failed holds a receive until the adapter says. */
static void await_last_receive(struct ol_rc_channel *channel)
{
	const struct ol_verbs_iface *iface = channel->common.iface;
	struct ol_progress *progress = iface->host->progress;
	struct ol_device *device = iface->device;
	const uint64_t deadline = ol_now() + LAST_RECEIVE_PATIENCE;
	bool was_engine;

	/* Outside a work item the endpoint is closing, and its receives go too. */
	while (progress->in_work_item && !iface->failed && !device->lacks_last_wqe) {
		const bool late = ol_now() > deadline;

		ol_device_read_events(device);
		if (channel->sq.took_last_receive)
			return;
		device->lacks_last_wqe = late;
		ol_progress_unlock(progress, &was_engine);
		usleep(100);
		ol_progress_relock(progress, was_engine);
	}
}

static void stop(struct ol_channel *base)
{
	struct ol_rc_channel *channel = channel_of(base);
	struct ol_verbs_iface *iface = channel->common.iface;

	if (!channel->started) {
		ol_sq_silence(&channel->sq);
		return;
	}
	ol_verbs_iface_drain(iface);
	ol_sq_silence(&channel->sq);
	/*
	 * Destroying a queue pair may discard its completions, and the shared queue would lose
	 * those buffers. So it is made to stop receiving now, while they can still be polled.
	 */
	move_to_error(channel);
	await_last_receive(channel);
	ol_verbs_iface_drain(iface);
	ol_verbs_iface_remove(&channel->common);
	ol_list_unlink(&channel->node);
	ol_list_append(&iface->rc.stopped, &channel->node);
	reap_later(iface);
}

static void destroy(struct ol_channel *base)
{
	struct ol_rc_channel *channel = channel_of(base);

	ol_mw_pool_destroy(&channel->mws);
	ol_sq_close(&channel->sq);
	channel->common.iface->rc.qp_count--;
	if (channel->started) {
		/* Hands the channel over to `reap`. */
		atomic_store_explicit(&channel->destroyed, true, memory_order_release);
		return;
	}
	free(channel->peer);
	free(channel);
}

/* Frees destroyed channels, once the completion queue holds nothing of theirs. */
static void reap(struct ol_timer *timer)
{
	struct ol_verbs_iface *iface = ol_container_of(timer, struct ol_verbs_iface, rc.reap);
	struct ol_list dead;

	ol_list_init(&dead);
	ol_list_for_each_safe(node, &iface->rc.stopped) {
		struct ol_rc_channel *channel = ol_container_of(node, struct ol_rc_channel, node);

		if (atomic_load_explicit(&channel->destroyed, memory_order_acquire)) {
			ol_list_unlink(node);
			ol_list_append(&dead, node);
		}
	}
	ol_verbs_iface_drain(iface);
	ol_list_for_each_safe(node, &dead) {
		struct ol_rc_channel *channel = ol_container_of(node, struct ol_rc_channel, node);

		ol_sq_reclaim(&channel->sq);
		free(channel);
	}
	if (!ol_list_empty(&iface->rc.stopped))
		reap_later(iface);
}

void ol_rc_sweep(struct ol_verbs_iface *iface)
{
	ol_list_for_each(node, &iface->rc.started) {
		struct ol_rc_channel *channel = ol_container_of(node, struct ol_rc_channel, node);

		/*
		 * A queue that already awaits a completion may be stalled, and would only take a
		 * credit.
		 */
		if (channel->swept == ol_sq_serial(&channel->sq) &&
		    channel->sq.signalled == channel->sq.finished)
			ol_sq_force_signal(&channel->sq);
		channel->swept = ol_sq_serial(&channel->sq);
	}
}

void ol_rc_break_all(struct ol_verbs_iface *iface, const char *cause)
{
	ol_list_for_each(node, &iface->rc.started)
		ol_sq_break(&ol_container_of(node, struct ol_rc_channel, node)->sq, FI_ENETDOWN,
			    cause);
}

static int bind_mw(struct ol_channel *base, const struct ol_reg *reg, struct iovec memory,
		   unsigned access, struct ol_mw **made)
{
	struct ol_rc_channel *channel = channel_of(base);

	return ol_mw_bind(&channel->mws, &channel->common.iface->rc.windows, &channel->sq, reg,
			  memory, access, made);
}

static int invalidate(struct ol_channel *base, struct ol_mw *given, struct ol_rdma_req *notice)
{
	struct ol_rc_channel *channel = channel_of(base);

	return ol_mw_invalidate(&channel->mws, &channel->sq, given, notice);
}

static void release_mw(struct ol_channel *channel, struct ol_mw *mw)
{
	ol_mw_release(&channel_of(channel)->mws, mw);
}

static void invalidate_remote_mw(struct ol_channel *base, uint32_t key)
{
	struct ol_rc_channel *channel = channel_of(base);

	if (channel->common.iface->rc.link.remote_invalidation)
		ol_sq_invalidate_remote(&channel->sq, key);
}

/* What is left goes with the iface, when ud closes. */
static void close_link(struct ol_link *link)
{
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.reaches = reaches,
	.unreachable = unreachable,
	.create = create,
	.join = join,
	.start = start,
	.stop = stop,
	.destroy = destroy,
	.alive = alive,
};

static const struct ol_rdma_ops rdma_ops = {
	.post = post_rdma,
	.permit = permit,
	.find_reg = ol_rc_find_reg,
	.make_reg = ol_rc_make_reg,
	.share_reg = ol_rc_share_reg,
	.drop_reg = ol_rc_drop_reg,
	.bind_mw = bind_mw,
	.invalidate_mw = invalidate,
	.release_mw = release_mw,
	.invalidate_remote_mw = invalidate_remote_mw,
};

/* Each rank gets an equal share of the host's queue pairs, as far as it can lock their memory. */
static size_t qp_budget(const struct ol_verbs_iface *iface)
{
	const size_t share =
		ol_min(HOST_QPS, (size_t)iface->device->limits.max_qp / 2) / ol_local_size();
	const size_t lockable = ol_memlock_limit() / 4 / QP_BYTES;

	if (iface->host->settings->queue_pairs != SIZE_MAX)
		return iface->host->settings->queue_pairs;
	return ol_min(ol_max(ol_min(share, lockable), QPS_LEAST), QPS_MOST);
}

void ol_rc_open(struct ol_verbs_iface *iface)
{
	struct ol_rc *rc = &iface->rc;

	rc->link = (struct ol_link){
		.ops = &ops,
		.rdma = &rdma_ops,
		.host = iface->host,
		.kind = OL_LINK_RC,
		.serves_regions = !iface->device->rail && !iface->device->reopened,
		.rdma_max = ol_min(iface->device->port.message_max, RDMA_MAX),
		.staged_max = OL_STAGED_MAX,
		.remote_invalidation = iface->device->windows == OL_WINDOWS_REMOTE,
	};
	rc->qp_max = qp_budget(iface);
	ol_list_init(&rc->started);
	ol_list_init(&rc->stopped);
	ol_timer_init(&rc->reap, reap);
	ol_mw_maker_open(&rc->windows, iface->host->progress, iface->device->pd);
}

void ol_rc_close(struct ol_verbs_iface *iface)
{
	ol_timer_cancel(&iface->rc.reap);
	ol_mw_maker_close(&iface->rc.windows);
	ol_list_for_each_safe(node, &iface->rc.stopped)
		free(ol_container_of(node, struct ol_rc_channel, node));
}
