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
#define COPY_MAX (1024 * OL_MIB)
#define RETRIES 6	  /* Soft-RoCE takes 7, the most, to mean for ever */
#define RETRY_FOR_EVER 7  /* when the receiver has no buffer: it may only be paused */
#define NO_BUFFER_PAUSE 8 /* the code for 0.16 ms */
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define BURY_DELAY (10 * OL_MS)

struct rc_offer {
	struct ol_flush_word flush_word;
	uint32_t qpn;
	uint8_t reads_served;
	uint8_t reserved[3];
};

_Static_assert(sizeof(struct rc_offer) == 24, "offers are part of the wire format");

struct rc_channel {
	struct ol_lane lane;
	struct ol_queue queue;
	struct ol_grants grants;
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

static struct ol_rail *rail_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_rail, rc.link);
}

static struct rc_channel *channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct rc_channel, lane.channel);
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	return ol_queue_reserve(&channel_of(channel)->queue, length);
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct rc_channel *channel = channel_of(base);

	if (flags & OL_FRAME_MESSAGE)
		channel->last_message = ol_queue_serial(&channel->queue) + 1;
	ol_queue_commit(&channel->queue, length, flags, channel->lane.peer_token);
}

static bool unconfirmed(struct ol_channel *base)
{
	const struct rc_channel *channel = channel_of(base);

	return ol_queue_awaits(&channel->queue, channel->last_message);
}

static bool drained(struct ol_channel *channel)
{
	struct ol_queue *queue = &channel_of(channel)->queue;

	/* A probe is no frame. If it counted, whoever probes until drained would never stop. */
	return ol_queue_outstanding(queue) == queue->probing ||
	       ol_queue_passed(queue, ol_queue_serial(queue));
}

static int copy(struct ol_channel *channel, struct ol_copy *request)
{
	return ol_queue_copy(&channel_of(channel)->queue, request);
}

/* A process's queue pairs end with it, and the probe then fails the channel. */
static bool alive(struct ol_channel *channel)
{
	struct ol_queue *queue = &channel_of(channel)->queue;

	if (ol_queue_outstanding(queue)) {
		ol_queue_nudge(queue);
	} else {
		ol_queue_probe(queue);
		queue->probing = ol_queue_outstanding(queue);
	}
	return !queue->broken;
}

static void fail(struct ol_queue *queue, int error, const char *cause)
{
	struct rc_channel *channel = ol_container_of(queue, struct rc_channel, queue);

	if (channel->started)
		channel->lane.channel.fail(channel->lane.channel.owner, error, cause);
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	const struct ol_rail *rail = rail_of(link);
	const struct ol_settings *settings = link->host->settings;

	if (!ol_hca_port_reaches(&rail->device->port, peer))
		return false;
	if (rail->rc.pairs < settings->queue_pairs || !ol_settings_allow(settings, OL_LINK_UD))
		return true;
	link->host->stats->fallbacks[OL_FALLBACK_QUEUE_PAIRS]++;
	return false;
}

static uint8_t reads_served(const struct ol_rail *rail)
{
	return (uint8_t)ol_min(rail->device->limits.max_qp_rd_atom, READ_DEPTH_MAX);
}

static int open_pair(struct ol_rail *rail, struct ol_queue *queue, unsigned access)
{
	const struct ibv_qp_init_attr shape =
		ol_rail_pair_attributes(rail, IBV_QPT_RC, DEPTH, INLINE_DATA);
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = access,
		.pkey_index = rail->device->port.pkey_index,
		.port_num = rail->device->port.number,
	};
	struct ol_reason reason;
	int error = ol_queue_open(queue, &rail->sender, &shape, fail);

	if (!error) {
		error = ibv_modify_qp(queue->pair, &attributes,
				      IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
					      IBV_QP_PORT);
		if (!error)
			return 0;
		ibv_destroy_qp(queue->pair);
	}
	error = ol_explain_verbs(&reason, error, "make another queue pair");
	ol_alert("%s; %s has at most %d, and FI_ONLOAD_QUEUE_PAIRS limits an endpoint's share",
		 reason.text, rail->device->port.device, rail->device->limits.max_qp);
	return error;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_offer *offer,
		  struct ol_offer_fds *fds, struct ol_channel **made)
{
	struct ol_rail *rail = rail_of(link);

