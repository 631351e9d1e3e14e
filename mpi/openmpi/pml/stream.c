#include "mpi/openmpi/pml/stream.h"

#include <opal/class/opal_bitmap.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/openmpi/pml/envelope.h"
#include "mpi/openmpi/pml/unpack.h"

#define WINDOW 3 /* pieces in flight */
#define SLACK 64 /* more than any predefined type has */

struct piece {
	struct pml_operation operation;
	struct stream *stream;
	bool ended;
};

struct stream {
	struct pml_request *request;
	struct pml_peer *peer;
	unsigned number;
	bool is_send;
	bool advancing;
	int error;
	size_t length;
	size_t posted; /* pieces */
	size_t retired;
	size_t excess; /* bytes that were packed past the last piece */
	struct piece pieces[WINDOW];
	opal_convertor_t convertor; /* of a send */
	/* Only a request with a datatype has rooms, and only such a receive has an unpacker. */
	struct fi_onload_sink *unpacker;
	char rooms[][PML_PIECE_BYTES + SLACK];
};

static opal_bitmap_t numbers;

void pml_streams_open(void)
{
	OBJ_CONSTRUCT(&numbers, opal_bitmap_t);
	opal_bitmap_set_max_size(&numbers, PML_STREAM_MAX + 1);
	opal_bitmap_init(&numbers, 1);
	opal_bitmap_set_bit(&numbers, 0);
}

void pml_streams_close(void)
{
	OBJ_DESTRUCT(&numbers);
}

unsigned pml_stream_number(void)
{
	int number;

	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	const int error = opal_bitmap_find_and_set_first_unset_bit(&numbers, &number);

	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
	return error || number > PML_STREAM_MAX ? 0 : (unsigned)number;
}

void pml_stream_free_number(unsigned number)
{
	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	opal_bitmap_clear_bit(&numbers, (int)number);
	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
}

/* A convertor packs only whole elements, so what passes one piece's end begins the next. */
static void pack_piece(struct stream *stream, char *room, size_t length)
{
	const char *before = stream->rooms[(stream->posted + WINDOW - 1) % WINDOW];
	size_t filled = stream->excess;

	memcpy(room, before + PML_PIECE_BYTES, filled);
	if (filled < length)
		filled += pml_pack(&stream->convertor, room + filled, length + SLACK - filled);
	stream->excess = filled - length;
}

static void piece_ended(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
			int error);

/*
 * A piece is sent only when the receiver has matched it. That bounds what waits there, and lets no
 * piece outlast its stream's number.
 */
static void post_piece(struct stream *stream)
{
	const struct pml_request *request = stream->request;
	const size_t offset = stream->posted * PML_PIECE_BYTES;
	const size_t start = ol_min(offset, request->length);
	struct piece *piece = &stream->pieces[stream->posted % WINDOW];

	*piece = (struct piece){
		{.ended = piece_ended,
		 .buffer = request->datatype ? stream->rooms[stream->posted % WINDOW]
					     : (char *)request->buffer + start,
		 .length = ol_min(ol_min(stream->length, request->length) - start, PML_PIECE_BYTES),
		 .tag = pml_tag(PML_PIECES_CONTEXT, stream->number, 0),
		 .flags = stream->is_send ? FI_MATCH_COMPLETE : 0},
		stream,
		false};
	if (stream->is_send)
		pack_piece(stream, piece->operation.buffer, piece->operation.length);
	stream->posted++;
	if (stream->is_send)
		pml_post_send(stream->peer, &piece->operation);
	else
		pml_post_receive(stream->peer->address, &piece->operation);
}

/* With the lock. True if the stream is over. A piece that is refused ends within the call. */
static bool advance(struct stream *stream)
{
	if (stream->advancing)
		return false;
	stream->advancing = true;
	for (;;) {
		const struct piece *oldest = &stream->pieces[stream->retired % WINDOW];

		if (stream->retired < stream->posted && oldest->ended) {
			if (stream->unpacker && !stream->error)
				stream->unpacker->take(
					stream->unpacker, stream->retired * PML_PIECE_BYTES,
					oldest->operation.buffer, oldest->operation.length);
			stream->retired++;
		} else if (!stream->error && stream->posted < stream->retired + WINDOW &&
			   stream->posted * PML_PIECE_BYTES < stream->length) {
			post_piece(stream);
		} else {
			break;
		}
	}
	stream->advancing = false;
	return stream->retired == stream->posted;
}

static void finish(struct stream *stream)
{
	struct pml_request *request = stream->request;
	const int error = stream->error			     ? stream->error
			  : stream->length > request->length ? FI_ETRUNC
							     : 0;

	if (stream->is_send) {
		OBJ_DESTRUCT(&stream->convertor);
		pml_stream_free_number(stream->number);
	} else if (stream->unpacker) {
		pml_unpacker_close(stream->unpacker);
	}
	free(stream);
	pml_request_end(request, error);
}

/* `piece` has ended, if it is not NULL. */
static void go_on(struct stream *stream, struct piece *piece, int error)
{
	OPAL_THREAD_LOCK(&pml_endpoint.lock);
	if (piece)
		piece->ended = true;
	if (error && error != FI_ETRUNC)
		stream->error = error;
	const bool is_over = advance(stream);

	OPAL_THREAD_UNLOCK(&pml_endpoint.lock);
	if (is_over)
		finish(stream);
}

static void piece_ended(struct pml_operation *operation, const struct fi_cq_tagged_entry *entry,
			int error)
{
	struct piece *piece = ol_container_of(operation, struct piece, operation);

	go_on(piece->stream, piece, error);
}

static void start(struct pml_request *request, int rank, unsigned number, size_t length,
		  bool is_send)
{
	const size_t rooms = request->datatype ? WINDOW : 0;
	struct stream *stream = pml_allocate(sizeof(*stream) + rooms * sizeof(*stream->rooms));

	*stream = (struct stream){.request = request,
				  .peer = pml_peer_of(pml_communicator_of(request), rank),
				  .number = number,
				  .is_send = is_send,
				  .length = length};
	if (is_send)
		pml_request_convertor(request, true, &stream->convertor);
	else if (request->datatype)
		stream->unpacker = pml_unpacker_open(request);
	go_on(stream, NULL, 0);
}

void pml_stream_send(struct pml_request *request, unsigned number)
{
	start(request, request->rank, number, request->length, true);
}

void pml_stream_receive(struct pml_request *request, unsigned number, size_t length)
{
	start(request, request->base.req_status.MPI_SOURCE, number, length, false);
}
