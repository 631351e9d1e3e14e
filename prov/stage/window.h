/*
 * window: keeps a sender from overrunning its receiver or the path.
 *
 * Over a reliable link it counts credits, one a frame, which return with traffic the other way.
 * Above resend the acknowledgements are the credits, and it also controls congestion: the bytes in
 * flight grow while all arrive, and halve in a round trip that loses some.
 */
#ifndef OL_STAGE_WINDOW_H
#define OL_STAGE_WINDOW_H

#include "stage/record.h"

enum {
	WINDOW_FRAMES,
	WINDOW_BYTES
};

#define WINDOW_CREDITS 96 /* by default */
#define WINDOW_FIRST_PACKETS 16
#define WINDOW_LEAST_PACKETS 4
#define WINDOW_GROWTH_PACKETS 2 /* each round trip, after the first loss */

enum {
	WINDOW_EMPTY = 1 << 0,	/* no frame follows, and it takes no credit */
	WINDOW_LOW = 1 << 1,	/* the sender is about to run out */
	WINDOW_ASK = 1 << 2,	/* with WINDOW_EMPTY: return the credits at once */
	WINDOW_ANSWER = 1 << 3, /* with WINDOW_EMPTY: it does so */
};

struct window_header {
	uint16_t taken; /* frames received so far */
	uint16_t flags;
};

union window {
	struct {
		uint16_t credits;
		uint16_t plenty; /* the peer is woken once more than this many are in use */
		uint16_t batch;	 /* so many return at a time, if there is nothing to ride on */
		uint16_t sent;
		uint16_t returned; /* the peer's `taken` */
		uint16_t taken;
		uint16_t reported;
		bool peer_low;
		bool peer_asks;
	};
	struct {
		uint32_t threshold; /* of bytes allowed: below it they double each round trip */
		uint32_t earned;    /* bytes acknowledged since they last grew */
	};
};

static void window_allow(struct ol_pipe *pipe, uint64_t bytes)
{
	const uint32_t packet = ol_pipe_frame_best(pipe) + pipe->header_bytes;

	ol_record_of(pipe)->allowed = ol_min(ol_max(bytes, WINDOW_LEAST_PACKETS * packet),
					     ol_pipe_parameter(pipe, OL_WINDOW, WINDOW_BYTES));
}

static void window_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	union window *window = state;

	if (!(pipe->stages & OL_RESEND)) {
		window->credits = start->frames ? start->frames : WINDOW_CREDITS;
		window->plenty = window->credits * 3 / 4;
		window->batch = window->credits / 2;
		return;
	}
	window->threshold = UINT32_MAX;
	window_allow(pipe, WINDOW_FIRST_PACKETS * ol_pipe_frame_best(pipe));
	if (start->frames)
		ol_record_of(pipe)->span = start->frames;
}

static OL_NOINLINE void window_adjust(struct ol_pipe *pipe, union window *window, bool loss,
				      uint32_t acknowledged)
{
	const uint32_t allowed = ol_record_of(pipe)->allowed;

	if (loss) {
		*window = (union window){.threshold = allowed / 2};
		window_allow(pipe, window->threshold);
	} else if (allowed < window->threshold) {
		window_allow(pipe, (uint64_t)allowed + acknowledged);
	} else if ((window->earned += acknowledged) >= allowed) {
		window->earned -= allowed;
		window_allow(pipe, allowed + WINDOW_GROWTH_PACKETS * ol_pipe_frame_best(pipe));
	}
}

static inline bool window_admit(struct ol_pipe *pipe, void *state, unsigned stages)
{
	const union window *window = state;

	return stages & OL_RESEND || (uint16_t)(window->sent - window->returned) < window->credits;
}

static inline bool window_down(struct ol_pipe *pipe, void *state, unsigned stages,
			       struct ol_packet *packet)
{
	union window *window = state;

	if (stages & OL_RESEND)
		return true;
	struct window_header header = {.taken = window->taken};
	window->reported = window->taken;
	if (ol_unlikely((uint16_t)(++window->sent - window->returned) > window->plenty)) {
		header.flags = WINDOW_LOW;
		packet->flags |= OL_FRAME_URGENT;
	}
	ol_packet_push(packet, &header, sizeof(header));
	return true;
}