	if (!ol_hca_port_reaches(&rail->device->port, peer))
		return -FI_EHOSTUNREACH;
	struct rc_channel *channel = calloc(1, sizeof(*channel));
	struct ol_name *name = malloc(sizeof(*name));
	const unsigned access = offer->flags & OL_OFFER_NO_RDMA ? 0 : REMOTE_ACCESS;
	const int error = channel && name ? open_pair(rail, &channel->queue, access)
					  : ol_fail_system(ENOMEM, "make a channel");
	if (error || !channel || !name) {
		free(name);
		free(channel);
		return error;
	}
	*name = *peer;
	channel->peer = name;
	channel->lane = (struct ol_lane){
		.channel = {.reserve = reserve,
			    .commit = commit,
			    .drained = drained,
			    .unconfirmed = unconfirmed,
			    .frame_max = OL_BUFFER_SIZE,
			    .frame_best = OL_BUFFER_SIZE,
			    .gives = OL_RELIABLE | OL_NO_DUPLICATES | OL_ORDERED | OL_INTACT},
		.entry.key = ol_lane_key(offer->token, channel->queue.pair->qp_num),
		.rail = rail,
	};
	const struct rc_offer ours = {
		.flush_word = {.address = (uintptr_t)&rail->sender.word,
			       .key = rail->sender.word_pin->remote_key},
		.qpn = channel->queue.pair->qp_num,
		.reads_served = reads_served(rail),
	};
	memset(offer->bytes, 0, sizeof(offer->bytes));
	memcpy(offer->bytes, &ours, sizeof(ours));
	rail->rc.pairs++;
	*made = &channel->lane.channel;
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

static int join(struct ol_channel *base, const struct ol_offer *offer,
		const struct ol_offer_fds *fds)
{
	struct rc_channel *channel = channel_of(base);
	const struct ol_rail *rail = channel->lane.rail;
	const struct ol_device *device = rail->device;
	struct rc_offer theirs;

	memcpy(&theirs, offer->bytes, sizeof(theirs));
	if (!offer->token || !ol_qpn_valid(theirs.qpn) || !theirs.reads_served)
		return ol_fail(FI_EINVAL, "a peer's rc offer is malformed");
	/* Sequence numbers start from the tokens, so an earlier connection's packets do not fit. */
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = ol_hca_port_path_mtu(&device->port, channel->peer),
		.rq_psn = offer->token & OL_QPN_MASK,
		.sq_psn = channel->lane.entry.key & OL_QPN_MASK,
		.dest_qp_num = theirs.qpn,
		.ah_attr = ol_hca_port_path(&device->port, channel->peer),
		.max_rd_atomic =
			(uint8_t)ol_min(theirs.reads_served, device->limits.max_qp_init_rd_atom),
		.max_dest_rd_atomic = reads_served(rail),
		.min_rnr_timer = NO_BUFFER_PAUSE,
		.timeout = acknowledgement_timeout(rail->host->settings->peer_timeout),
		.retry_cnt = RETRIES,
		.rnr_retry = RETRY_FOR_EVER,
	};
	int error = ibv_modify_qp(channel->queue.pair, &attributes,
				  IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					  IBV_QP_MIN_RNR_TIMER);
	attributes.qp_state = IBV_QPS_RTS;
	if (!error)
		error = ibv_modify_qp(channel->queue.pair, &attributes,
				      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					      IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					      IBV_QP_MAX_QP_RD_ATOMIC);
	if (error)
		return ol_fail_system(error, "connect a queue pair");
	channel->lane.peer_token = offer->token;
	channel->queue.flush_word = theirs.flush_word;
	channel->queue.sends_only = offer->flags & OL_OFFER_NO_RDMA;
	return 0;
}

