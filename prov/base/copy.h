/* Copies of payload. */
#ifndef OL_BASE_COPY_H
#define OL_BASE_COPY_H

#include <string.h>

#include "base/compiler.h"

/* From here memcpy may use `rep movsb`, which on AMD runs at half speed unless aligned. */
#define OL_COPY_LONG 1024

void ol_copy_long(void *to, const void *from, size_t length);

/*
 * Copies part of a transfer that is too large for the cache, without reading the destination first.
 */
void ol_copy_past_cache(void *to, const void *from, size_t length);

/* Copies at least OL_COPY_LONG bytes with streaming stores, in any order, for a distant core to
 * read. */
void ol_copy_streaming(void *to, const void *from, size_t length);

/* Eight bytes, which the compiler may not merge with their neighbours. */
OL_INLINE void ol_copy_word(void *to, const void *from)
{
	uint64_t word;

	memcpy(&word, from, sizeof(word));
	__asm__("" : "+r"(word));
	memcpy(to, &word, sizeof(word));
}

/* ol_copy_bytes, with streaming stores if `*streaming`. Only a long copy reads that. */
OL_INLINE void ol_copy_or_stream(void *to, const void *from, size_t length, const bool *streaming)
{
	char *target = to;
	const char *source = from;

	if (length - 8 <= 8) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
	} else if (length >= OL_COPY_LONG) {
		(*streaming ? ol_copy_streaming : ol_copy_long)(target, source, length);
	} else if (length > 16) {
		memcpy(target, source, length);
	} else if (length >= 4) {
		memcpy(target, source, 4);
		memcpy(target + length - 4, source + length - 4, 4);
	} else if (length) {
		target[0] = source[0];
		target[length / 2] = source[length / 2];
		target[length - 1] = source[length - 1];
	}
}

/* Like memcpy, but short lengths take no call, and with no bytes the pointers may be NULL. */
OL_INLINE void ol_copy_bytes(void *to, const void *from, size_t length)
{
	ol_copy_or_stream(to, from, length, &(const bool){false});
}

#endif
