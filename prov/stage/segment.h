/*
 * segment: cuts a frame that is too long for the path into even pieces, and joins them in whatever
 * order they come. The pieces of a frame have consecutive numbers.
 */
#ifndef OL_STAGE_SEGMENT_H
#define OL_STAGE_SEGMENT_H

#include "stage/record.h"

enum {
	SEGMENT_SIZE
};

struct segment_header {
	uint16_t total; /* the frame's length; 0, like the rest, if the frame is whole */
	uint8_t index;
	uint8_t pieces;
};

struct segment {
	struct ol_list partial; /* frames that lack pieces, the newest first */
};

static void segment_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	ol_list_init(&((struct segment *)state)->partial);
	pipe->packet_max =
		ol_min(pipe->packet_max, ol_pipe_parameter(pipe, OL_SEGMENT, SEGMENT_SIZE));
	pipe->top.frame_max = OL_SEGMENTED_MAX;
}

static void segment_close(struct ol_pipe *pipe, void *state)
{
	ol_buffers_put_all(&pipe->pipeline->buffers, &((struct segment *)state)->partial);
}

/* Where a piece starts; for the index after the last, where the frame ends. */
static inline uint32_t segment_offset(struct segment_header header, unsigned index)
{
	return ol_min(header.total,
		      index * ol_round_up((header.total + header.pieces - 1) / header.pieces, 4));
}

static OL_NOINLINE void segment_cut(struct ol_pipe *pipe, struct ol_packet frame)
{
	const uint32_t most = ol_pipe_frame_best(pipe) & ~3U;
	struct segment_header header = {frame.length, 0, (frame.length + most - 1) / most};

	pipe->top.frame_best = ol_min(pipe->top.frame_best, most);
	for (; header.index < header.pieces; header.index++) {
		const uint32_t offset = segment_offset(header, header.index);
		const uint32_t length = segment_offset(header, header.index + 1) - offset;
		struct ol_buffer *buffer = ol_pipe_copy(pipe, frame.data + offset, length);

		if (!buffer)
			break;
		/* A repeated piece would be counted twice. */
		struct ol_packet piece = {buffer->data, length, frame.flags & ~OL_FRAME_REPEATABLE,
					  buffer};
		if (header.index + 1 < header.pieces)
			piece.flags = OL_FRAME_MORE;
		ol_packet_push(&piece, &header, sizeof(header));
		ol_pipe_down(pipe, OL_SEGMENT, piece);
	}
	ol_buffer_put(&pipe->pipeline->buffers, frame.buffer);
}

static inline bool segment_down(struct ol_pipe *pipe, void *state, unsigned stages,
				struct ol_packet *packet)
{
	const struct segment_header whole = {0};

	if (packet->length > ol_pipe_frame_best(pipe)) {
		segment_cut(pipe, *packet);
		return false;
	}
	ol_packet_push(packet, &whole, sizeof(whole));
	return true;
}

/* The frame whose first piece has this number, begun if need be. NULL if the pipe has failed. */
static struct ol_buffer *segment_frame(struct ol_pipe *pipe, struct segment *segment,
				       struct segment_header header, uint32_t first)
{
	unsigned count = 0;

	ol_list_for_each(node, &segment->partial) {
		if (ol_buffer_of(node)->number == first)
			return ol_buffer_of(node);
		count++;
	}
	if (count > OL_IN_FLIGHT_MAX) {
		ol_pipe_fail(pipe, FI_EIO, "it leaves frames unfinished");
		return NULL;
	}
	struct ol_buffer *frame = ol_pipe_buffer(pipe, header.total);
	if (!frame) {
		ol_pipe_fail(pipe, FI_ENOMEM, "there is no memory for a frame from it");
		return NULL;
	}
	frame->number = first;
	frame->length = header.total;
	frame->pieces = header.pieces;
	frame->missing = header.pieces;
	ol_list_prepend(&segment->partial, &frame->node);
	return frame;
}

static OL_NOINLINE void segment_join(struct ol_pipe *pipe, struct segment *segment,
				     struct segment_header header, struct ol_arrival piece)
{
	static const char malformed[] = "it sent a piece that does not fit its frame";

	if (piece.marks & OL_ARRIVAL_REPEAT)
		return;
	if (header.total > OL_SEGMENTED_MAX || header.index >= header.pieces ||
	    piece.length != segment_offset(header, header.index + 1) -
				    segment_offset(header, header.index)) {
		ol_pipe_fail(pipe, FI_EIO, malformed);
		return;
	}
	struct ol_buffer *frame = segment_frame(pipe, segment, header, piece.number - header.index);
	if (!frame)
		return;
	if (frame->length != header.total || frame->pieces != header.pieces) {
		ol_pipe_fail(pipe, FI_EIO, malformed);
		return;
	}
	memcpy(frame->data + segment_offset(header, header.index), piece.data, piece.length);
	if (--frame->missing)
		return;
	ol_list_unlink(&frame->node);
	ol_pipe_up(pipe, OL_SEGMENT,
		   (struct ol_arrival){.data = frame->data, .length = frame->length});
	ol_buffer_put(&pipe->pipeline->buffers, frame);
}

static inline bool segment_up(struct ol_pipe *pipe, void *state, unsigned stages,
			      struct ol_arrival *arrival)
{
	struct segment_header header;

	if (!ol_arrival_pull(arrival, &header, sizeof(header)))
		return false;
	if (!header.pieces)
		return true;
	segment_join(pipe, state, header, *arrival);
	return false;
}

static const struct ol_stage segment_stage = {
	.name = "segment",
	.bit = OL_SEGMENT,
	.needs = OL_SEQUENCE | OL_RESEND,
	.header_bytes = sizeof(struct segment_header),
	.state_bytes = sizeof(struct segment),
	.parameters = {[SEGMENT_SIZE] = {"size", OL_PARAMETER_SIZE, .least = 256,
					 .most = OL_PACKET_MAX, .usual = OL_PACKET_MAX}},
	.open = segment_open,
	.close = segment_close,
	.down = segment_down,
	.up = segment_up,
};

#endif