static int permit(struct ol_channel *channel)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTS, .qp_access_flags = REMOTE_ACCESS};
	const int error = ibv_modify_qp(channel_of(channel)->queue.pair, &attributes,
					IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);

	return error ? ol_fail_system(error, "let a peer use RDMA") : 0;
}

static int start(struct ol_channel *base)
{
	struct rc_channel *channel = channel_of(base);
	const int error = channel->queue.broken ? -FI_ECONNRESET : ol_rail_add(&channel->lane);

	if (error)
		return error;
	free(channel->peer);
	channel->started = true;
	ol_list_append(&channel->lane.rail->rc.started, &channel->node);
	return 0;
}

static void bury_later(struct ol_rail *rail)
{
	if (!ol_timer_armed(&rail->rc.bury))
		ol_timer_arm(&rail->host->task->timers, &rail->rc.bury, ol_now() + BURY_DELAY);
}

/* A command to the adapter, so a chore gives it outside the baton. */
static void move_to_error(struct rc_channel *channel)
{
	struct ol_task *task = channel->lane.rail->host->task;
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
	const bool in_chore = task->chore_running;
	bool was_engine = false;

	if (in_chore)
		ol_task_step_out(task, &was_engine);
	ibv_modify_qp(channel->queue.pair, &attributes, IBV_QP_STATE);
	if (in_chore)
		ol_task_step_in(task, was_engine);
}

static void stop(struct ol_channel *base)
{
	struct rc_channel *channel = channel_of(base);
	struct ol_rail *rail = channel->lane.rail;

	if (!channel->started) {
		ol_queue_silence(&channel->queue);
		return;
	}
	ol_rail_drain(rail);
	ol_queue_silence(&channel->queue);
	/*
	 * Destroying a queue pair may discard its completions, and the shared queue would lose
	 * those buffers. So it is made to stop receiving now, while they can still be polled.
	 */
	move_to_error(channel);
	ol_rail_drain(rail);
	ol_rail_remove(&channel->lane);
	ol_list_unlink(&channel->node);
	ol_list_append(&rail->rc.stopped, &channel->node);
	bury_later(rail);
}

static void destroy(struct ol_channel *base)
{
	struct rc_channel *channel = channel_of(base);

	ol_grants_destroy(&channel->grants);
	const int error = ibv_destroy_qp(channel->queue.pair);
	if (error)
		ol_fail_system(error, "destroy a queue pair");
	channel->lane.rail->rc.pairs--;
	if (channel->started) {
		/* Hands the channel over to `bury`. */
		atomic_store_explicit(&channel->destroyed, true, memory_order_release);
		return;
	}
	free(channel->peer);
	free(channel);
}

/* Frees destroyed channels, once the completion queue holds nothing of theirs. */
static void bury(struct ol_timer *timer)
{
	struct ol_rail *rail = ol_container_of(timer, struct ol_rail, rc.bury);
	struct ol_list dead;

	ol_list_init(&dead);
	ol_list_for_each_safe(node, &rail->rc.stopped) {
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		if (atomic_load_explicit(&channel->destroyed, memory_order_acquire)) {
			ol_list_unlink(node);
			ol_list_append(&dead, node);
		}
	}
	ol_rail_drain(rail);
	ol_list_for_each_safe(node, &dead) {
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		ol_queue_reclaim(&channel->queue);
		free(channel);
	}
	if (!ol_list_empty(&rail->rc.stopped))
		bury_later(rail);
}

void ol_rc_sweep(struct ol_rail *rail)
{
	ol_list_for_each(node, &rail->rc.started) {
		struct rc_channel *channel = ol_container_of(node, struct rc_channel, node);

		if (channel->swept == ol_queue_serial(&channel->queue))
			ol_queue_nudge(&channel->queue);
		channel->swept = ol_queue_serial(&channel->queue);
	}
}

void ol_rc_break_all(struct ol_rail *rail, const char *cause)
{
	ol_list_for_each(node, &rail->rc.started)
		ol_queue_break(&ol_container_of(node, struct rc_channel, node)->queue, FI_EIO,
			       cause);
}

