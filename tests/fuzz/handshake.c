/*
 * Two peers connect to an endpoint in any order and with any change. After a byte of traits, an
 * input is a series of steps, each two bytes and a string.
 */
#include <fcntl.h>

#include "proto/cm/cm_msg.h"
#include "tests/fuzz/endpoint.h"

enum {
	SECOND_PEER = 1 << 0,
	OVER_SHM = 1 << 1,
	HAS_SHM = 1 << 2,
	ANOTHER_USER = 1 << 3,
	WITHOUT_KEY = 1 << 4,
	IN_HASTE = 1 << 5, /* the endpoint gets no turn afterwards */
	FOR_A_LANE = 1 << 6,
	OF_RAILS = 1 << 7, /* the changes are to the sender's further rails */
};

static void send_cm_msg(unsigned manner, const void *message, size_t length)
{
	struct ol_link_host *host = &world.ep.host;

	if (!(manner & OVER_SHM)) {
		host->cm_msg_arrived(host, world.ep.links.of[OL_LINK_UDP][0], message, length,
				     NULL);
		return;
	}
	const struct ol_conn_fds fds = {.fd = {-1, -1},
					.reply = open("/dev/null", O_RDONLY | O_CLOEXEC),
					.sender = 1,
					.foreign = manner & ANOTHER_USER};

	host->cm_msg_arrived(host, world.ep.links.of[OL_LINK_SHM][0], message, length, &fds);
}

static void process_next(unsigned manner, enum ol_cm_msg_type type, struct input changes)
{
	const unsigned queued = world.ep.cm.queue_length, peers = world.ep.peers.count;
	struct ol_name name = strangers[manner & SECOND_PEER];

	name.lid = manner & ANOTHER_USER ? FOREIGN_MARK : 0;
	struct ol_cm_msg msg =
		world_cm_msg(&name, type, manner & HAS_SHM ? OL_LINK_SHM : OL_LINK_UDP);

	msg.lane = manner & FOR_A_LANE ? 1 : 0;
	if (manner & OF_RAILS)
		mutate(&msg.rails, sizeof(msg.rails), changes);
	else
		mutate(&msg, offsetof(struct ol_cm_msg, proof), changes);
	msg.from.lid = name.lid;
	world.domain.job_key[0] = !(manner & WITHOUT_KEY);
	world_prove(&msg);
	world.domain.job_key[0] = 1;
	send_cm_msg(manner, &msg, sizeof(msg));
	/* Neither a stranger nor a first word may cost memory. */
	if ((manner & WITHOUT_KEY) || msg.type == OL_CM_HELLO)
		assert(world.ep.cm.queue_length == queued && world.ep.peers.count == peers);
}

static void use_channel(unsigned manner, bool breaks, struct input string)
{
	const struct ol_peer *peer = world_peer(&strangers[manner & SECOND_PEER]);
	void *packet = copy_of(string, 0);

	if (peer && peer->conn.channel && breaks)
		peer->conn.bottom->fail(peer->conn.bottom->owner,
					string.length ? FI_EIO : FI_ENETDOWN, "it broke");
	else if (peer && peer->conn.channel)
		peer->conn.bottom->deliver(peer->conn.bottom->owner, packet, string.length);
	free(packet);
}

static void step(unsigned action, unsigned manner, struct input string)
{
	if (action <= OL_CM_RESET) {
		process_next(manner, action, string);
	} else if (action == 6) {
		const size_t zeros = manner & 128 ? sizeof(struct ol_cm_msg) : 0;
		void *message = copy_of(string, zeros);

		send_cm_msg(manner, message, string.length + zeros);
		free(message);
	} else if (action <= 8) {
		use_channel(manner, action == 8, string);
	} else if (action == 9) {
		world_post(2, take_pair(&string));
	} else if (action == 10) {
		world.refusals = take_byte(&string);
	} else if (action == 11) {
		world_run(take_pair(&string) * OL_MS);
	} else {
		ol_progress_pass(&world.domain.progress);
	}
	if (!(manner & IN_HASTE))
		world_run(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = {data, size};

	world_open(take_byte(&input) & (UNORDERED | DATAGRAM | SOCKET_NAMES));
	while (input.length) {
		const unsigned action = take_byte(&input) % 13;
		const unsigned manner = take_byte(&input);

		step(action, manner, take_string(&input));
	}
	world_close();
	return 0;
}
