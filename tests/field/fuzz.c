/*
 * A libFuzzer target for the handshake, the protocols' frames and the settings. A port runs over a
 * mock link that sends nothing anywhere. The first byte of an input chooses between a setting and a
 * script, whose steps are each a kind, a length and that many bytes.
 */
#include <stdlib.h>
#include <unistd.h>

#include <rdma/fi_domain.h>

#include "link/udp/udp.h"
#include "proto/connect.h"
#include "proto/greeting.h"
#include "proto/rma.h"

#define BUFFER_SIZE 20000
#define REGION_SIZE 200
#define BUFFERS_MAX 32

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct ol_name their_name = {.version = OL_NAME_VERSION, .incarnation = 7};
static struct ol_link mock;
static struct ol_greeting last_greeting;
static bool is_full;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void *reserve(struct ol_channel *channel, size_t length)
{
	static _Alignas(8) char frame[BUFFER_SIZE];

	require(length <= channel->frame_max);
	return is_full ? NULL : frame;
}

static void commit(struct ol_channel *channel, size_t length, unsigned flags)
{
}

static bool drained(struct ol_channel *channel)
{
	return true;
}

static int contact(struct ol_link *link, const struct ol_name *to, const void *message,
		   size_t length, const struct ol_offer_fds *fds)
{
	memcpy(&last_greeting, message, sizeof(last_greeting));
	return 0;
}

static bool reaches(const struct ol_link *link, const struct ol_name *peer)
{
	return true;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_offer *offer,
		  struct ol_offer_fds *fds, struct ol_channel **channel)
{
	*channel = malloc(sizeof(**channel));
	require(*channel);
	**channel = (struct ol_channel){.reserve = reserve,
					.commit = commit,
					.drained = drained,
					.frame_max = BUFFER_SIZE,
					.frame_best = BUFFER_SIZE,
					.gives = OL_IN_ORDER};
	return 0;
}

static int join(struct ol_channel *channel, const struct ol_offer *offer,
		const struct ol_offer_fds *fds)
{
	return offer->bytes[0] ? -FI_EINVAL : 0;
}

static int start(struct ol_channel *channel)
{
	return 0;
}

static void stop(struct ol_channel *channel)
{
}

static void destroy(struct ol_channel *channel)
{
	free(channel);
}

static int read_now(struct ol_channel *channel, void *local, uint64_t remote, size_t length)
{
	memset(local, 1, length);
	return remote % 2 ? -FI_EACCES : 0;
}

static void close_link(struct ol_link *link)
{
}

/* Takes the place of the real link when the program is linked. */
int ol_udp_open(struct ol_link_host *host, const union ol_sockaddr *address, struct ol_link **link)
{
	static const struct ol_link_ops ops = {.close = close_link,
					       .contact = contact,
					       .reaches = reaches,
					       .create = create,
					       .join = join,
					       .start = start,
					       .stop = stop,
					       .destroy = destroy,
					       .read_now = read_now};

	mock = (struct ol_link){.ops = &ops, .host = host, .kind = OL_LINK_UDP};
	*link = &mock;
	return 0;
}

static struct world {
	struct ol_core core;
	struct ol_port port;
	struct ol_directory directory;
	struct ol_receive_queue queue;
	struct ol_rx rx;
	struct ol_region region;
	struct ol_counter transmits;
	fi_addr_t address;
	uint64_t posted;
	void *buffers[BUFFERS_MAX];
	size_t buffer_count;
} world;

static struct ol_peer *them(void)
{
	return ol_peer_find(&world.port, their_name.incarnation);
}

static void run_chores(void)
{
	for (int i = 0; i < 4; i++)
		ol_task_pass(&world.core.task);
}

/* A greeting that would be valid now, with the bytes taken in pairs as places and changes. */
static void greet(uint8_t type, const uint8_t *changes, size_t length)
{
	const struct ol_peer *peer = them();
	struct ol_greeting greeting = ol_greeting_make(&world.port, type, &world.port.host.name, 1);

	greeting.from = their_name;
	greeting.link = OL_LINK_UDP;
	greeting.links = 1 << OL_LINK_UDP;
	greeting.offer.token = 5;
	greeting.echo = peer ? peer->token : 0;
	if (peer && peer->handshake)
		greeting.nonce = peer->handshake->nonce;
	greeting.cookie = ol_cookie_make(&world.port, &greeting, peer ? peer->remote_token : 0);
	for (size_t i = 0; i + 1 < length; i += 2)
		((uint8_t *)&greeting)[changes[i]] ^= changes[i + 1];
	/* This adds the proof, as a peer that has the key would. */
	ol_greeting_send(&world.port, &mock, &their_name, &greeting, NULL);
	greeting = last_greeting;
	world.port.host.contacted(&world.port.host, &mock, &greeting, sizeof(greeting), NULL);
}

/* From a block of its own length, so that reading past its end is caught. */
static void deliver(const uint8_t *bytes, size_t length)
{
	struct ol_peer *peer = them();
	void *frame = peer && peer->channel ? malloc(length) : NULL;

	if (frame)
		ol_peer_deliver(peer, memcpy(frame, bytes, length), length);
	free(frame);
}

