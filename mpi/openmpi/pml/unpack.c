#include "mpi/openmpi/pml/unpack.h"

#include <opal/datatype/opal_datatype_internal.h>
#include <stdlib.h>
#include <string.h>

/*
 * A convertor overruns its stack if a piece ends inside an element of over 16 bytes. Only this
 * type is so wide, and a datatype that has it is given whole elements.
 */
#define WIDE_TYPE (1U << OPAL_DATATYPE_LONG_DOUBLE_COMPLEX)
#define WIDE_BYTES (2 * sizeof(long double))

struct unpacker {
	struct fi_onload_sink sink;
	opal_convertor_t convertor;
	/* The rest is only for the wide type. A sender's position is rounded down to an element. */
	opal_convertor_t sender;
	size_t held_length;
	char held[2 * WIDE_BYTES]; /* bytes that have come past the convertor's position */
};

static struct unpacker *unpacker_of(struct fi_onload_sink *sink)
{
	return ol_container_of(sink, struct unpacker, sink);
}

static void unpack(struct fi_onload_sink *sink, size_t offset, const void *data, size_t length)
{
	if (length)
		opal_convertor_unpack(&unpacker_of(sink)->convertor,
				      &(struct iovec){(void *)data, length}, &(uint32_t){1},
				      &length);
}

/* For data at the convertor's position. Returns the length of its whole elements. */
static size_t unpack_elements(struct unpacker *unpacker, const char *data, size_t length)
{
	const size_t start = unpacker->convertor.bConverted;
	size_t end = start + length;

	opal_convertor_set_position(&unpacker->sender, &end);
	unpack(&unpacker->sink, start, data, end - start);
	return end - start;
}

static void unpack_wide(struct fi_onload_sink *sink, size_t offset, const void *data, size_t length)
{
	struct unpacker *unpacker = unpacker_of(sink);
	const size_t held = unpacker->held_length;
	const size_t added = ol_min(length, WIDE_BYTES);

	/* The element that the last piece ended in is put together first. */
	memcpy(unpacker->held + held, data, added);
	size_t done = unpack_elements(unpacker, unpacker->held, held + added);

	if (done < held) {
		unpacker->held_length += added;
		return;
	}
	done -= held;
	done += unpack_elements(unpacker, (const char *)data + done, length - done);
	unpacker->held_length = length - done;
	memcpy(unpacker->held, (const char *)data + done, length - done);
}

struct fi_onload_sink *pml_unpacker_open(const struct pml_request *request)
{
	struct unpacker *unpacker = pml_allocate(sizeof(*unpacker));
	const bool wide = request->datatype->super.bdt_used & WIDE_TYPE;

	unpacker->sink.take = wide ? unpack_wide : unpack;
	unpacker->held_length = 0;
	pml_request_convertor(request, false, &unpacker->convertor);
	if (wide)
		pml_request_convertor(request, true, &unpacker->sender);
	return &unpacker->sink;
}

void pml_unpacker_close(struct fi_onload_sink *sink)
{
	struct unpacker *unpacker = unpacker_of(sink);

	if (sink->take == unpack_wide)
		OBJ_DESTRUCT(&unpacker->sender);
	OBJ_DESTRUCT(&unpacker->convertor);
	free(unpacker);
}
