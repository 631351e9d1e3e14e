/*
 * The interface of a stage. Each stage is a header of static functions and one descriptor, which
 * only compose.c includes, so that the compiler can fuse the stages of an assembly.
 *
 * A hook gets the pipe, its own per-peer state, and the set of stages in the pipe; in a named
 * assembly that set is a constant. All hooks are optional and run with the baton.
 */
#ifndef OL_STAGE_STAGE_H
#define OL_STAGE_STAGE_H

#include <string.h>

#include "stage/buffer.h"
#include "stage/pipe.h"

/* These bits travel in the handshake. */
enum {
	OL_SEGMENT = 1 << 0,
	OL_SEQUENCE = 1 << 1,
	OL_RESEND = 1 << 2,
	OL_DEDUP = 1 << 3,
	OL_REORDER = 1 << 4,
	OL_WINDOW = 1 << 5,
	OL_CHECKSUM = 1 << 6,
	OL_FAULT = 1 << 7,
	OL_REPLAY = 1 << 8, /* but this one is only ever derived */
};

/* A packet is built in a buffer if one of these is present, and otherwise in the link's room. */
#define OL_BUFFERING_STAGES (OL_RESEND | OL_FAULT)

#define OL_IN_FLIGHT_MAX                                                                           \
	512		  /* the most packets between the oldest unacknowledged and the newest     \
			   */
#define OL_FRAMES_LEAST 2 /* the smallest window */
#define OL_PACKET_MAX (64 * OL_KIB)
#define OL_HEADERS_MAX 64		    /* of all stages together */
#define OL_SEGMENTED_MAX (8 * OL_KIB + 256) /* the longest frame that is cut into pieces */
#define OL_LINK_RETRY (500 * OL_US)	    /* after the link had no room */

/* On its way down. There is room before `data` for the headers of the stages below. */
struct ol_packet {
	uint8_t *data;
	uint32_t length;
	unsigned flags;		  /* OL_FRAME_* */
	struct ol_buffer *buffer; /* that holds it and outlasts the call; else NULL */
};

enum {
	OL_ARRIVAL_EMPTY = 1 << 0,  /* only an acknowledgement: no frame follows */
	OL_ARRIVAL_ONCE = 1 << 1,   /* must not be delivered twice, whatever the assembly */
	OL_ARRIVAL_REPEAT = 1 << 2, /* its number has been seen before */
	OL_ARRIVAL_LOSS = 1 << 3,   /* it showed a round trip's first loss, or a router's mark */
};

/* On its way up. The bytes are unchecked, and last for the call. */
struct ol_arrival {
	const uint8_t *data;
	size_t length;
	unsigned marks;
	uint32_t number;
	uint32_t acknowledged; /* bytes that it took out of flight */
};

struct ol_pipeline {
	struct ol_progress *progress;
	struct ol_stats_endpoint *stats;
	struct ol_buffers buffers;
	struct ol_buffer *reserved; /* between reserve and commit */
	struct ol_poller poller;
	struct ol_list attention; /* pipes to serve on the next pass */
	unsigned emitted;	  /* counts packets, so that a pass knows whether it did work */
	unsigned vain_probes; /* of `resend`, lately; those that found a loss count against it */
	uint64_t probes_paced_to; /* when the probes so far would have left at their pace */
	struct ol_pipeline_config config;
};

/* The stages' state follows it in memory. */
struct ol_pipe {
	struct ol_channel top;
	struct ol_channel *bottom;
	struct ol_pipeline *pipeline;
	uint8_t *room; /* between reserve and commit: where the frame is being written */
	struct ol_timer timer;
	struct ol_list attention;
	uint16_t stages;
	uint8_t header_bytes;
	bool borrows;
	uint32_t packet_max; /* with headers */
};

/* What both ends know when a pipe opens. */
struct ol_pipe_start {
	uint32_t local_token;
	uint32_t remote_token;
	uint32_t frames; /* the agreed window; 0: the default */
	struct ol_replay *replay;
};

enum ol_parameter_kind {
	OL_PARAMETER_NUMBER,
	OL_PARAMETER_SIZE,
	OL_PARAMETER_DURATION, /* nanoseconds */
	OL_PARAMETER_CHANCE,   /* out of OL_CERTAIN */
};

#define OL_CERTAIN 1000000

struct ol_parameter {
	const char *name;
	enum ol_parameter_kind kind;
	uint32_t least;
	uint32_t most;
	uint32_t usual;
	unsigned brings; /* stages that a value other than 0 adds */
	bool agreed;	 /* it is `frames` of struct ol_pipe_start: the lesser of both ends' */
};

struct ol_stage {
	const char *name;
	unsigned bit;
	unsigned gives;		/* guarantees */
	unsigned spoils;	/* guarantees of the link that no longer hold above this stage */
	unsigned needs;		/* other stages */
	size_t header_bytes;	/* a multiple of 4 */
	unsigned header_unless; /* a stage whose header does the job of this one's */
	bool reads_frames;	/* on their way down, so no part of one may lie elsewhere */
	size_t state_bytes;	/* zeroed at first */
	struct ol_parameter parameters[OL_STAGE_PARAMETERS];

