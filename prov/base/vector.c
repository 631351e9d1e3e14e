#include "base/vector.h"

void ol_vector_gather_or_stream(const struct ol_vector *vector, size_t offset, void *to,
				size_t length, bool streaming)
{
	for (size_t done = 0; done < length;) {
		const struct iovec part = ol_vector_at(vector, offset + done);
		const size_t step = ol_min(part.iov_len, length - done);

		ol_copy_or_stream((char *)to + done, part.iov_base, step, &streaming);
		done += step;
	}
}

void ol_vector_scatter_parts(const struct ol_vector *vector, size_t offset, const void *from,
			     size_t length)
{
	if (length && ol_vector_is_sink(vector)) {
		struct fi_onload_sink *sink = vector->part[0].iov_base;

		sink->take(sink, offset, from, length);
		return;
	}
	for (size_t done = 0; done < length;) {
		const struct iovec part = ol_vector_at(vector, offset + done);
		const size_t step = ol_min(part.iov_len, length - done);

		ol_copy_bytes(part.iov_base, (const char *)from + done, step);
		done += step;
	}
}
