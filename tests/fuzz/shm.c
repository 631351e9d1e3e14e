/*
 * An shm link whose two peers are hostile: they write anything to all the memory that they share
 * with it, also while a frame is delivered. An input is a series of steps, each a byte that picks
 * the peer and the action, and then the action's arguments.
 */
#include <unistd.h>

#include "link/shm/private.h"
#include "tests/fuzz/fuzz.h"

struct peer {
	struct ol_channel *channel;
	bool failed;
};

static struct ol_progress progress;
static struct ol_link *shm;
static struct peer peers[2];
static struct input input;
static int segment_fd, ring_fds[ol_count_of(peers)];

static bool lies_in(const void *frame, size_t length, const void *area, size_t size)
{
	const uintptr_t offset = (uintptr_t)frame - (uintptr_t)area;

	return offset <= size && length <= size - offset;
}

/* The sanitizer knows nothing of mappings, so bounds are checked here. */
static void check_frame(const void *frame, size_t length, const struct ol_shm_ring *ring,
			const struct ol_shm_segment *segment)
{
	assert(lies_in(frame, length, ring->bytes, sizeof(ring->bytes)) ||
	       lies_in(frame, length, segment->cells, sizeof(segment->cells)) ||
	       lies_in(frame, length, ring->spare, OL_SHM_CELL_SIZE));
}

static void send_frame(struct peer *peer, size_t length, unsigned flags)
{
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);
	void *frame = ol_shm_reserve(peer->channel, length);

	if (!frame)
		return;
	check_frame(frame, length, channel->out, channel->link->segment);
	ol_shm_commit(peer->channel, length, flags);
}

/* Publishes a frame where the next is expected, so many frames ahead. */
static void publish(const struct peer *peer, unsigned count, uint32_t cell_and_length)
{
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);
	uint32_t position = channel->head;

	for (; count--; position += ol_shm_frame_bytes(cell_and_length & 0xffffff))
		*ol_shm_word(channel->in, position) =
			(uint64_t)(position + 1) << 32 | cell_and_length;
	ol_shm_mark_inbox(channel->link->segment, channel->inbox_bit);
}

static void scribble(void *area, size_t size)
{
	uint8_t *place = (uint8_t *)area + take_pair(&input) % size;

	*place = take_byte(&input);
}

static void attack(const struct peer *peer, unsigned how)
{
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);
	const unsigned first = take_pair(&input);

	if (how == 0)
		publish(peer, first >> 8, (first & 0xff) << 24 | take_pair(&input));
	else if (how == 1)
		publish(peer, 1, first << 16 | take_pair(&input));
	else if (how == 2)
		channel->out->head = channel->tail - (uint32_t)(int16_t)first;
	else if (how == 3)
		scribble(first % 2 ? channel->in : channel->out,
			 first & 2 ? OL_SHM_RING_FILE_SIZE : offsetof(struct ol_shm_ring, bytes));
	else
		scribble(first % 2 ? channel->link->segment : channel->peer_segment,
			 offsetof(struct ol_shm_segment, cells));
}

static void deliver(void *owner, const void *frame, size_t length)
{
	struct peer *peer = owner;
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);

	assert(length <= peer->channel->frame_max && (uintptr_t)frame % 4 == 0);
	check_frame(frame, length, channel->in, channel->peer_segment);
	if (length % 8 == 1)
		send_frame(peer, length, OL_FRAME_REPLY);
	else if (length % 8 == 2)
		attack(peer, take_byte(&input) % 5);
}

static void fail(void *owner, int error, const char *cause)
{
	((struct peer *)owner)->failed = true;
}

static void drop(struct peer *peer)
{
	shm->ops->stop(peer->channel);
	shm->ops->destroy(peer->channel);
	*peer = (struct peer){0};
}

