#include "tests/stage/world.h"

#include <assert.h>
#include <stdlib.h>

#include "stage/crc32c.h"
#include "stage/stage.h"

#define FRAMES_MAX (1 << 18)
#define PATTERN_OFFSETS 4096
#define LOANS 5
#define STEP OL_US
#define MARKED (1U << 31)  /* among a packet's flags */
#define RETRY (20 * OL_US) /* how soon a sender tries again after the link refused */

struct packet {
	struct ol_list node;
	uint64_t due;
	unsigned flags;
	size_t length;
	const void *lent;
	struct iovec tail;
	uint8_t *bytes; /* on its own, so that a sanitizer sees any read past either end */
};

uint64_t world_now;
static uint8_t pattern[64 * OL_KIB + PATTERN_OFFSETS];

static uint64_t read_clock(void)
{
	return world_now;
}

uint32_t world_draw(uint64_t *random, uint32_t limit)
{
	uint64_t mixed = *random += 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	return (mixed >> 32) * limit >> 32;
}

static bool strikes(struct world *world, unsigned percent)
{
	return percent && world_draw(&world->random, 100) < percent;
}

/* The link. */

static struct packet *packet_of(struct ol_list *node)
{
	return ol_container_of(node, struct packet, node);
}

static void free_packet(struct packet *packet)
{
	ol_list_unlink(&packet->node);
	free(packet->bytes);
	free(packet);
}

static void launch(struct end *from, const void *bytes, size_t length, unsigned flags, uint64_t due)
{
	struct world *world = from->world;
	struct packet *packet = malloc(sizeof(*packet));
	struct end *to = from->peer;
	struct ol_list *before = to->inbound.prev;

	assert(packet);
	*packet = (struct packet){.due = due, .flags = flags, .length = length};
	packet->bytes = malloc(length);
	assert(packet->bytes);
	memcpy(packet->bytes, bytes, length);
	if (strikes(world, world->path.damage))
		packet->bytes[world_draw(&world->random, length)] ^=
			1 + world_draw(&world->random, 255);
	if (strikes(world, world->path.reordering))
		packet->due +=
			world_draw(&world->random, strikes(world, 5) ? 20 * OL_MS : 200 * OL_US);
	while (before != &to->inbound && packet_of(before)->due > packet->due)
		before = before->prev;
	ol_list_prepend(before, &packet->node);
	to->most_backlog = ol_max(to->most_backlog, ++to->backlog);
}

static void transmit(struct end *end, const void *bytes, size_t length, unsigned flags)
{
	struct world *world = end->world;
	const struct path *path = &world->path;
	const uint64_t start = ol_max(end->wire_free_at, world_now);

	assert(length <= path->frame_max);
	world->trace = world->trace * 31 + world_now + ol_crc32c(bytes, ol_min(length, 64));
	end->packets++;
	end->packet_bytes += length;
	end->longest_packet = ol_max(end->longest_packet, length);
	if (start > world_now + path->queue_time) {
		end->dropped++;
		return;
	}
	if (path->mark_time && start > world_now + path->mark_time)
		flags |= MARKED;
	end->wire_free_at = start + length * path->byte_time;
	if (!strikes(world, path->loss))
		launch(end, bytes, length, flags, end->wire_free_at + path->latency);
	if (strikes(world, path->duplication))
		launch(end, bytes, length, flags, end->wire_free_at + path->latency);
}

/* Lent frames are read as late as the contract allows. */
static void flush(struct end *end)
{
	static uint8_t joined[sizeof(end->room)];

	ol_list_for_each_safe(node, &end->lent) {
		struct packet *packet = packet_of(node);

		memcpy(joined, packet->lent, packet->length);
		if (packet->tail.iov_len)
			memcpy(joined + packet->length, packet->tail.iov_base,
			       packet->tail.iov_len);
		transmit(end, joined, packet->length + packet->tail.iov_len, packet->flags);
		free_packet(packet);
	}
}

static void link_lend(struct ol_channel *link, void *frame, size_t length, struct iovec tail,
		      unsigned flags)
{
	struct packet *packet = malloc(sizeof(*packet));

	assert(packet);
	memset((char *)frame - OL_LEND_MARGIN, 0xee, OL_LEND_MARGIN);
	memset((char *)frame + length, 0xee, OL_LEND_MARGIN);
	*packet = (struct packet){.flags = flags, .length = length, .lent = frame, .tail = tail};
	ol_list_append(&ol_container_of(link, struct end, link)->lent, &packet->node);
}