static inline bool window_owes(const union window *window)
{
	return (uint16_t)(window->taken - window->reported) >= window->batch;
}

static void window_return(struct ol_pipe *pipe, union window *window)
{
	const struct window_header header = {
		window->taken, WINDOW_EMPTY | (window->peer_asks ? WINDOW_ANSWER : 0)};

	if (ol_pipe_send_own(pipe, OL_WINDOW, &header, sizeof(header),
			     window->peer_low || window->peer_asks ? OL_FRAME_URGENT : 0)) {
		window->reported = window->taken;
		window->peer_low = window->peer_asks = false;
	}
}

/* False if the link has no room for the question. */
static bool window_ask(struct ol_pipe *pipe, const union window *window)
{
	const struct window_header header = {window->taken, WINDOW_EMPTY | WINDOW_ASK};

	return ol_pipe_send_own(pipe, OL_WINDOW, &header, sizeof(header), OL_FRAME_URGENT);
}

/* The stage that asked looks at the credits when it is next served. */
static OL_NOINLINE void window_converse(struct ol_pipe *pipe, union window *window, unsigned flags)
{
	if (flags & WINDOW_ANSWER)
		ol_pipe_schedule(pipe);
	if (flags & WINDOW_ASK) {
		window->peer_asks = true;
		window_return(pipe, window);
	}
}

/*
 * Returns credits, and then passes the frame up itself, so that the short path saves no registers
 * for a call.
 */
static OL_NOINLINE void window_settle(struct ol_pipe *pipe, union window *window, unsigned flags,
				      const uint8_t *data, size_t length)
{
	if (flags & WINDOW_LOW) {
		window->peer_low = true;
		ol_progress_request(pipe->pipeline->progress, OL_URGENCY_PROMPT);
	}
	if (window_owes(window))
		window_return(pipe, window);
	ol_pipe_up(pipe, OL_WINDOW, (struct ol_arrival){.data = data, .length = length});
}

static inline bool window_up(struct ol_pipe *pipe, void *state, unsigned stages,
			     struct ol_arrival *arrival)
{
	union window *window = state;
	struct window_header header;

	if (stages & OL_RESEND) {
		const struct ol_record *record = ol_record_of(pipe);
		const bool loss = arrival->marks & OL_ARRIVAL_LOSS;

		/*
		 * A congestion window grows only while it is used: an idle one proves nothing about
		 * the path.
		 */
		if (ol_unlikely(loss ||
				record->in_flight + arrival->acknowledged > record->allowed / 2))
			window_adjust(pipe, window, loss, arrival->acknowledged);
		return true;
	}
	if (!ol_arrival_pull(arrival, &header, sizeof(header)))
		return false;
	window->returned = header.taken;
	if (ol_unlikely(header.flags & WINDOW_EMPTY)) {
		if (header.flags != WINDOW_EMPTY)
			window_converse(pipe, window, header.flags);
		return false;
	}
	window->taken++;
	if (ol_likely(!header.flags && !window_owes(window)))
		return true;
	window_settle(pipe, window, header.flags, arrival->data, arrival->length);
	return false;
}

static void window_serve(struct ol_pipe *pipe, void *state, uint64_t now)
{
	const union window *window = state;

	if (!(pipe->stages & OL_RESEND) && (window_owes(window) || window->peer_asks))
		window_return(pipe, state);
}

static const struct ol_stage window_stage = {
	.name = "window",
	.bit = OL_WINDOW,
	.gives = OL_PACED,
	.header_bytes = sizeof(struct window_header),
	.header_unless = OL_RESEND,
	.state_bytes = sizeof(union window),
	.parameters =
		{
			[WINDOW_FRAMES] = {"frames", OL_PARAMETER_NUMBER, .least = OL_FRAMES_LEAST,
					   .most = OL_IN_FLIGHT_MAX, .agreed = true},
			[WINDOW_BYTES] = {"bytes", OL_PARAMETER_SIZE, .least = OL_KIB,
					  .most = 32 * OL_MIB, .usual = OL_MIB},
		},
	.open = window_open,
	.admit = window_admit,
	.down = window_down,
	.up = window_up,
	.serve = window_serve,
};

#endif