/* Nobody has the peer's name, so its bell rings nowhere. */
static void admit(struct peer *peer, struct input changes)
{
	const struct ol_conn_fds theirs = {.fd = {segment_fd, ring_fds[peer - peers]}};
	const struct ol_name name = {0};
	struct ol_conn_param param = {.token = 1};
	struct ol_conn_fds own;
	const int error = shm->ops->create(shm, &name, &param, &own, &peer->channel);

	assert(!error);
	peer->channel->owner = peer;
	peer->channel->deliver = deliver;
	peer->channel->fail = fail;
	param = (struct ol_conn_param){.token = 1};
	mutate(param.bytes, sizeof(struct ol_shm_conn_param), changes);
	if (shm->ops->join(peer->channel, &param, &theirs) || shm->ops->start(peer->channel)) {
		drop(peer);
		return;
	}
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);

	memset(channel->in, 0, OL_SHM_RING_FILE_SIZE);
	memset(channel->peer_segment, 0, offsetof(struct ol_shm_segment, cells));
}

/* The peer has no process, so nothing is written on either side. */
static void share_copy(const struct peer *peer)
{
	const struct ol_shm_channel *channel = ol_shm_channel(peer->channel);
	const uint32_t split_id = ol_shm_split_open(peer->channel, NULL, take_byte(&input));
	const bool written =
		ol_shm_cma_write(peer->channel, take_pair(&input), take_byte(&input), 0, "", 1);

	assert(!written);
	if (!split_id)
		return;
	mutate(&channel->out->splits[split_id % OL_SHM_SPLITS], sizeof(struct ol_shm_split),
	       take_string(&input));
	if (ol_shm_split_claim(peer->channel, split_id, take_byte(&input)) != OL_PIECE_CLAIMED)
		ol_shm_split_close(peer->channel, split_id);
}

static void step(void)
{
	const unsigned choice = take_byte(&input);
	const unsigned action = choice / 2 % 11;
	struct peer *peer = &peers[choice % 2];

	if (!peer->channel) {
		admit(peer, take_string(&input));
	} else if (action < 5) {
		attack(peer, action);
	} else if (action < 7) {
		const size_t length = take_pair(&input) % (OL_SHM_FRAME_MAX + 1);

		for (unsigned count = action == 5 ? 1 : 20; count--;)
			send_frame(peer, length, choice / 32 % 4 * 3);
	} else if (action == 7) {
		ol_shm_link(shm)->until_review = 1;
		ol_shm_link(shm)->reviewed_at = 0;
		ol_shm_arm(&ol_shm_link(shm)->poller, choice & 32 ? OL_ARM_ALL : OL_ARM_URGENT);
	} else if (action == 8 && (peer->failed || choice & 32)) {
		drop(peer);
	} else if (action == 10) {
		share_copy(peer);
	} else {
		ol_progress_pass(&progress);
		ol_timers_run(&progress.timers, ol_now() + OL_SECOND);
	}
}

/* Whatever the peers did, each cell has come back once. */
static void check_cells(const struct ol_shm_link *link)
{
	unsigned count = 0;

	for (unsigned cell = link->free_cell; cell != OL_SHM_NO_CELL; cell = link->cells[cell].next)
		assert(cell < OL_SHM_CELLS && count++ < OL_SHM_CELLS);
	assert(count == OL_SHM_CELLS && link->free_count == count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct ol_settings settings;
	static struct ol_link_host host = {.progress = &progress, .settings = &settings};
	int error = 0;

	if (!segment_fd) {
		const pid_t process = getpid();

		memcpy(host.name.ip, &process, sizeof(process));
		segment_fd = ol_memfd_create("segment", sizeof(struct ol_shm_segment));
		for (size_t i = 0; i < ol_count_of(peers); i++)
			ring_fds[i] = ol_memfd_create("ring", OL_SHM_RING_FILE_SIZE);
		error = ol_progress_open(&progress, &settings, true, NULL);
		ol_baton_take(&progress.baton);
	}
	error = error ? error : ol_shm_open(&host, &shm);
	assert(!error);
	for (input = (struct input){data, size}; input.length;)
		step();
	for (size_t i = 0; i < ol_count_of(peers); i++)
		if (peers[i].channel)
			drop(&peers[i]);
	check_cells(ol_shm_link(shm));
	shm->ops->close(shm);
	return 0;
}