	void (*open)(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start);
	/* Called from the top down, so it may still send. */
	void (*close)(struct ol_pipe *pipe, void *state);
	/* Whether another frame may be sent now. */
	bool (*admit)(struct ol_pipe *pipe, void *state, unsigned stages);
	/* These two return false if the packet goes no further, or not now. */
	bool (*down)(struct ol_pipe *pipe, void *state, unsigned stages, struct ol_packet *packet);
	bool (*up)(struct ol_pipe *pipe, void *state, unsigned stages, struct ol_arrival *arrival);
	/* The link had no room for the packet in this buffer; NULL for one without. */
	void (*refused)(struct ol_pipe *pipe, void *state, struct ol_buffer *buffer);
	/* Follows ol_pipe_schedule or ol_pipe_wake_by, and must ask again for any later wake-up. */
	void (*serve)(struct ol_pipe *pipe, void *state, uint64_t now);
	bool (*drained)(struct ol_pipe *pipe, void *state);
	void (*backlog)(struct ol_pipe *pipe, void *state, struct ol_pipe_backlog *backlog);
	/* Calls ol_pipe_own_tail for each buffer of this lender's that it keeps. */
	void (*give_back)(struct ol_pipe *pipe, void *state, const void *lender);
};

/* From the top down, ending with NULL. */
extern const struct ol_stage *const ol_stages[OL_STAGES_MAX + 1];

/* For a stage that works with another. It is too slow for the path of a frame. */
void *ol_pipe_state(struct ol_pipe *pipe, const struct ol_stage *stage);

/* Carry a packet on from the stage `from`, unspecialised: for one that it held back or made. */
void ol_pipe_down(struct ol_pipe *pipe, unsigned from, struct ol_packet packet);
void ol_pipe_up(struct ol_pipe *pipe, unsigned from, struct ol_arrival arrival);

/* As ol_pipe_down, for a packet that lies in the link's room. */
void ol_pipe_commit(struct ol_pipe *pipe, unsigned from, struct ol_packet packet);

/* Sends a stage's own short packet: its header and whatever follows. False if there is no room. */
bool ol_pipe_send_own(struct ol_pipe *pipe, unsigned from, const void *bytes, size_t length,
		      unsigned flags);

/* Runs the `serve` hooks now. */
void ol_pipe_serve(struct ol_pipe *pipe);

/* Has them run on the next pass. */
void ol_pipe_schedule(struct ol_pipe *pipe);

/* Copies a borrowed tail into its buffer. */
void ol_pipe_own_tail(struct ol_pipe *pipe, struct ol_buffer *buffer);

OL_COLD void ol_pipe_fail(struct ol_pipe *pipe, int error, const char *cause);

/* A buffer with a copy of the bytes. If memory has run out, fails the pipe and returns NULL. */
struct ol_buffer *ol_pipe_copy(struct ol_pipe *pipe, const void *data, size_t length);

/* Has them run by this time. A timer is only ever moved closer, which keeps this cheap. */
static inline void ol_pipe_wake_by(struct ol_pipe *pipe, uint64_t deadline)
{
	if (ol_unlikely(!ol_timer_armed(&pipe->timer) || deadline < pipe->timer.deadline))
		ol_timer_arm(&pipe->pipeline->progress->timers, &pipe->timer, deadline);
}

static inline uint64_t ol_pipe_now(const struct ol_pipe *pipe)
{
	return pipe->pipeline->progress->timers.clock();
}

static inline uint32_t ol_pipe_parameter(const struct ol_pipe *pipe, unsigned stage, unsigned index)
{
	return pipe->pipeline->config.values[__builtin_ctz(stage)][index];
}

/* The longest frame that crosses the path in one packet. A link may lower it at any time. */
static inline uint32_t ol_pipe_frame_best(const struct ol_pipe *pipe)
{
	return ol_min(pipe->packet_max, pipe->bottom->frame_best) - pipe->header_bytes;
}

/* Where a frame starts in one of this pipe's buffers, so that its headers fit before it. */
static inline uint8_t *ol_pipe_frame_in(const struct ol_pipe *pipe, struct ol_buffer *buffer)
{
	return buffer->bytes + OL_LEND_MARGIN + pipe->header_bytes;
}

/* A buffer with `data` set to room for `length` bytes, around which a packet can be built. */
static inline struct ol_buffer *ol_pipe_buffer(struct ol_pipe *pipe, size_t length)
{
	struct ol_buffer *buffer = ol_buffer_get(&pipe->pipeline->buffers,
						 pipe->header_bytes + length + 2 * OL_LEND_MARGIN);

	if (ol_likely(buffer))
		buffer->data = ol_pipe_frame_in(pipe, buffer);
	return buffer;
}

static inline void ol_packet_push(struct ol_packet *packet, const void *header, size_t bytes)
{
	packet->data -= bytes;
	packet->length += bytes;
	memcpy(packet->data, header, bytes);
}

/* False if the packet is too short. */
static inline bool ol_arrival_pull(struct ol_arrival *arrival, void *header, size_t bytes)
{
	if (ol_unlikely(arrival->length < bytes))
		return false;
	memcpy(header, arrival->data, bytes);
	/* A peer may be writing those bytes: the compiler must not read them again. */
	atomic_signal_fence(memory_order_seq_cst);
	arrival->data += bytes;
	arrival->length -= bytes;
	return true;
}

#endif
