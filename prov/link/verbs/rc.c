/* The rc link: a queue pair for each peer, with RDMA reads and writes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "link/verbs/iface.h"
#include "link/verbs/memlock.h"
#include "link/verbs/mr_cache.h"
#include "link/verbs/mw.h"

#define DEPTH 128
#define INLINE_DATA 220 /* with a write's headers, four of mlx5's 64-byte blocks */
#define READ_DEPTH_MAX 16
#define RDMA_MAX (1024 * OL_MIB)
#define RETRIES 6	  /* Soft-RoCE takes 7, the most, to mean for ever */
#define RETRY_FOR_EVER 7  /* when the receiver has no buffer: it may only be paused */
#define NO_BUFFER_PAUSE 8 /* the code for 0.16 ms */
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define REAP_DELAY (10 * OL_MS)

struct rc_conn_param {
	struct ol_flush_word flush_word;
	uint32_t qpn;
	uint8_t reads_served;
	uint8_t reserved[3];
};

_Static_assert(sizeof(struct rc_conn_param) == 24, "the parameters are part of the wire format");

struct rc_channel {
	struct ol_verbs_channel common;
	struct ol_sq sq;
	struct ol_mw_pool mws;
	union {
		struct ol_name *peer; /* until it has started */
		struct ol_list node;
	};
	uint16_t swept;	       /* the queue's serial number at the last sweep */
	uint16_t last_message; /* the serial number of the last frame with OL_FRAME_MESSAGE */
	bool started;
	atomic_bool destroyed;
};

_Static_assert(sizeof(struct rc_channel) <= 256, "an active peer must stay small");

static struct ol_verbs_iface *iface_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_verbs_iface, rc.link);
}

static struct rc_channel *channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct rc_channel, common.channel);
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	return ol_sq_reserve(&channel_of(channel)->sq, length);
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct rc_channel *channel = channel_of(base);

	if (flags & OL_FRAME_MESSAGE)
		channel->last_message = ol_sq_serial(&channel->sq) + 1;
	ol_sq_commit(&channel->sq, length, flags, channel->common.peer_token);
}

static bool unconfirmed(struct ol_channel *base)
{
	const struct rc_channel *channel = channel_of(base);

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
	struct rc_channel *channel = ol_container_of(sq, struct rc_channel, sq);

	if (channel->started)
		channel->common.channel.fail(channel->common.channel.owner, error, cause);
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	const struct ol_verbs_iface *iface = iface_of(link);
	const struct ol_settings *settings = link->host->settings;

	if (!ol_hca_port_reaches(&iface->device->port, peer))
		return false;
	if (iface->rc.qp_count < settings->queue_pairs || !ol_settings_allow(settings, OL_LINK_UD))
		return true;
	link->host->stats->fallbacks[OL_FALLBACK_QUEUE_PAIRS]++;
	return false;
}

static uint8_t reads_served(const struct ol_verbs_iface *iface)
{
	return (uint8_t)ol_min(iface->device->limits.max_qp_rd_atom, READ_DEPTH_MAX);
}

