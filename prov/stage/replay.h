/*
 * replay: keeps each frame until the peer has taken it, so that a later connection can send it
 * again. It has no header: both ends count frames, and the acknowledgements of resend or the
 * credits of window say which have been taken.
 *
 * Above resend it shares that stage's buffers. Above window it keeps copies: short frames in a ring
 * that the window keeps from overrunning, and longer ones in buffers.
 */
#ifndef OL_STAGE_REPLAY_H
#define OL_STAGE_REPLAY_H

#include "base/copy.h"
#include "stage/window.h"

#define REPLAY_SLOT_BYTES 32
#define REPLAY_IDLE_TIME (500 * OL_MS) /* after which a pipe gives its memory back */
#define REPLAY_RETRY (2 * OL_MS)       /* while the new connection has no room for old frames */
/* With so much of the endpoint's budget in use, credits are asked for at once. */
#define REPLAY_ASKING_BYTES (OL_BUFFER_BUDGET / 4)

struct replay_slot {
	uint8_t frame[REPLAY_SLOT_BYTES];
	uint32_t length;
	uint32_t flags;
};

struct replay {
	uint32_t sent; /* the next frame's number */
	uint32_t taken;
	uint32_t slot_bytes; /* 0 while there is no ring */
	uint32_t mask;
	struct replay_slot *slots;
	struct ol_buffer *ring; /* that holds the slots */
	struct ol_buffer *oldest;
	struct ol_buffer *newest;
	uint32_t confirmed; /* the frames before it have been taken, as of the last look */
	uint32_t asked;	    /* `sent`, when the peer was last asked for its count */
	uint32_t swept;	    /* `sent`, when the idle time last began */
	bool may_send;	    /* the peer has started its end */
	uint64_t sweep_at;
	const union window *window;
	struct ol_replay *saved;
	/* The pipe's own `reserve`, while saved frames or the budget keep new ones out. */
	void *(*reserve)(struct ol_channel *top, size_t length);
};

static void *replay_refuse(struct ol_channel *top, size_t length)
{
	return NULL;
}

static void replay_keep_out(struct ol_pipe *pipe, struct replay *replay)
{
	if (!replay->reserve)
		replay->reserve = pipe->top.reserve;
	pipe->top.reserve = replay_refuse;
}

static void replay_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	struct replay *replay = state;

	replay->saved = start->replay;
	replay->sent = replay->confirmed = replay->asked = start->replay->first;
	replay->taken = start->replay->taken;
	replay->window = ol_pipe_state(pipe, &window_stage);
	if (!ol_list_empty(&start->replay->frames))
		replay_keep_out(pipe, replay);
}

static inline void replay_drop_oldest(struct ol_pipe *pipe, struct replay *replay)
{
	struct ol_buffer *buffer = replay->oldest;

	replay->oldest = buffer->kept.next;
	ol_buffer_put(&pipe->pipeline->buffers, buffer);
}

/* A buffer has the number of its frame's first packet, and the next one's shows where that ends. */
static inline void replay_release_acknowledged(struct ol_pipe *pipe, struct replay *replay)
{
	const struct ol_record *record = ol_record_of(pipe);

	for (; replay->oldest; replay->confirmed++) {
		const struct ol_buffer *next = replay->oldest->kept.next;

		if (ol_number_before(record->oldest, next ? next->kept.number : record->next))
			return;
		replay_drop_oldest(pipe, replay);
	}
}

/* A buffer has its frame's number. The peer's count is trusted only as far as it is possible. */
static inline void replay_release_credited(struct ol_pipe *pipe, struct replay *replay)
{
	const union window *window = replay->window;
	const uint32_t open = ol_min((uint16_t)(window->sent - window->returned), window->credits);

	if (open < replay->sent - replay->confirmed)
		replay->confirmed = replay->sent - open;
	while (replay->oldest && ol_number_before(replay->oldest->kept.number, replay->confirmed))
		replay_drop_oldest(pipe, replay);
}

static void replay_release(struct ol_pipe *pipe, struct replay *replay)
{
	if (pipe->stages & OL_RESEND)
		replay_release_acknowledged(pipe, replay);
	else
		replay_release_credited(pipe, replay);
}

static void replay_ask(struct ol_pipe *pipe, struct replay *replay)
{
	if (replay->asked != replay->sent && window_ask(pipe, replay->window))
		replay->asked = replay->sent;
}

