/* reorder: holds a packet that came early until those before it have come. */
#ifndef OL_STAGE_REORDER_H
#define OL_STAGE_REORDER_H

#include "stage/record.h"

struct reorder {
	struct ol_list early; /* by number; fewer than OL_IN_FLIGHT_MAX */
};

static void reorder_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	ol_list_init(&((struct reorder *)state)->early);
}

static void reorder_close(struct ol_pipe *pipe, void *state)
{
	ol_buffers_put_all(&pipe->pipeline->buffers, &((struct reorder *)state)->early);
}

static OL_NOINLINE void reorder_hold(struct ol_pipe *pipe, struct reorder *reorder,
				     struct ol_arrival arrival)
{
	struct ol_buffer *buffer = ol_pipe_copy(pipe, arrival.data, arrival.length);
	struct ol_list *before = reorder->early.prev;

	if (!buffer)
		return;
	buffer->number = arrival.number;
	while (before != &reorder->early &&
	       ol_number_before(arrival.number, ol_buffer_of(before)->number))
		before = before->prev;
	ol_list_prepend(before, &buffer->node);
}

/* Passes on the packet that filled a gap, and then those that waited for it. */
static OL_NOINLINE void reorder_release(struct ol_pipe *pipe, struct reorder *reorder,
					struct ol_arrival arrival)
{
	ol_pipe_up(pipe, OL_REORDER, arrival);
	ol_list_for_each_safe(node, &reorder->early) {
		struct ol_buffer *buffer = ol_buffer_of(node);

		if (buffer->number != ++arrival.number)
			break;
		arrival.data = buffer->data;
		arrival.length = buffer->length;
		ol_list_unlink(node);
		ol_pipe_up(pipe, OL_REORDER, arrival);
		ol_buffer_put(&pipe->pipeline->buffers, buffer);
	}
}

static inline bool reorder_up(struct ol_pipe *pipe, void *state, unsigned stages,
			      struct ol_arrival *arrival)
{
	struct reorder *reorder = state;

	if (ol_unlikely(!ol_number_before(arrival->number, ol_record_of(pipe)->expected)))
		reorder_hold(pipe, reorder, *arrival);
	else if (ol_unlikely(!ol_list_empty(&reorder->early)))
		reorder_release(pipe, reorder, *arrival);
	else
		return true;
	return false;
}

static const struct ol_stage reorder_stage = {
	.name = "reorder",
	.bit = OL_REORDER,
	.gives = OL_ORDERED,
	.needs = OL_SEQUENCE | OL_RESEND | OL_DEDUP,
	.state_bytes = sizeof(struct reorder),
	.open = reorder_open,
	.close = reorder_close,
	.up = reorder_up,
};

#endif
