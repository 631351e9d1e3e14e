/*
 * Packets for a pipe that is in use. An input's first byte picks the stages and the path. Strings
 * follow, each a packet; an empty one lets time pass instead.
 */
#include "stage/crc32c.h"
#include "stage/record.h"
#include "tests/fuzz/fuzz.h"
#include "tests/stage/world.h"

#define RESEND_HEADER 12

/* Numbers in the input count from the pipe's own, or the fuzzer would seldom come near them. */
static void rebase(uint8_t *packet, size_t length, size_t offset, uint32_t base)
{
	uint32_t number;

	if (length < offset + sizeof(number))
		return;
	memcpy(&number, packet + offset, sizeof(number));
	number += base;
	memcpy(packet + offset, &number, sizeof(number));
}

static void inject(struct end *end, struct input string)
{
	struct ol_pipe *pipe = end->link.owner;
	const size_t start = pipe->stages & OL_CHECKSUM ? sizeof(uint32_t) : 0;
	uint8_t *packet = copy_of(string, 0);

	if (pipe->stages & OL_RESEND)
		rebase(packet, string.length, start, ol_record_of(pipe)->oldest);
	if (pipe->stages & OL_SEQUENCE)
		rebase(packet, string.length,
		       start + (pipe->stages & OL_RESEND ? RESEND_HEADER : 0),
		       ol_record_of(pipe)->expected);
	if (start && string.length >= start)
		rebase(packet, start, 0, ol_crc32c(packet + start, string.length - start));
	world_inject(end, packet, string.length);
	free(packet);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const texts[] = {"ordered", "exactly-once", "at-least-once",
					    "sequence,dedup", "ordered,checksum"};
	struct input input = {data, size};
	const unsigned choice = take_byte(&input);
	const struct path path = {.gives = choice & 1 ? OL_INTACT : OL_IN_ORDER & ~OL_PACED,
				  .frame_max = choice & 2 ? 248 : 8448,
				  .loss = choice & 1 ? 30 : 0,
				  .lends = true,
				  .latency = 50 * OL_US};
	const char *text = texts[choice / 4 % ol_count_of(texts)];
	struct world *world = world_open(1, &path, text, text);

	world->ends[0].frames = world->ends[1].frames = 6;
	world_run(world, OL_US);
	while (input.length) {
		const struct input string = take_string(&input);

		if (string.length)
			inject(&world->ends[0], string);
		else
			world_run(world, 300 * OL_US);
	}
	const bool leaked = world_close(world);

	assert(!leaked);
	return 0;
}