static void *link_reserve(struct ol_channel *link, size_t length)
{
	struct end *end = ol_container_of(link, struct end, link);

	return strikes(end->world, end->world->path.refusal) ? NULL : end->room;
}

static void link_commit(struct ol_channel *link, size_t length, unsigned flags)
{
	struct end *end = ol_container_of(link, struct end, link);

	flush(end);
	transmit(end, end->room, length, flags);
}

static bool link_drained(struct ol_channel *link)
{
	flush(ol_container_of(link, struct end, link));
	return true;
}

/* The traffic. A frame is its index and then a stretch of the pattern. */

struct frame {
	uint32_t length;
	unsigned flags;
	const uint8_t *body;
};

static struct frame frame_of(const struct end *sender, uint32_t index)
{
	uint64_t random = sender->world->seed << 20 ^ index << 1 ^ (sender < sender->peer);
	const uint32_t most = sender->top->frame_max;
	const uint32_t limits[] = {ol_min(most, 40), ol_min(most, 300), ol_min(most, 3000), most};
	const uint32_t limit = limits[world_draw(&random, ol_count_of(limits))];
	const uint32_t length = world_draw(&random, 8) ? 4 + world_draw(&random, limit - 3) : limit;
	const unsigned flags = world_draw(&random, 8) & (OL_FRAME_MORE | OL_FRAME_REPEATABLE);

	return (struct frame){sender->length ? sender->length : length, flags,
			      pattern + world_draw(&random, PATTERN_OFFSETS)};
}

static bool wants_to_send(const struct end *end)
{
	return end->sent < end->frames && (!end->answers || end->sent < end->got.distinct) &&
	       (!end->asks || end->sent <= end->got.distinct);
}

/* Lends it where the pipe allows. Each loan ends, and is spoiled, a few loans later. */
static void write_body(struct end *end, uint8_t *room, struct frame frame)
{
	static uint8_t loans[2][LOANS][sizeof(end->room)];
	uint8_t *loan = loans[end < end->peer][end->loans % LOANS];
	const size_t length = frame.length - sizeof(uint32_t);

	if (end->top != &end->link &&
	    ol_pipe_borrow(end->top, frame.length, (struct iovec){loan, length}, loan)) {
		ol_pipe_give_back(end->top, loan);
		memset(room, 0, length);
		room = loan;
		end->loans++;
	}
	memcpy(room, frame.body, length);
}

static bool send_frame(struct end *end)
{
	const uint32_t index = end->sent;

	if (!wants_to_send(end))
		return false;
	const struct frame frame = frame_of(end, index);
	uint8_t *room = end->top->reserve(end->top, frame.length);
	if (!room)
		return false;
	assert(!((uintptr_t)room % 4) && index < FRAMES_MAX);
	memcpy(room, &index, sizeof(index));
	write_body(end, room + sizeof(index), frame);
	end->sent++;
	end->top->commit(end->top, frame.length, frame.flags);
	return true;
}

static void take_frame(void *owner, const void *bytes, size_t length)
{
	struct end *end = owner;
	uint32_t index = UINT32_MAX;

	assert(!((uintptr_t)bytes % 4));
	memcpy(&index, bytes, ol_min(length, sizeof(index)));
	const struct frame frame = frame_of(end->peer, index);
	if (index >= end->peer->sent || length != frame.length ||
	    memcmp((const char *)bytes + sizeof(index), frame.body, length - sizeof(index)) != 0) {
		end->got.damaged++;
		end->world->trace += ol_crc32c(bytes, length);
	} else if (end->arrivals[index / 8] & 1 << index % 8) {
		end->got.repeats++;
		end->got.forbidden_repeats += !(frame.flags & OL_FRAME_REPEATABLE);
	} else {
		end->arrivals[index / 8] |= 1 << index % 8;
		end->got.distinct++;
		end->got.late += index < end->newest;
		end->newest = ol_max(end->newest, index);
	}
	/* The protocols reply from inside a delivery. */
	if (end->answers || strikes(end->world, 30))
		send_frame(end);
}

static void take_failure(void *owner, int error, const char *cause)
{
	((struct end *)owner)->failure = error;
}

/* The clock. */

/* When this end next has a reason to run. */
static uint64_t next_event(struct end *end)
{
	uint64_t next = OL_NEVER;

	if (!ol_list_empty(&end->progress.timers.armed))
		next = end->progress.timers.next;
	if (!ol_list_empty(&end->progress.pollers))
		next = world_now;
	if (wants_to_send(end) && end->world->path.refusal)
		next = ol_min(next, world_now + RETRY);
	ol_list_for_each(node, &end->inbound) {
		if (!end->sleeps || packet_of(node)->flags & OL_FRAME_URGENT) {
			next = ol_min(next, packet_of(node)->due);
			break;
		}
	}
	return ol_max(next, end->away_until);
}

