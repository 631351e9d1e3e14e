#include <sched.h>

#include "tests/api/support/support.h"

#define GUARD 64
#define GUARD_SEED 0x6a09e667

const size_t path_sizes[3] = {SMALL, MEDIUM, LARGE};
const size_t edge_sizes[12] = {0, 1, 8, 256, 257, 1500, 8192, 8193, 16384, 16385, 65536, 600011};

/* Followed by a guard, the data and another guard. */
static struct block {
	_Alignas(GUARD) struct block *next;
	size_t size;
} * blocks;

/* No byte is zero, and no stretch repeats. */
static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	const uint64_t mixed = (offset + (seed << 36) + 1) * 0x9e3779b97f4a7c15;

	return (mixed ^ (mixed >> 29)) | 0x0101010101010101;
}

void fill_pattern(void *data, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += 8) {
		const uint64_t word = pattern_word(seed, at);

		if (size - at >= 8)
			memcpy((char *)data + at, &word, 8);
		else
			memcpy((char *)data + at, &word, size - at);
	}
}

void assert_pattern(const void *data, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += 8) {
		const uint64_t wanted = pattern_word(seed, at);
		uint64_t found = wanted;

		if (size - at >= 8)
			memcpy(&found, (const char *)data + at, 8);
		else
			memcpy(&found, (const char *)data + at, size - at);
		if (found != wanted)
			fail_msg("%s at byte %zu of %zu: %016llx",
				 seed == GUARD_SEED ? "a guard was overwritten" : "wrong data", at,
				 size, (unsigned long long)found);
	}
}

void assert_blank(const void *data, size_t size)
{
	const char *bytes = data;

	if (size && (bytes[0] || memcmp(bytes, bytes + 1, size - 1) != 0))
		fail_msg("%zu bytes that nothing should have touched were changed", size);
}

void *blank(size_t size)
{
	void *memory = NULL;

	if (posix_memalign(&memory, GUARD, sizeof(struct block) + size + 2 * GUARD))
		abort();
	struct block *block = memory;
	char *data = (char *)(block + 1) + GUARD;

	*block = (struct block){blocks, size};
	blocks = block;
	fill_pattern(data - GUARD, GUARD, GUARD_SEED);
	fill_pattern(data + size, GUARD, GUARD_SEED);
	return memset(data, 0, size);
}

void *patterned(size_t size, uint64_t seed)
{
	void *data = blank(size);

	fill_pattern(data, size, seed);
	return data;
}

void free_buffers(void)
{
	while (blocks) {
		struct block *block = blocks;

		assert_pattern(block + 1, GUARD, GUARD_SEED);
		assert_pattern((char *)(block + 1) + GUARD + block->size, GUARD, GUARD_SEED);
		blocks = block->next;
		free(block);
	}
}

void split(void *data, size_t size, struct iovec *parts, size_t count)
{
	char *next = data;

	for (size_t i = 0; i < count; i++) {
		const size_t length = i == count - 1 ? size : i == 1 ? 0 : size / (count + 1);

		parts[i] = (struct iovec){next, length};
		next += length;
		size -= length;
	}
}

/* This is a data race by design: it looks at a buffer that the provider still owns. */
__attribute__((no_sanitize("thread"))) void watch(const void *data, const void *wanted, size_t size)
{
	const volatile char *seen = data;

	for (size_t at = size; at--;)
		for (unsigned looks = 0; seen[at] != ((const char *)wanted)[at]; looks++)
			looks < 50 ? (void)sched_yield() : pause_us(100);
}