static void replay_begin_idle_time(struct ol_pipe *pipe, struct replay *replay, uint64_t now)
{
	replay->swept = replay->sent;
	replay->sweep_at = now + REPLAY_IDLE_TIME;
	ol_pipe_wake_by(pipe, replay->sweep_at);
}

static OL_COLD bool replay_make_ring(struct ol_pipe *pipe, struct replay *replay)
{
	const uint32_t slots = 2U << (31 - __builtin_clz(replay->window->credits - 1U));

	replay->ring = ol_buffer_get(&pipe->pipeline->buffers, slots * sizeof(*replay->slots));
	if (!replay->ring) {
		ol_pipe_fail(pipe, FI_ENOMEM, "there is no memory for its packets");
		return false;
	}
	replay->slots = (struct replay_slot *)replay->ring->bytes;
	replay->slot_bytes = REPLAY_SLOT_BYTES;
	replay->mask = slots - 1;
	replay_begin_idle_time(pipe, replay, ol_pipe_now(pipe));
	return true;
}

static void replay_free_ring(struct ol_pipe *pipe, struct replay *replay)
{
	ol_buffer_put(&pipe->pipeline->buffers, replay->ring);
	replay->ring = NULL;
	replay->slot_bytes = 0;
}

static inline void replay_keep(struct replay *replay, struct ol_buffer *buffer, uint32_t number,
			       size_t length, unsigned flags)
{
	buffer->kept.next = NULL;
	buffer->kept.number = number;
	buffer->kept.length = (uint16_t)length;
	buffer->kept.flags = (uint8_t)flags;
	if (replay->oldest)
		replay->newest->kept.next = buffer;
	else
		replay->oldest = buffer;
	replay->newest = buffer;
}

static inline void replay_keep_in_ring(struct replay *replay, const struct ol_packet *packet)
{
	struct replay_slot *slot = &replay->slots[replay->sent++ & replay->mask];

	slot->length = packet->length;
	slot->flags = packet->flags;
	/* A fixed length takes four instructions, and OL_ROOM_MIN allows it. */
	memcpy(slot->frame, packet->data, sizeof(slot->frame));
}

static bool replay_is_over(const struct ol_pipe *pipe, const struct replay *replay, size_t bytes)
{
	return replay->oldest && pipe->pipeline->buffers.in_use >= bytes;
}

/*
 * Keeps the frame and then sends it itself, so that the short path saves no registers for a call.
 */
static OL_NOINLINE void replay_keep_slowly(struct ol_pipe *pipe, size_t length, unsigned flags,
					   struct replay *replay)
{
	const struct ol_packet packet = {pipe->room, (uint32_t)length, flags, NULL};

	if (!replay->ring && !replay_make_ring(pipe, replay))
		return;
	if (length <= REPLAY_SLOT_BYTES) {
		replay_keep_in_ring(replay, &packet);
	} else {
		replay_release_credited(pipe, replay);
		struct ol_buffer *buffer = ol_pipe_copy(pipe, packet.data, length);

		if (!buffer)
			return;
		replay_keep(replay, buffer, replay->sent++, length, flags);
	}
	if (replay_is_over(pipe, replay, REPLAY_ASKING_BYTES))
		ol_pipe_schedule(pipe);
	if (replay_is_over(pipe, replay, OL_BUFFER_BUDGET))
		replay_keep_out(pipe, replay);
	ol_pipe_commit(pipe, OL_REPLAY, packet);
}

static inline bool replay_down(struct ol_pipe *pipe, void *state, unsigned stages,
			       struct ol_packet *packet)
{
	struct replay *replay = state;

	if (stages & OL_RESEND) {
		replay_release_acknowledged(pipe, replay);
		packet->buffer->kept.shared = true;
		replay_keep(replay, packet->buffer, ol_record_of(pipe)->next, packet->length,
			    packet->flags);
		replay->sent++;
		return true;
	}
	if (ol_unlikely(packet->length > replay->slot_bytes)) {
		replay_keep_slowly(pipe, packet->length, packet->flags, replay);
		return false;
	}
	replay_keep_in_ring(replay, packet);
	return true;
}

static inline bool replay_up(struct ol_pipe *pipe, void *state, unsigned stages,
			     struct ol_arrival *arrival)
{
	((struct replay *)state)->taken++;
	return true;
}

