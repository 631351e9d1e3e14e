/* A buffer in several parts. */
#ifndef OL_BASE_VECTOR_H
#define OL_BASE_VECTOR_H

#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

#define OL_VECTOR_MAX 4

/* No part is empty. */
struct ol_vector {
	size_t length;
	size_t count;
	struct iovec part[OL_VECTOR_MAX];
};

static inline void ol_vector_clear(struct ol_vector *vector)
{
	vector->length = vector->count = 0;
}

static inline void ol_vector_add(struct ol_vector *vector, const void *memory, size_t length)
{
	if (length) {
		vector->part[vector->count++] = (struct iovec){(void *)memory, length};
		vector->length += length;
	}
}

static inline void ol_vector_set(struct ol_vector *vector, const void *memory, size_t length)
{
	ol_vector_clear(vector);
	ol_vector_add(vector, memory, length);
}

/* What is left of the part that holds `offset`, which lies within the vector. */
static inline struct iovec ol_vector_at(const struct ol_vector *vector, size_t offset)
{
	const struct iovec *part = vector->part;

	for (; offset >= part->iov_len; part++)
		offset -= part->iov_len;
	return (struct iovec){(char *)part->iov_base + offset, part->iov_len - offset};
}

/* Like memcpy, but short lengths take no call, and with no bytes the pointers may be NULL. */
OL_INLINE void ol_copy_bytes(void *to, const void *from, size_t length)
{
	char *target = to;
	const char *source = from;

	if (length - 8 <= 8) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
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

/* The `length` bytes from `offset` on lie within the vector. */
void ol_vector_gather(const struct ol_vector *vector, size_t offset, void *to, size_t length);
void ol_vector_scatter(const struct ol_vector *vector, size_t offset, const void *from,
		       size_t length);

#endif