/* Whether a pin's remote access must end before its registration does. */
static bool must_revoke(const struct ol_link *link, unsigned access)
{
	return (access & (OL_PIN_REMOTE_READ | OL_PIN_REMOTE_WRITE)) &&
	       link->host->settings->revoke_keys;
}

static unsigned by_grants(unsigned access)
{
	return OL_PIN_GRANTS | (access & OL_PIN_REMOTE_WRITE ? OL_PIN_LOCAL_WRITE : 0);
}

static struct ol_pin *find_pin(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	if (must_revoke(link, access) && length > OL_GRANT_MAX)
		return NULL;
	return ol_cache_find(rail_of(link)->device->pd, memory, length,
			     must_revoke(link, access) ? by_grants(access) : access);
}

/* Where no window will do, as on read-only memory, the registration ends with the transfer. */
static struct ol_pin *make_revocable(const struct ol_device *device, const void *memory,
				     size_t length, unsigned access)
{
	const bool caches = device->unmaps.fd >= 0;
	struct ol_pin *pin = caches && length <= OL_GRANT_MAX &&
					     ol_grants_work(&device->limits, ol_verbs_release())
				     ? ol_cache_make(device->pd, memory, length, by_grants(access))
				     : NULL;

	return pin ? pin : ol_pin_exact(device->pd, memory, length, access);
}

static struct ol_pin *make_pin(struct ol_link *link, const void *memory, size_t length,
			       unsigned access)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;
	const struct ol_device *device = rail_of(link)->device;
	struct ol_pin *pin = must_revoke(link, access)
				     ? make_revocable(device, memory, length, access)
				     : ol_cache_make(device->pd, memory, length, access);
	struct ol_reason reason;

	if (!pin && !atomic_flag_test_and_set(&told)) {
		ol_explain_verbs(&reason, errno, "register a buffer");
		ol_warn("%zu bytes are copied in pieces: %s", length, reason.text);
	}
	return pin;
}

static void drop_pin(struct ol_link *link, struct ol_pin *pin)
{
	if (pin->exclusive)
		ol_pin_release(pin);
	else if (ol_cache_drop(pin))
		ol_task_defer(link->host->task, &rail_of(link)->device->purge);
}

static int grant(struct ol_channel *base, const struct ol_pin *pin, struct iovec memory,
		 unsigned access, struct ol_grant **made)
{
	struct rc_channel *channel = channel_of(base);

	return ol_grants_open(&channel->grants, &channel->lane.rail->rc.windows, &channel->queue,
			      pin, memory, access, made);
}

static int revoke_grant(struct ol_channel *base, struct ol_grant *given, struct ol_copy *notice)
{
	struct rc_channel *channel = channel_of(base);

	return ol_grants_shut(&channel->grants, &channel->queue, given, notice);
}

/* What is left goes with the rail, when ud closes. */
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
	.copy = copy,
	.permit = permit,
	.find_pin = find_pin,
	.make_pin = make_pin,
	.drop_pin = drop_pin,
	.grant = grant,
	.revoke = revoke_grant,
};

void ol_rc_open(struct ol_rail *rail)
{
	struct ol_rc *rc = &rail->rc;

	rc->link = (struct ol_link){
		.ops = &ops,
		.host = rail->host,
		.kind = OL_LINK_RC,
		.copy_max = ol_min(rail->device->port.message_max, COPY_MAX),
		.staged_max = OL_BUFFER_SIZE,
	};
	ol_list_init(&rc->started);
	ol_list_init(&rc->stopped);
	ol_timer_init(&rc->bury, bury);
	ol_window_maker_open(&rc->windows, rail->host->task, rail->device->pd);
}

void ol_rc_close(struct ol_rail *rail)
{
	ol_timer_cancel(&rail->rc.bury);
	ol_window_maker_close(&rail->rc.windows);
	ol_list_for_each_safe(node, &rail->rc.stopped)
		free(ol_container_of(node, struct rc_channel, node));
}
