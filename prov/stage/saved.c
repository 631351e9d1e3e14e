#include "stage/saved.h"

#include "stage/stage.h"

void ol_replay_clear(struct ol_pipeline *pipeline, struct ol_replay *replay)
{
	if (!ol_list_empty(&replay->frames))
		ol_buffers_put_all(&pipeline->buffers, &replay->frames);
	ol_replay_init(replay);
}

bool ol_replay_skip_to(struct ol_pipeline *pipeline, struct ol_replay *replay, uint32_t number)
{
	struct ol_list *stop = replay->frames.next;

	for (uint32_t left = number - replay->first; left; left--, stop = stop->next)
		if (stop == &replay->frames)
			return false;
	while (replay->frames.next != stop) {
		struct ol_buffer *frame = ol_buffer_of(replay->frames.next);

		ol_list_unlink(&frame->node);
		ol_buffer_put(&pipeline->buffers, frame);
	}
	replay->first = number;
	return true;
}

void *ol_replay_insert(struct ol_pipeline *pipeline, struct ol_list *later, size_t length,
		       unsigned flags)
{
	struct ol_buffer *frame = ol_buffer_get(&pipeline->buffers, length);

	if (!frame)
		return NULL;
	frame->length = (uint32_t)length;
	frame->flags = (uint16_t)flags;
	ol_list_append(later, &frame->node);
	return frame->data = frame->bytes;
}

bool ol_replay_has_message(const struct ol_replay *replay)
{
	ol_list_for_each(node, &replay->frames)
		if (ol_buffer_of(node)->flags & OL_FRAME_MESSAGE)
			return true;
	return false;
}