static void post(uint8_t choice, size_t length)
{
	static const uint64_t kinds[] = {
		FI_RECV | FI_MSG, FI_RECV | FI_TAGGED, FI_SEND | FI_MSG,     FI_RMA | FI_WRITE,
		FI_RMA | FI_READ, FI_ATOMIC | FI_READ, FI_ATOMIC | FI_WRITE, FI_SEND | FI_TAGGED};
	struct ol_request request = {
		.kind = kinds[choice % 8],
		.address = world.address,
		.counter = &world.transmits,
		.datatype = FI_UINT8,
		.operation = FI_SUM,
		.range_count = 1,
		.ranges = {{.length = length}},
	};

	if (world.buffer_count == BUFFERS_MAX)
		return;
	void *buffer = world.buffers[world.buffer_count++] = length ? calloc(1, length) : NULL;

	ol_vector_set(&request.local, buffer, length);
	ol_vector_set(&request.result, buffer, length);
	if (request.kind & FI_RECV) {
		request.flags = choice & 8 ? FI_MULTI_RECV : 0;
		ol_receive_post(&world.rx, &request, OL_ANY_SOURCE);
	} else {
		request.flags =
			(choice & 8 ? FI_FENCE : 0) | (choice & 16 ? FI_DELIVERY_COMPLETE : 0);
		world.posted += !ol_port_post(&world.port, &request);
	}
}

static void open_world(void)
{
	struct ol_settings settings;
	struct ol_recipe recipe;
	struct ol_reason reason;

	world = (struct world){
		.rx = {.queue = &world.queue, .port = &world.port},
		.region = {.memory = calloc(1, REGION_SIZE),
			   .length = REGION_SIZE,
			   .access = FI_REMOTE_READ | FI_REMOTE_WRITE},
	};
	is_full = false;
	require(!ol_settings_read(&settings, &reason));
	settings.links[0] = OL_LINK_UDP;
	settings.link_count = 1;
	settings.engine = false;
	settings.unexpected_count = 4;
	require(!ol_core_open(&world.core, &settings, true));
	require(!ol_region_open(&world.core, &world.region));
	ol_baton_take(&world.core.task.baton);
	ol_counter_init(&world.transmits, &world.core.task);
	require(!ol_recipe_make(&recipe, "", OL_IN_ORDER, OL_IN_ORDER, &reason));
	require(!ol_receive_queue_init(&world.queue, &world.core));
	require(!ol_directory_insert(&world.directory, &their_name, &world.address));
	require(!ol_port_open(&world.port, &world.core, &(struct ol_port_options){0}));
	require(!ol_port_start(&world.port, &world.directory, &recipe, false));
	world.port.contexts[0] = &world.rx;
	world.port.closes_abruptly = true;
}

static void close_world(void)
{
	if (them()) {
		ol_peer_fail(them(), FI_ECONNRESET, "the script has ended");
		while (!ol_list_empty(&world.core.task.chores))
			run_chores();
	}
	/* Each transmit has ended exactly once. */
	require(world.transmits.value + world.transmits.errors == world.posted);
	ol_port_close(&world.port);
	require(!world.core.op_count);
	ol_receive_queue_destroy(&world.queue);
	ol_directory_destroy(&world.directory);
	ol_baton_give(&world.core.task.baton);
	ol_region_close(&world.core, &world.region);
	ol_core_close(&world.core);
	free(world.region.memory);
	while (world.buffer_count)
		free(world.buffers[--world.buffer_count]);
}

static void run_script(const uint8_t *data, size_t size)
{
	open_world();
	while (size >= 2) {
		const uint8_t kind = data[0];
		const size_t length = ol_min(data[1], size - 2);

		data += 2;
		if (kind < 8)
			greet(kind, data, length);
		else if (kind < 32)
			is_full = kind % 2;
		else if (kind < 64)
			post(kind, length ? data[0] * data[0] : 0);
		else
			deliver(data, length);
		if (kind < 128)
			run_chores();
		data += length;
		size -= 2 + length;
	}
	close_world();
}

static void read_setting(uint8_t choice, const uint8_t *data, size_t size)
{
	static const char *const names[] = {
		"FI_ONLOAD_LINKS", "FI_ONLOAD_PROGRESS",     "FI_ONLOAD_CORES",
		"FI_ONLOAD_PORTS", "FI_ONLOAD_DEVICE",	     "FI_ONLOAD_PKEY",
		"FI_ONLOAD_IFACE", "FI_ONLOAD_PEER_TIMEOUT", "FI_ONLOAD_UNEXPECTED_BYTES",
		"FI_ONLOAD_REPORT"};
	const char *name = names[choice % ol_count_of(names)];
	char **const usual = environ;
	struct ol_settings settings;
	struct ol_reason reason;
	char *variable = calloc(1, strlen(name) + size + 2);

	/* Not setenv, which keeps every value that it was ever given. */
	require(variable);
	memcpy(stpcpy(stpcpy(variable, name), "="), data, size);
	environ = (char *[]){variable, NULL};
	require(!ol_settings_read(&settings, &reason) || strstr(reason.text, name));
	environ = usual;
	free(variable);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size && data[0] < 32)
		read_setting(data[0], data + 1, size - 1);
	else if (size)
		run_script(data + 1, size - 1);
	return 0;
}