void world_inject(struct end *end, const void *packet, size_t length)
{
	flush(end);
	end->link.deliver(end->link.owner, packet, length);
}

static void turn(struct end *end)
{
	ol_list_for_each_safe(node, &end->inbound) {
		struct packet *packet = packet_of(node);

		if (packet->due > world_now)
			break;
		end->link.congested |= packet->flags & MARKED;
		world_inject(end, packet->bytes, packet->length);
		end->backlog--;
		free_packet(packet);
	}
	ol_progress_pass(&end->progress);
	ol_timers_run(&end->progress.timers, world_now);
	while (send_frame(end))
		continue;
	flush(end);
}

bool world_run(struct world *world, uint64_t duration)
{
	const uint64_t limit = world_now + duration;
	uint64_t due[2] = {world->ends[0].away_until, world->ends[1].away_until};

	while (world_now < limit) {
		for (unsigned i = 0; i < 2; i++)
			if (due[i] <= world_now)
				turn(&world->ends[i]);
		for (unsigned i = 0; i < 2; i++)
			due[i] = next_event(&world->ends[i]);
		if (due[0] == OL_NEVER && due[1] == OL_NEVER)
			return true;
		world_now = ol_min(ol_max(ol_min(due[0], due[1]), world_now + STEP), limit);
	}
	return false;
}

static void prepare_end(struct world *world, unsigned side, const char *text)
{
	struct end *end = &world->ends[side];
	struct ol_reason reason;

	end->world = world;
	end->peer = &world->ends[!side];
	end->arrivals = calloc(FRAMES_MAX / 8, 1);
	ol_list_init(&end->inbound);
	ol_list_init(&end->lent);
	end->progress.baton.holder = pthread_self();
	ol_list_init(&end->progress.pollers);
	ol_list_init(&end->progress.work_items);
	ol_timers_init(&end->progress.timers, read_clock);
	/* Already the highest, so that nothing calls on an engine. */
	end->progress.urgency = OL_URGENCY_BULK;
	end->link = (struct ol_channel){
		.reserve = link_reserve,
		.commit = link_commit,
		.drained = link_drained,
		.lend = world->path.lends ? link_lend : NULL,
		.frame_max = world->path.frame_max,
		.frame_best = world->path.frame_max,
		.gives = world->path.gives,
	};
	if (!end->arrivals ||
	    ol_pipeline_config_make(&end->config, text, OL_IN_ORDER, OL_DATAGRAM, &reason) ||
	    ol_pipeline_open(&end->progress, &end->config, &end->stats, &end->pipeline))
		abort();
}

struct world *world_open(uint64_t seed, const struct path *path, const char *first,
			 const char *second)
{
	struct world *world = calloc(1, sizeof(*world));
	uint32_t tokens[2];

	assert(world);
	if (!pattern[0])
		for (uint64_t i = 0, random = 0; i < sizeof(pattern); i++)
			pattern[i] = 1 + world_draw(&random, 255);
	world_now = OL_SECOND;
	world->seed = seed;
	world->random = seed;
	world->path = *path;
	prepare_end(world, 0, first);
	prepare_end(world, 1, second);
	for (unsigned side = 0; side < 2; side++)
		tokens[side] = (strikes(world, 75) ? UINT32_MAX : INT32_MAX) -
			       world_draw(&world->random, 40);
	for (unsigned side = 0; side < 2; side++) {
		struct end *end = &world->ends[side];

		ol_replay_init(&end->replay);
		if (ol_pipe_open(end->pipeline, &end->link, &end->peer->config.wire, tokens[side],
				 tokens[!side], &end->replay, &end->top))
			abort();
		end->top->owner = end;
		end->top->deliver = take_frame;
		end->top->fail = take_failure;
	}
	return world;
}

size_t world_close(struct world *world)
{
	size_t leaked = 0;

	for (struct end *end = world->ends; end < world->ends + 2; end++) {
		flush(end);
		if (end->top != &end->link)
			ol_pipe_close(end->top);
		leaked += end->pipeline->buffers.in_use;
		ol_pipeline_close(end->pipeline);
		leaked += end->stats.buffer_bytes;
		free(end->arrivals);
	}
	for (struct end *end = world->ends; end < world->ends + 2; end++)
		ol_list_for_each_safe(node, &end->inbound)
			free_packet(packet_of(node));
	free(world);
	return leaked;
}
