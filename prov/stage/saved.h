/* The part of the replay stage that belongs to the peer, and so outlives a connection. */
#ifndef OL_STAGE_SAVED_H
#define OL_STAGE_SAVED_H

#include "stage/buffer.h"

struct ol_pipeline;

/* Frames are numbered from 0 in each direction, and the numbers wrap. */
struct ol_replay {
	struct ol_list frames; /* of struct ol_buffer: to be sent again, oldest first */
	uint32_t first;	       /* the number of the oldest */
	uint32_t taken;	       /* frames that earlier connections have delivered here */
};

static inline void ol_replay_init(struct ol_replay *replay)
{
	*replay = (struct ol_replay){0};
	ol_list_init(&replay->frames);
}

/* Drops the frames, and starts the numbers anew. */
void ol_replay_clear(struct ol_pipeline *pipeline, struct ol_replay *replay);

/* Drops the frames before this number. False if it is not that of a frame here, or of the next. */
bool ol_replay_skip_to(struct ol_pipeline *pipeline, struct ol_replay *replay, uint32_t number);

/* Adds a frame before the node `later`, and returns the room for it. NULL without memory. */
void *ol_replay_insert(struct ol_pipeline *pipeline, struct ol_list *later, size_t length,
		       unsigned flags);

/* Whether a frame with OL_FRAME_MESSAGE is among them. */
bool ol_replay_has_message(const struct ol_replay *replay);

#endif
