/* What the libFuzzer targets share. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
	const uint8_t *bytes;
	size_t length;
};

/* Zeros follow the end. */
static inline uint8_t take_byte(struct input *input)
{
	if (!input->length)
		return 0;
	input->length--;
	return *input->bytes++;
}

static inline unsigned take_pair(struct input *input)
{
	const unsigned low = take_byte(input);

	return low | take_byte(input) << 8;
}

/* A length byte, and so many bytes. */
static inline struct input take_string(struct input *input)
{
	const size_t wanted = take_byte(input);
	const struct input string = {input->bytes, wanted < input->length ? wanted : input->length};

	input->bytes += string.length;
	input->length -= string.length;
	return string;
}

/* Takes the bytes in pairs, as places in the object and changes to them. */
static inline void mutate(void *object, size_t size, struct input changes)
{
	while (changes.length >= 2) {
		uint8_t *place = (uint8_t *)object + take_byte(&changes) % size;

		*place ^= take_byte(&changes);
	}
}

/* Zeros with nothing after them, so that reading past their end is caught. */
static inline void *exact_block(size_t length)
{
	// NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an empty one is wanted too
	void *block = calloc(1, length);

	assert(block);
	return block;
}

static inline void *copy_of(struct input input, size_t zeros)
{
	return memcpy(exact_block(input.length + zeros), input.bytes, input.length);
}

/* Reads all of a block, for the sanitizer to check. */
static inline void read_all(const void *bytes, size_t length)
{
	static char sink[1 << 16];

	assert(length <= sizeof(sink));
	memcpy(sink, bytes, length);
	__asm__ volatile("" : : "r"(sink) : "memory");
}

#endif