/* Sends the frames of earlier connections, and lets new ones in after the last. */
static void replay_send_saved(struct ol_pipe *pipe, struct replay *replay, uint64_t now)
{
	struct ol_replay *saved = replay->saved;
	const uint32_t before = replay->sent;

	while (!ol_list_empty(&saved->frames)) {
		const struct ol_buffer *frame = ol_buffer_of(saved->frames.next);
		void *room = replay->reserve(&pipe->top, frame->length);

		if (!room) {
			if (replay->sent != before)
				ol_pipe_schedule(pipe);
			ol_pipe_wake_by(pipe, now + REPLAY_RETRY);
			return;
		}
		memcpy(room, frame->data, frame->length);
		pipe->top.commit(&pipe->top, frame->length,
				 (frame->flags & OL_FRAME_MESSAGE) | OL_FRAME_URGENT);
		/* Memory has run out, and the pipe has failed. */
		if (replay->sent == saved->first)
			return;
		ol_replay_skip_to(pipe->pipeline, saved, replay->sent);
	}
	if (!(pipe->stages & OL_RESEND) && replay_is_over(pipe, replay, OL_BUFFER_BUDGET))
		return;
	pipe->top.reserve = replay->reserve;
	replay->reserve = NULL;
}

/* Credits return in batches, so a pipe that has gone idle must ask for the last few. */
static void replay_sweep(struct ol_pipe *pipe, struct replay *replay, uint64_t now)
{
	if (now < replay->sweep_at) {
		ol_pipe_wake_by(pipe, replay->sweep_at);
		return;
	}
	if (replay->swept == replay->sent && replay->confirmed == replay->sent) {
		replay_free_ring(pipe, replay);
		return;
	}
	if (replay->swept == replay->sent)
		replay_ask(pipe, replay);
	replay_begin_idle_time(pipe, replay, now);
}

static void replay_serve(struct ol_pipe *pipe, void *state, uint64_t now)
{
	struct replay *replay = state;

	replay_release(pipe, replay);
	if (replay->reserve && replay->may_send)
		replay_send_saved(pipe, replay, now);
	if (replay->ring && replay_is_over(pipe, replay, REPLAY_ASKING_BYTES))
		replay_ask(pipe, replay);
	if (replay->ring)
		replay_sweep(pipe, replay, now);
}

static void replay_give_back(struct ol_pipe *pipe, void *state, const void *lender)
{
	struct replay *replay = state;

	replay_release(pipe, replay);
	for (struct ol_buffer *buffer = replay->oldest; buffer; buffer = buffer->kept.next)
		if (buffer->tail_bytes && buffer->lender == lender)
			ol_pipe_own_tail(pipe, buffer);
}

/* Puts the frames that the peer may not have taken before those that were not yet sent again. */
static bool replay_save(struct ol_pipe *pipe, struct replay *replay)
{
	struct ol_list *later = replay->saved->frames.next;

	replay_release(pipe, replay);
	replay->saved->first = replay->confirmed;
	replay->saved->taken = replay->taken;
	for (; replay->confirmed != replay->sent; replay->confirmed++) {
		struct ol_buffer *kept = replay->oldest;
		const uint8_t *frame;
		size_t length;
		unsigned flags;

		if (kept && (pipe->stages & OL_RESEND || kept->kept.number == replay->confirmed)) {
			if (kept->tail_bytes)
				ol_pipe_own_tail(pipe, kept);
			frame = ol_pipe_frame_in(pipe, kept);
			length = kept->kept.length;
			flags = kept->kept.flags;
		} else {
			const struct replay_slot *slot =
				&replay->slots[replay->confirmed & replay->mask];

			kept = NULL;
			frame = slot->frame;
			length = slot->length;
			flags = slot->flags;
		}
		void *room = ol_replay_insert(pipe->pipeline, later, length, flags);

		if (!room)
			return false;
		memcpy(room, frame, length);
		if (kept)
			replay_drop_oldest(pipe, replay);
	}
	return true;
}

static void replay_close(struct ol_pipe *pipe, void *state)
{
	struct replay *replay = state;

	while (replay->oldest)
		replay_drop_oldest(pipe, replay);
	if (replay->ring)
		replay_free_ring(pipe, replay);
}

static const struct ol_stage replay_stage = {
	.name = "replay",
	.bit = OL_REPLAY,
	.state_bytes = sizeof(struct replay),
	.open = replay_open,
	.close = replay_close,
	.down = replay_down,
	.up = replay_up,
	.serve = replay_serve,
	.give_back = replay_give_back,
};

#endif