static int open_qp(struct ol_verbs_iface *iface, struct ol_sq *sq, unsigned access)
{
	const struct ibv_qp_init_attr shape =
		ol_verbs_iface_qp_attributes(iface, IBV_QPT_RC, DEPTH, INLINE_DATA);
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = access,
		.pkey_index = iface->device->port.pkey_index,
		.port_num = iface->device->port.number,
	};
	struct ol_reason reason;
	int error = ol_sq_open(sq, &iface->tx, &shape, fail);

	if (!error) {
		error = ibv_modify_qp(sq->qp, &attributes,
				      IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
					      IBV_QP_PORT);
		if (!error)
			return 0;
		ibv_destroy_qp(sq->qp);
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
	struct rc_channel *channel = calloc(1, sizeof(*channel));
	struct ol_name *name = malloc(sizeof(*name));
	const unsigned access = param->flags & OL_CONN_NO_RDMA ? 0 : REMOTE_ACCESS;
	const int error = channel && name ? open_qp(iface, &channel->sq, access)
					  : ol_fail_system(ENOMEM, "make a channel");
	if (error || !channel || !name) {
		free(name);
		free(channel);
		return error;
	}
	*name = *peer;
	channel->peer = name;
	channel->common = (struct ol_verbs_channel){
		.channel = {.reserve = reserve,
			    .commit = commit,
			    .drained = drained,
			    .unconfirmed = unconfirmed,
			    .frame_max = OL_BUFFER_SIZE,
			    .frame_best = OL_BUFFER_SIZE,
			    .gives = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_INTACT},
		.entry.key = ol_verbs_channel_key(param->token, channel->sq.qp->qp_num),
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
 * timeout, even on an adapter that waits twice as long as it is told.
 */
static uint8_t acknowledgement_timeout(uint64_t peer_timeout)
{
	uint8_t code = 18;

	while (code > 14 && (UINT64_C(4096) << code) * 2 * (RETRIES + 1) > peer_timeout)
		code--;
	return code;
}

static int join(struct ol_channel *base, const struct ol_conn_param *param,
		const struct ol_conn_fds *fds)
{
	struct rc_channel *channel = channel_of(base);
	const struct ol_verbs_iface *iface = channel->common.iface;
	const struct ol_device *device = iface->device;
	struct rc_conn_param theirs;

	memcpy(&theirs, param->bytes, sizeof(theirs));
	if (!param->token || !ol_qpn_valid(theirs.qpn) || !theirs.reads_served)
		return ol_fail(FI_EINVAL, "a peer's rc parameters are malformed");
	/* Sequence numbers start from the tokens, so an earlier connection's packets do not fit. */
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = ol_hca_port_path_mtu(&device->port, channel->peer),
		.rq_psn = param->token & OL_QPN_MASK,
		.sq_psn = channel->common.entry.key & OL_QPN_MASK,
		.dest_qp_num = theirs.qpn,
		.ah_attr = ol_hca_port_path(&device->port, channel->peer),
		.max_rd_atomic =
			(uint8_t)ol_min(theirs.reads_served, device->limits.max_qp_init_rd_atom),
		.max_dest_rd_atomic = reads_served(iface),
		.min_rnr_timer = NO_BUFFER_PAUSE,
		.timeout = acknowledgement_timeout(iface->host->settings->peer_timeout),
		.retry_cnt = RETRIES,
		.rnr_retry = RETRY_FOR_EVER,
	};
	int error = ibv_modify_qp(channel->sq.qp, &attributes,
				  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					  IBV_QP_MIN_RNR_TIMER);
	attributes.qp_state = IBV_QPS_RTS;
	if (!error)
		error = ibv_modify_qp(channel->sq.qp, &attributes,
				      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					      IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					      IBV_QP_MAX_QP_RD_ATOMIC);
	if (error)
		return ol_fail_system(error, "connect a queue pair");
	channel->common.peer_token = param->token;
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
	struct rc_channel *channel = channel_of(base);
	const int error =
		channel->sq.broken ? -FI_ECONNRESET : ol_verbs_iface_add(&channel->common);

	if (error)
		return error;
	free(channel->peer);
	channel->started = true;
	ol_list_append(&channel->common.iface->rc.started, &channel->node);
	return 0;
}

static void reap_later(struct ol_verbs_iface *iface)
{
	if (!ol_timer_armed(&iface->rc.reap))
		ol_timer_arm(&iface->host->progress->timers, &iface->rc.reap,
			     ol_now() + REAP_DELAY);
}

/* A command to the adapter, so a work item gives it outside the baton. */
static void move_to_error(struct rc_channel *channel)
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

static void stop(struct ol_channel *base)
{
	struct rc_channel *channel = channel_of(base);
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
	ol_verbs_iface_drain(iface);
	ol_verbs_iface_remove(&channel->common);
	ol_list_unlink(&channel->node);
	ol_list_append(&iface->rc.stopped, &channel->node);
	reap_later(iface);
}

static void destroy(struct ol_channel *base)
{
	struct rc_channel *channel = channel_of(base);

	ol_mw_pool_destroy(&channel->mws);
	const int error = ibv_destroy_qp(channel->sq.qp);
	if (error)
		ol_fail_system(error, "destroy a queue pair");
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
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		if (atomic_load_explicit(&channel->destroyed, memory_order_acquire)) {
			ol_list_unlink(node);
			ol_list_append(&dead, node);
		}
	}
	ol_verbs_iface_drain(iface);
	ol_list_for_each_safe(node, &dead) {
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		ol_sq_reclaim(&channel->sq);
		free(channel);
	}
	if (!ol_list_empty(&iface->rc.stopped))
		reap_later(iface);
}

