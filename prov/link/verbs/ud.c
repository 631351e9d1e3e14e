/* The ud link: one queue pair for the handshake and for any number of peers. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "link/verbs/iface.h"

#define QKEY 0x6f6e6c64 /* "onld"; keys with the top bit set are privileged */
#define DEPTH 256
#define INLINE_DATA 188 /* with its headers, four of mlx5's 64-byte blocks */
#define LETTERS_MAX 1024
#define REPAIR_DELAY (10 * OL_MS)

struct ud_channel {
	struct ol_lane lane;
	struct ol_route *route;
	uint32_t peer_qpn;
	uint16_t latest; /* the serial number of its last frame */
};

struct letter {
	struct ol_list node;
	struct ol_name to;
	size_t length;
	char message[];
};

static struct ol_rail *rail_of(const struct ol_link *link)
{
	return ol_container_of(link, struct ol_rail, ud.link);
}

static struct ud_channel *channel_of(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ud_channel, lane.channel);
}

OL_INLINE void address(struct ol_rail *rail, struct ibv_ah *handle, uint32_t qpn)
{
	rail->sender.quick.wr.ud.ah = handle;
	rail->sender.quick.wr.ud.remote_qpn = qpn;
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	return ol_queue_reserve(&channel_of(channel)->lane.rail->ud.queue, length);
}

static void commit(struct ol_channel *base, size_t length, unsigned flags)
{
	struct ud_channel *channel = channel_of(base);
	struct ol_rail *rail = channel->lane.rail;

	address(rail, channel->route->handle, channel->peer_qpn);
	channel->latest = ol_queue_serial(&rail->ud.queue) + 1;
	ol_queue_commit(&rail->ud.queue, length, flags, channel->lane.peer_token);
}

static bool drained(struct ol_channel *base)
{
	const struct ud_channel *channel = channel_of(base);

	return ol_queue_passed(&channel->lane.rail->ud.queue, channel->latest);
}

static int post_message(struct ol_rail *rail, struct ibv_ah *handle, uint32_t qpn,
			const void *message, size_t length)
{
	void *room = ol_queue_reserve(&rail->ud.queue, length);

	if (!room)
		return -FI_EAGAIN;
	memcpy(room, message, length);
	address(rail, handle, qpn);
	ol_queue_commit(&rail->ud.queue, length, OL_FRAME_URGENT, 0);
	return 0;
}

static struct letter *take_letter(struct ol_ud *ud)
{
	struct letter *letter = ol_list_first(&ud->letters, struct letter, node);

	ol_list_remove(&letter->node);
	ud->letter_count--;
	return letter;
}

static void bound_routes(struct ol_ud *ud)
{
	if (ud->routes.retired && ol_queue_passed(&ud->queue, ud->last_by_retired))
		ol_routes_trim(&ud->routes);
	if (ol_routes_retire(&ud->routes)) {
		/* Now, because a nudge goes by the latest frame's route. */
		ol_queue_nudge(&ud->queue);
		ud->last_by_retired = ol_queue_serial(&ud->queue);
	}
}

/* Makes the route for the oldest letter, and sends that. If it cannot, the letter is lost. */
static void resolve(struct ol_chore *chore)
{
	struct ol_rail *rail = ol_container_of(chore, struct ol_rail, ud.resolve);
	struct ol_ud *ud = &rail->ud;
	struct letter *letter = take_letter(ud);
	struct ibv_ah *handle;
	bool was_engine;

	bound_routes(ud);
	if (ol_routes_find(&ud->routes, &letter->to, &handle) == -FI_ENOENT) {
		ol_task_step_out(rail->host->task, &was_engine);
		struct ol_route *route = ol_routes_get(&ud->routes, &letter->to);
		if (route)
			ol_routes_put(&ud->routes, route);
		ol_task_step_in(rail->host->task, was_engine);
	}
	if (!ol_routes_find(&ud->routes, &letter->to, &handle))
		post_message(rail, handle, letter->to.qpn, letter->message, letter->length);
	free(letter);
	if (ud->letter_count)
		ol_task_defer(rail->host->task, chore);
}

static int contact(struct ol_link *link, const struct ol_name *to, const void *message,
		   size_t length, const struct ol_offer_fds *fds)
{
	struct ol_rail *rail = rail_of(link);
	struct ol_ud *ud = &rail->ud;
	struct ibv_ah *handle;

	if (!ol_hca_port_reaches(&rail->device->port, to))
		return -FI_EHOSTUNREACH;
	const int error = ol_routes_find(&ud->routes, to, &handle);
	if (error != -FI_ENOENT)
		return error ? error : post_message(rail, handle, to->qpn, message, length);

	struct letter *letter =
		ud->letter_count < LETTERS_MAX ? malloc(sizeof(*letter) + length) : NULL;
	if (!letter)
		return -FI_EAGAIN;
	letter->to = *to;
	letter->length = length;
	memcpy(letter->message, message, length);
	ol_list_append(&ud->letters, &letter->node);
	ud->letter_count++;
	ol_task_defer(rail->host->task, &ud->resolve);
	return 0;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return ol_hca_port_reaches(&rail_of(link)->device->port, peer);
}

