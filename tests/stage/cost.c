/*
 * cost PIPELINE LINK ROUNDS: two pipes exchange 40-byte frames over a link that does no work of its
 * own, for costs.sh to count instructions. Prints the header bytes and the bytes for each peer.
 */
#include <stdio.h>
#include <string.h>

#include "base/parse.h"
#include "stage/pipe.h"

#define FRAME_BYTES 40

struct side {
	struct ol_channel link;
	struct ol_channel *top;
	struct ol_replay replay;
	size_t length;
	uint64_t received;
	_Alignas(8) uint8_t packet[256];
};

static void *reserve(struct ol_channel *link, size_t length)
{
	return ol_container_of(link, struct side, link)->packet;
}

static void commit(struct ol_channel *link, size_t length, unsigned flags)
{
	ol_container_of(link, struct side, link)->length = length;
}

static void count(void *owner, const void *frame, size_t length)
{
	((struct side *)owner)->received++;
}

/* Reading the real one takes a system call under valgrind. */
static uint64_t still_clock(void)
{
	return OL_SECOND;
}

static void pass_frame(struct side *from, struct side *to)
{
	memset(from->top->reserve(from->top, FRAME_BYTES), 0, FRAME_BYTES);
	from->top->commit(from->top, FRAME_BYTES, 0);
	to->link.deliver(to->link.owner, from->packet, from->length);
}

/* costs.sh counts inside this function alone. */
static OL_NOINLINE void exchange(struct side sides[2], uint64_t rounds)
{
	for (uint64_t i = 0; i < rounds; i++) {
		pass_frame(&sides[0], &sides[1]);
		pass_frame(&sides[1], &sides[0]);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		unsigned gives;
		uint32_t frame_max;
	} links[] = {{"rc", OL_IN_ORDER & ~OL_PACED, 8448},
		     {"udp-9000", OL_INTACT, 8964},
		     {"udp-1500", OL_INTACT, 1464}};
	static struct ol_stats_endpoint stats;
	static struct side sides[2];
	static struct ol_progress progress;
	struct ol_reason reason = {"usage: cost PIPELINE rc|udp-9000|udp-1500 ROUNDS"};
	struct ol_pipe_description description;
	struct ol_pipeline *pipeline;
	struct ol_pipeline_config config;
	uint64_t rounds;
	size_t link = 0;

	while (argc == 4 && link < ol_count_of(links) && strcmp(argv[2], links[link].name) != 0)
		link++;
	if (argc != 4 || link == ol_count_of(links) ||
	    !ol_parse_number(argv[3], UINT32_MAX, &rounds) ||
	    ol_pipeline_config_make(&config, argv[1], OL_IN_ORDER, OL_DATAGRAM, &reason)) {
		fprintf(stderr, "%s\n", reason.text);
		return 2;
	}
	ol_timers_init(&progress.timers, still_clock);
	if (ol_pipeline_open(&progress, &config, &stats, &pipeline))
		return 1;
	for (unsigned i = 0; i < 2; i++) {
		struct side *side = &sides[i];

		side->link = (struct ol_channel){.reserve = reserve,
						 .commit = commit,
						 .frame_max = links[link].frame_max,
						 .frame_best = links[link].frame_max,
						 .gives = links[link].gives};
		ol_replay_init(&side->replay);
		if (ol_pipe_open(pipeline, &side->link, &config.wire, 1 + i, 2 - i, &side->replay,
				 &side->top))
			return 1;
		side->top->owner = side;
		side->top->deliver = count;
	}
	exchange(sides, rounds);
	ol_pipe_describe(&config, links[link].gives, links[link].frame_max, &description);
	printf("%zu %zu\n", description.header_bytes, description.peer_bytes);
	return sides[0].received != rounds || sides[1].received != rounds;
}
