/* A buffer in several parts. */
#ifndef OL_BASE_VECTOR_H
#define OL_BASE_VECTOR_H

#include <rdma/fi_ext_onload.h>
#include <sys/uio.h>

#include "base/copy.h"

#define OL_VECTOR_MAX 4

/* No part is empty. A receive may have a sink instead of parts, and can then only be scattered to.
 */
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

/* Takes the vector's one part as a sink. */
static inline void ol_vector_make_sink(struct ol_vector *vector)
{
	vector->count = 0;
}

static inline bool ol_vector_is_sink(const struct ol_vector *vector)
{
	return !vector->count && vector->length;
}

/* What is left of the part that holds `offset`, which lies within the vector. */
static inline struct iovec ol_vector_at(const struct ol_vector *vector, size_t offset)
{
	const struct iovec *part = vector->part;

	for (; offset >= part->iov_len; part++)
		offset -= part->iov_len;
	return (struct iovec){(char *)part->iov_base + offset, part->iov_len - offset};
}

/* The `length` bytes from `offset` on lie within the vector. */
void ol_vector_gather_or_stream(const struct ol_vector *vector, size_t offset, void *to,
				size_t length, bool streaming);
void ol_vector_scatter_parts(const struct ol_vector *vector, size_t offset, const void *from,
			     size_t length);

static inline void ol_vector_gather(const struct ol_vector *vector, size_t offset, void *to,
				    size_t length)
{
	ol_vector_gather_or_stream(vector, offset, to, length, false);
}

OL_INLINE void ol_vector_scatter(const struct ol_vector *vector, size_t offset, const void *from,
				 size_t length)
{
	if (ol_likely(vector->count == 1))
		ol_copy_bytes((char *)vector->part[0].iov_base + offset, from, length);
	else
		ol_vector_scatter_parts(vector, offset, from, length);
}

#endif