/* The names hold all that the two ends need, so an offer is only its token. */
static int create(struct ol_link *link, const struct ol_name *peer, struct ol_offer *offer,
		  struct ol_offer_fds *fds, struct ol_channel **made)
{
	struct ol_rail *rail = rail_of(link);

	if (!reaches(link, peer))
		return -FI_EHOSTUNREACH;
	struct ud_channel *channel = calloc(1, sizeof(*channel));
	if (!channel)
		return ol_fail_system(ENOMEM, "make a channel");
	channel->route = ol_routes_get(&rail->ud.routes, peer);
	if (!channel->route) {
		free(channel);
		return -FI_EHOSTUNREACH;
	}
	const uint32_t mtu = ol_mtu_bytes(ol_hca_port_path_mtu(&rail->device->port, peer));
	channel->lane = (struct ol_lane){
		.channel = {.reserve = reserve,
			    .commit = commit,
			    .drained = drained,
			    .frame_max = mtu,
			    .frame_best = mtu,
			    .gives = OL_INTACT},
		.entry.key = ol_lane_key(offer->token, rail->ud_qpn),
		.rail = rail,
	};
	channel->peer_qpn = peer->qpn;
	memset(offer->bytes, 0, sizeof(offer->bytes));
	*made = &channel->lane.channel;
	return 0;
}

static int join(struct ol_channel *channel, const struct ol_offer *offer,
		const struct ol_offer_fds *fds)
{
	if (!offer->token)
		return ol_fail(FI_EINVAL, "a peer's ud offer has no token");
	channel_of(channel)->lane.peer_token = offer->token;
	return 0;
}

static int start(struct ol_channel *channel)
{
	return ol_rail_add(&channel_of(channel)->lane);
}

static void stop(struct ol_channel *channel)
{
	struct ol_lane *lane = &channel_of(channel)->lane;

	ol_rail_drain(lane->rail);
	ol_rail_remove(lane);
}

static void destroy(struct ol_channel *base)
{
	struct ud_channel *channel = channel_of(base);

	ol_routes_put(&channel->lane.rail->ud.routes, channel->route);
	free(channel);
}

/* From any state. Returns 0 or an errno value. */
static int make_ready(const struct ol_rail *rail)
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
		.pkey_index = rail->device->port.pkey_index,
		.port_num = rail->device->port.number,
	};
	int error = 0;

	for (size_t i = rail->ud.queue.broken ? 0 : 1; i < ol_count_of(steps) && !error; i++) {
		attributes.qp_state = steps[i].state;
		error = ibv_modify_qp(rail->ud.queue.pair, &attributes,
				      IBV_QP_STATE | steps[i].fields);
	}
	return error;
}

/* The queue pair's number is in the endpoint's name, so it is reset rather than replaced. */
static void repair(struct ol_timer *timer)
{
	struct ol_rail *rail = ol_container_of(timer, struct ol_rail, ud.repair);

	/* A reset may discard completions, and their receive buffers with them. */
	ol_rail_drain(rail);
	const int error = make_ready(rail);
	if (error) {
		ol_fail_system(error, "reset the UD queue pair");
		ol_timer_arm(&rail->host->task->timers, timer, ol_now() + OL_SECOND);
		return;
	}
	ol_rail_drain(rail);
	ol_queue_reclaim(&rail->ud.queue);
	rail->ud.queue.broken = false;
}

/* To the channels this is only loss. */
static void fail(struct ol_queue *queue, int error, const char *cause)
{
	struct ol_rail *rail = ol_container_of(queue, struct ol_rail, ud.queue);
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

	ol_warn("ud: %s; resetting it", cause);
	ibv_modify_qp(queue->pair, &attributes, IBV_QP_STATE);
	ol_timer_arm(&rail->host->task->timers, &rail->ud.repair, ol_now() + REPAIR_DELAY);
}

static void close_link(struct ol_link *link)
{
	ol_rail_close(rail_of(link));
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.contact = contact,
	.reaches = reaches,
	.create = create,
	.join = join,
	.start = start,
	.stop = stop,
	.destroy = destroy,
};

int ol_ud_open(struct ol_rail *rail)
{
	const struct ibv_qp_init_attr attributes =
		ol_rail_pair_attributes(rail, IBV_QPT_UD, DEPTH, INLINE_DATA);
	struct ol_ud *ud = &rail->ud;
	const int error = ol_queue_open(&ud->queue, &rail->sender, &attributes, fail);

	if (error)
		return error;
	ud->link = (struct ol_link){.ops = &ops, .host = rail->host, .kind = OL_LINK_UD};
	ol_routes_open(&ud->routes, rail->device);
	ol_list_init(&ud->letters);
	ol_chore_init(&ud->resolve, resolve);
	ol_timer_init(&ud->repair, repair);
	rail->ud_qpn = ud->queue.pair->qp_num;
	rail->sender.quick.wr.ud.remote_qkey = QKEY;
	return make_ready(rail);
}

void ol_ud_close(struct ol_rail *rail)
{
	struct ol_ud *ud = &rail->ud;

	if (!ud->queue.pair)
		return;
	ol_chore_cancel(&ud->resolve);
	ol_timer_cancel(&ud->repair);
	ol_list_for_each_safe(node, &ud->letters)
		free(ol_container_of(node, struct letter, node));
	ibv_destroy_qp(ud->queue.pair);
	ol_routes_close(&ud->routes);
}
