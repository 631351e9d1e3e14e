/*
 * A connected peer sends any frames, while operations are posted, regions closed and paths broken.
 * After a byte of traits, an input is a series of steps, each two bytes and a string.
 */
#include "proto/post.h"
#include "tests/fuzz/endpoint.h"

#define IN_HASTE 128 /* of an action: the endpoint gets no turn afterwards */
#define ON_LANE 64
#define SHUTS_DOWN 100 /* choices */
#define REJECTS 101
#define BREAKS 200 /* of a choice, from which on the path breaks */

/* Returns the peer or its lane, or NULL if that has no channel. */
static struct ol_peer *connected(bool lane)
{
	struct ol_peer *peer = world_peer(strangers);

	if (peer && lane)
		peer = peer->lanes ? peer->lanes->all[OL_RAILS_MAX] : NULL;
	return peer && peer->conn.channel ? peer : NULL;
}

/* `taken` is how many of the saved frames the peer claims to have. */
static void connect_peer(bool lane, unsigned taken)
{
	const struct ol_peer *peer = world_peer(strangers);
	const struct ol_peer *old =
		lane && peer && peer->lanes ? peer->lanes->all[OL_RAILS_MAX] : NULL;
	struct ol_cm_msg msg = world_cm_msg(strangers, OL_CM_CONFIRM, OL_LINK_UDP);

	msg.flags |= OL_CM_NATIVE_KEYS;
	msg.param.token = (uint32_t)ol_random() | 1;
	msg.frames_taken = peer ? peer->session.replay.first + taken : 0;
	msg.lane = lane;
	if (lane)
		msg.cookie = ol_cookie_make(&world.ep, &msg, old ? old->conn.remote_token : 0);
	world_prove(&msg);
	world.ep.host.cm_msg_arrived(&world.ep.host, world.ep.links.of[OL_LINK_UDP][0], &msg,
				     sizeof(msg), NULL);
	world_run(0);
}

static void break_path(unsigned taken)
{
	struct ol_peer *peer = connected(false);

	if (peer)
		peer->conn.bottom->fail(peer->conn.bottom->owner, FI_ENETDOWN, "it broke");
	world_run(0);
	connect_peer(false, taken);
}

/* Ids from 1 to 8 stand for the peer's operations by age, which the fuzzer would seldom guess. */
static void aim(struct ol_peer *peer, struct ol_wire_header *header)
{
	uint32_t age = 0;

	ol_list_for_each(node, &peer->ops) {
		if (++age == header->id && age <= 8) {
			header->id = ol_container_of(node, struct ol_op, held)->id;
			return;
		}
	}
}

static void deliver(bool lane, struct input string, size_t zeros)
{
	if (!connected(lane))
		connect_peer(lane, 0);
	struct ol_peer *peer = connected(lane);
	void *frame = copy_of(string, zeros);

	if (peer) {
		if (string.length >= sizeof(struct ol_wire_header) && *string.bytes >= OL_CTS)
			aim(peer, frame);
		/* Likewise the nonce 0 stands for the right one. */
		if (string.length >= sizeof(struct ol_wire_connect) && *string.bytes == OL_CONNECT)
			((struct ol_wire_connect *)frame)->nonce ^= world.connected.nonce;
		peer->conn.channel->deliver(peer, frame, string.length + zeros);
	}
	free(frame);
}

static void step(unsigned action, bool lane, unsigned choice, struct input string)
{
	if (action <= 2)
		deliver(lane, string, action ? 0 : choice * choice / 8);
	else if (action == 3)
		world_post(choice, take_pair(&string));
	else if (action == 4)
		links_end_copy(choice < 200 ? 0 : FI_EACCES);
	else if (action == 5)
		world.refusals = choice & (NO_ROOM | NO_REGS | NO_COPIES);
	else if (action == 6 && choice < REGIONS)
		world_close_region(choice);
	else if (action == 6 && choice < REGIONS + POSTS_MAX)
		ol_ep_cancel(&world.ep, &world.posts[choice - REGIONS]);
	else if (action == 6 && choice == SHUTS_DOWN && world.connected.rx)
		ol_connected_shut_down(&world.connected, false);
	else if (action == 6 && choice == REJECTS && world.request.session)
		ol_listener_answer(&world.ep, &world.request, OL_CONNECT_REJECT, OL_NO_DATA);
	else if (action == 6 && choice >= BREAKS)
		break_path(choice - BREAKS);
	else
		world_run(OL_US << choice % 26);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = {data, size};

	const unsigned traits = take_byte(&input) & ~SOCKET_NAMES;

	world_open(traits & LISTENER ? traits & ~DATAGRAM : traits);
	deliver(false, (struct input){(uint8_t[12]){OL_PONG}, 12}, 0);
	while (input.length) {
		const unsigned action = take_byte(&input);
		const unsigned choice = take_byte(&input);

		step(action % 8, action & ON_LANE, choice, take_string(&input));
		if (!(action & IN_HASTE))
			world_run(0);
	}
	world_close();
	return 0;
}