void ol_rc_sweep(struct ol_verbs_iface *iface)
{
	ol_list_for_each(node, &iface->rc.started) {
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		if (channel->swept == ol_sq_serial(&channel->sq))
			ol_sq_force_signal(&channel->sq);
		channel->swept = ol_sq_serial(&channel->sq);
	}
}

void ol_rc_break_all(struct ol_verbs_iface *iface, const char *cause)
{
	ol_list_for_each(node, &iface->rc.started)
		ol_sq_break(&ol_container_of(node, struct rc_channel, node)->sq, FI_EIO, cause);
}

/* Whether a peer's access must end before the registration does. */
static bool must_revoke(const struct ol_link *link, unsigned access)
{
	return (access & (OL_REG_REMOTE_READ | OL_REG_REMOTE_WRITE)) &&
	       link->host->settings->revoke_keys;
}

static unsigned by_window(unsigned access)
{
	return OL_REG_MW_BIND | (access & OL_REG_REMOTE_WRITE ? OL_REG_LOCAL_WRITE : 0);
}

static struct ol_reg *find_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	if (must_revoke(link, access) && length > OL_MW_MAX)
		return NULL;
	return ol_mr_cache_find(iface_of(link)->device->pd, memory, length,
				must_revoke(link, access) ? by_window(access) : access);
}

/* Where no window will do, as on read-only memory, the registration ends with the transfer. */
static struct ol_reg *make_revocable(const struct ol_device *device, const void *memory,
				     size_t length, unsigned access)
{
	const bool caches = device->unmaps.fd >= 0;
	struct ol_reg *reg =
		caches && length <= OL_MW_MAX &&
				ol_mw_is_supported(&device->limits, ol_verbs_release())
			? ol_mr_cache_make(device->pd, memory, length, by_window(access))
			: NULL;

	return reg ? reg : ol_reg_exact(device->pd, memory, length, access);
}

static struct ol_reg *make_reg(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;
	const struct ol_device *device = iface_of(link)->device;
	struct ol_reg *reg = must_revoke(link, access)
				     ? make_revocable(device, memory, length, access)
				     : ol_mr_cache_make(device->pd, memory, length, access);
	struct ol_reason reason;

	if (!reg && !atomic_flag_test_and_set(&told)) {
		ol_explain_verbs(&reason, errno, "register a buffer");
		ol_warn("%zu bytes are copied in pieces: %s", length, reason.text);
	}
	return reg;
}

static void drop_reg(struct ol_link *link, struct ol_reg *reg)
{
	if (reg->exclusive)
		ol_reg_release(reg);
	else if (ol_mr_cache_drop(reg))
		ol_progress_defer(link->host->progress, &iface_of(link)->device->purge);
}

static int bind_mw(struct ol_channel *base, const struct ol_reg *reg, struct iovec memory,
		   unsigned access, struct ol_mw **made)
{
	struct rc_channel *channel = channel_of(base);

	return ol_mw_bind(&channel->mws, &channel->common.iface->rc.windows, &channel->sq, reg,
			  memory, access, made);
}

static int invalidate(struct ol_channel *base, struct ol_mw *given, struct ol_rdma_req *notice)
{
	struct rc_channel *channel = channel_of(base);

	return ol_mw_invalidate(&channel->mws, &channel->sq, given, notice);
}

/* What is left goes with the iface, when ud closes. */
static void close_link(struct ol_link *link)
{
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.reaches = reaches,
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
	.find_reg = find_reg,
	.make_reg = make_reg,
	.drop_reg = drop_reg,
	.bind_mw = bind_mw,
	.invalidate_mw = invalidate,
};

void ol_rc_open(struct ol_verbs_iface *iface)
{
	struct ol_rc *rc = &iface->rc;

	rc->link = (struct ol_link){
		.ops = &ops,
		.rdma = &rdma_ops,
		.host = iface->host,
		.kind = OL_LINK_RC,
		.rdma_max = ol_min(iface->device->port.message_max, RDMA_MAX),
		.staged_max = OL_BUFFER_SIZE,
	};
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
		free(ol_container_of(node, struct rc_channel, node));
}
