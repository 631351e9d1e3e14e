/*
 * Moves what does not fit a frame. The source offers its memory; the sink fetches it with the
 * link's remote copy, or asks for a stream of frames, and answers OL_DONE. Large messages, writes
 * and reads all go this way. `request.local` is an operation's memory, and `length` how much moves.
 */
#ifndef OL_PROTO_RNDV_RNDV_H
#define OL_PROTO_RNDV_RNDV_H

#include "proto/core/op.h"

#define OL_CROSS_PIECE (512 * OL_KIB) /* the most that one copy between processes moves */
#define OL_CROSS_BYTES_PER_NS 4	      /* at the least */

struct ol_transfer_offer {
	uint32_t id;
	uint32_t span_count; /* 0: it can only be streamed */
	struct ol_range spans[OL_VECTOR_MAX];
};

static inline size_t ol_transfer_offer_size(const struct ol_transfer_offer *offer)
{
	return offsetof(struct ol_transfer_offer, spans) +
	       offer->span_count * sizeof(*offer->spans);
}

/* The pieces in which a source and its sink share a copy: at least two, of whole pages. */
static inline uint64_t ol_shared_piece(uint64_t length)
{
	return ol_min(ol_round_up((length + 1) / 2, 4 * OL_KIB), OL_CROSS_PIECE);
}

/* source.c */

/*
 * A `send` step: sends `header` and the spans of the operation's memory, pinned for `access`, and
 * then awaits the given frames.
 */
bool ol_offer_send(struct ol_op *op, const void *header, size_t header_length, unsigned access,
		   unsigned awaits);

/* Takes the rest of a frame as spans that add up to `length`. False if they do not. */
bool ol_offer_read(struct ol_reader *reader, uint32_t id, uint64_t length,
		   struct ol_transfer_offer *offer);

/* Streams to the operation `remote_id`. One that awaits nothing then finishes. */
void ol_source_stream(struct ol_op *op);

void ol_stream_request_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_invitation_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* Puts one OL_DATA frame's header, and returns the room for its payload; or NULL. */
char *ol_data_reserve(struct ol_peer *peer, uint32_t id, uint32_t sender_id, uint64_t offset,
		      size_t length);

/* sink.c */

void ol_sink_start(struct ol_op *op, const struct ol_transfer_offer *offer);
int ol_sinks_poll(struct ol_peer *peer);
void ol_data_arrive(struct ol_peer *peer, const void *frame, size_t length);

/* mover.c */

/* Readies an operation to copy between its memory and `spans`, with flags as in ol_copy. */
void ol_mover_prepare(struct ol_op *op, const struct ol_range *spans, unsigned count,
		      unsigned flags);

/* A `send` step. It finishes the operation when all is copied. */
bool ol_mover_send(struct ol_op *op);

/* The `done` of an operation's copy. */
void ol_mover_copied(struct ol_copy *copy, int error);

/* The span that holds `offset`, from there on. */
static inline struct ol_range ol_span_at(const struct ol_range *span, uint64_t offset)
{
	for (; offset >= span->length; span++)
		offset -= span->length;
	return (struct ol_range){span->address + offset, span->length - offset, span->key};
}

/* In an operation's chore: pins memory outside the baton. False if the operation has gone. */
bool ol_pin_slowly(struct ol_op *op, struct iovec memory, struct ol_pin **pin);

#endif
