/*
 * A libFuzzer target for all that the stages and the udp link decode. The first byte picks the
 * decoder: the text of FI_ONLOAD_PIPELINE, a datagram, or packets for a pipe that is in use.
 */
#include <stdlib.h>

#include "link/udp/internal.h"
#include "stage/record.h"
#include "tests/stage/station.h"
#include "tests/stage/world.h"

#define TOKEN 0x41414141

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aligned, and with nothing after it. */
static void *copy_of(const uint8_t *data, size_t size, size_t zeros)
{
	void *copy = calloc(1, size + zeros);

	if (!copy)
		abort();
	return memcpy(copy, data, size);
}

static void fuzz_recipe(const uint8_t *data, size_t size)
{
	char *text = copy_of(data, size, 1);
	struct ol_pipe_description description;
	struct ol_recipe recipe;
	struct ol_reason reason;

	if (!ol_recipe_make(&recipe, text, OL_IN_ORDER, OL_DATAGRAM, &reason)) {
		if (ol_recipe_agree(&recipe, &recipe.terms, &reason))
			abort();
		ol_pipe_describe(&recipe, OL_INTACT, OL_UDP_FRAME_MIN, &description);
	}
	free(text);
}

static void fuzz_datagram(const uint8_t *data, size_t size)
{
	static struct station stations[2];
	uint8_t *datagram = copy_of(data, size, 0);

	if (!stations[0].link &&
	    (station_open(&stations[0], "127.0.0.1") || station_open(&stations[1], "127.0.0.1") ||
	     stations_connect(&stations[0], &stations[1], TOKEN)))
		abort();
	ol_udp_decode(ol_container_of(stations[0].link, struct ol_udp, link), datagram, size);
	free(datagram);
}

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

/* Each packet is a length byte and so many bytes. A length of 0 lets time pass instead. */
static void fuzz_pipe(unsigned choice, const uint8_t *data, size_t size)
{
	static const char *const texts[] = {"ordered", "exactly-once", "at-least-once",
					    "sequence,dedup", "ordered,checksum"};
	const struct path path = {.gives = choice & 1 ? OL_INTACT : OL_IN_ORDER & ~OL_PACED,
				  .frame_max = choice & 2 ? 248 : 8448,
				  .loss = choice & 1 ? 30 : 0,
				  .lends = true,
				  .latency = 50 * OL_US};
	const char *text = texts[choice / 4 % ol_count_of(texts)];
	struct world *world = world_open(1, &path, text, text);
	struct end *end = &world->ends[0];
	struct ol_pipe *pipe = end->link.owner;

	end->frames = world->ends[1].frames = 6;
	world_run(world, OL_US);
	while (size && data[0] < size) {
		const size_t length = data[0];
		uint8_t *packet = copy_of(data + 1, length, 0);

		if (pipe->stages & OL_RESEND)
			rebase(packet, length, 0, ol_record_of(pipe)->oldest);
		if (pipe->stages & OL_SEQUENCE)
			rebase(packet, length, pipe->stages & OL_RESEND ? 12 : 0,
			       ol_record_of(pipe)->expected);
		if (length)
			world_inject(end, packet, length);
		else
			world_run(world, 300 * OL_US);
		free(packet);
		data += 1 + length;
		size -= 1 + length;
	}
	if (world_close(world))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	if (data[0] == 't')
		fuzz_recipe(data + 1, size - 1);
	else if (data[0] == 'u')
		fuzz_datagram(data + 1, size - 1);
	else
		fuzz_pipe(data[0], data + 1, size - 1);
	return 0;
}
