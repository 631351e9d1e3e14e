/*
 * Joins stages into pipes. The paths of a frame are written once, over a set of stages, and
 * compiled again for each named assembly with that set as a constant: there the hooks are inlined,
 * and a stage that is left out leaves no trace. Any other set runs the same code unspecialised.
 */
#include <stdlib.h>

#include "stage/assembly.h"
#include "stage/checksum.h"
#include "stage/dedup.h"
#include "stage/fault.h"
#include "stage/reorder.h"
#include "stage/replay.h"
#include "stage/resend.h"
#include "stage/segment.h"
#include "stage/sequence.h"
#include "stage/window.h"

/* From the protocols down to the link. The order is part of the wire format. */
const struct ol_stage *const ol_stages[OL_STAGES_MAX + 1] = {
	&replay_stage,	 /* sees each frame once, in order */
	&segment_stage,	 /* sees frames */
	&reorder_stage,	 /* sees each number once */
	&dedup_stage,	 /* sees numbers */
	&sequence_stage, /* sees a packet once on its way down */
	&window_stage,	 /* sees what each ACK achieved */
	&resend_stage,	 /* sees only intact packets */
	&checksum_stage, /* covers every header */
	&fault_stage,	 /* stands for the network */
};

/* A loop would be unrolled too late for the hooks to be inlined. */
#define ALL_PLACES(step)                                                                           \
	(step(0) && step(1) && step(2) && step(3) && step(4) && step(5) && step(6) && step(7) &&   \
	 step(8) && step(9) && step(10) && step(11))
_Static_assert(OL_STAGES_MAX == 12, "ALL_PLACES must cover the table");

#define OWN_PACKET_MAX 128
#define BORROW_MIN OL_KIB /* a shorter copy costs less than another part in a system call */

OL_INLINE size_t state_bytes(const struct ol_stage *stage, unsigned stages)
{
	return stage && stages & stage->bit ? ol_round_up(stage->state_bytes, 8) : 0;
}

/* The shared record comes first, and the other states in the table's order. NULL: their end. */
OL_INLINE size_t state_offset(const struct ol_stage *stage, unsigned stages)
{
	size_t offset = sizeof(struct ol_pipe);

	if (stage == &sequence_stage)
		return offset;
	offset += state_bytes(&sequence_stage, stages);
#pragma GCC unroll 12
	for (unsigned i = 0; i < OL_STAGES_MAX; i++) {
		if (ol_stages[i] == stage)
			break;
		offset += state_bytes(ol_stages[i], stages & ~OL_SEQUENCE);
	}
	return offset;
}

OL_INLINE void *state_of(struct ol_pipe *pipe, const struct ol_stage *stage, unsigned stages)
{
	return (char *)pipe + state_offset(stage, stages);
}

OL_INLINE size_t header_bytes(const struct ol_pipe *pipe, unsigned stages)
{
	size_t bytes = 0;

	if (!__builtin_constant_p(stages))
		return pipe->header_bytes;
#pragma GCC unroll 12
	for (unsigned i = 0; i < OL_STAGES_MAX; i++)
		bytes += ol_stages[i] ? ol_stage_header_bytes(ol_stages[i], stages) : 0;
	return bytes;
}

/* True unless the stage in this place is among `run`, has the hook, and that returns false. */
#define PASSES(place, run, hook, ...)                                                              \
	(!ol_stages[place] || !((run)&ol_stages[place]->bit) || !ol_stages[place]->hook ||         \
	 ol_stages[place]->hook(pipe, state_of(pipe, ol_stages[place], stages), __VA_ARGS__))

static unsigned stages_above(unsigned bit)
{
	unsigned above = 0;

	for (unsigned i = 0; ol_stages[i]->bit != bit; i++)
		above |= ol_stages[i]->bit;
	return above;
}

static unsigned stages_below(unsigned bit)
{
	return ~(stages_above(bit) | bit);
}

/* Nothing announces new room, so the stages try again on each pass and on the timer. */
static OL_COLD void link_refused(struct ol_pipe *pipe, struct ol_buffer *buffer)
{
	ol_for_each_stage(stage)
		if (pipe->stages & stage->bit && stage->refused)
			stage->refused(pipe, state_of(pipe, stage, pipe->stages), buffer);
	ol_pipe_schedule(pipe);
	ol_pipe_wake_by(pipe, ol_pipe_now(pipe) + OL_LINK_RETRY);
}

/* Hands the link a packet that was built elsewhere. */
OL_INLINE bool emit(struct ol_pipe *pipe, const struct ol_packet *packet)
{
	struct ol_channel *bottom = pipe->bottom;

	if (packet->buffer && bottom->lend) {
		const struct iovec tail = {(void *)packet->buffer->tail,
					   packet->buffer->tail_bytes};

		bottom->lend(bottom, packet->data, packet->length - tail.iov_len, tail,
			     packet->flags);
	} else {
		void *room = bottom->reserve(bottom, packet->length);

		if (ol_unlikely(!room)) {
			link_refused(pipe, packet->buffer);
			return false;
		}
		memcpy(room, packet->data, packet->length);
		bottom->commit(bottom, packet->length, packet->flags);
	}
	pipe->pipeline->emitted++;
	return true;
}

OL_INLINE bool go_down(struct ol_pipe *pipe, unsigned stages, unsigned run,
		       struct ol_packet *packet)
{
#define DOWN(place) PASSES(place, run, down, stages, packet)
	return ALL_PLACES(DOWN);
}

OL_INLINE void go_up(struct ol_pipe *pipe, unsigned stages, unsigned run,
		     struct ol_arrival *arrival)
{
#define UP(place) PASSES(OL_STAGES_MAX - 1 - (place), run, up, stages, arrival)
	if (ALL_PLACES(UP))
		pipe->top.deliver(pipe->top.owner, arrival->data, arrival->length);
}

OL_INLINE void *reserve(struct ol_pipe *pipe, unsigned stages, size_t length)
{
	struct ol_pipeline *pipeline = pipe->pipeline;

#define ADMIT(place) PASSES(place, stages, admit, stages)
	if (ol_unlikely(!ALL_PLACES(ADMIT)))
		return NULL;
	if (!(stages & OL_BUFFERING_STAGES)) {
		const size_t headers = header_bytes(pipe, stages);
		uint8_t *room = pipe->bottom->reserve(pipe->bottom, headers + length);

		if (ol_unlikely(!room))
			return NULL;
		return pipe->room = room + headers;
	}
	/* The last one was never committed. */
	if (ol_unlikely(pipeline->reserved))
		ol_buffer_put(&pipeline->buffers, pipeline->reserved);
	pipeline->reserved = ol_pipe_buffer(pipe, length);
	return pipe->room = pipeline->reserved ? pipeline->reserved->data : NULL;
}

OL_INLINE void commit(struct ol_pipe *pipe, unsigned stages, size_t length, unsigned flags)
{
	struct ol_pipeline *pipeline = pipe->pipeline;
	struct ol_packet packet = {pipe->room, length, flags, NULL};

	if (!(stages & OL_BUFFERING_STAGES)) {
		if (go_down(pipe, stages, stages, &packet))
			pipe->bottom->commit(pipe->bottom, packet.length, packet.flags);
		return;
	}
	struct ol_buffer *buffer = pipeline->reserved;
	pipeline->reserved = NULL;
	if (stages & OL_RESEND)
		packet.buffer = buffer;
	if (go_down(pipe, stages, stages, &packet))
		emit(pipe, &packet);
	if (!(stages & OL_RESEND))
		ol_buffer_put(&pipeline->buffers, buffer);
}

OL_INLINE void deliver(struct ol_pipe *pipe, unsigned stages, const void *frame, size_t length)
{
	struct ol_arrival arrival = {.data = frame, .length = length};

	/* A buffer must be able to hold it. */
	if (!(stages & OL_BUFFERING_STAGES) || ol_likely(length <= OL_PACKET_MAX))
		go_up(pipe, stages, stages, &arrival);
}

static struct ol_pipe *pipe_of(struct ol_channel *top)
{
	return ol_container_of(top, struct ol_pipe, top);
}

struct variant {
	unsigned stages;
	void *(*reserve)(struct ol_channel *top, size_t length);
	void (*commit)(struct ol_channel *top, size_t length, unsigned flags);
	void (*deliver)(void *owner, const void *frame, size_t length);
};

/* `stages` may refer to `pipe`. */
#define VARIANT(name, key, stages)                                                                 \
	__attribute__((flatten)) static void *name##_reserve(struct ol_channel *top,               \
							     size_t length)                        \
	{                                                                                          \
		struct ol_pipe *pipe = pipe_of(top);                                               \
		return reserve(pipe, stages, length);                                              \
	}                                                                                          \
	__attribute__((flatten)) static void name##_commit(struct ol_channel *top, size_t length,  \
							   unsigned flags)                         \
	{                                                                                          \
		struct ol_pipe *pipe = pipe_of(top);                                               \
		commit(pipe, stages, length, flags);                                               \
	}                                                                                          \
	__attribute__((flatten)) static void name##_deliver(void *owner, const void *frame,        \
							    size_t length)                         \
	{                                                                                          \
		struct ol_pipe *pipe = owner;                                                      \
		deliver(pipe, stages, frame, length);                                              \
	}                                                                                          \
	static const struct variant name = {key, name##_reserve, name##_commit, name##_deliver}

#define SPECIALISED(name, stages) VARIANT(name, stages, stages)
#define RELIABLE_STAGES (OL_SEQUENCE | OL_RESEND | OL_WINDOW)

SPECIALISED(paced, OL_WINDOW);
SPECIALISED(at_least_once, RELIABLE_STAGES);
SPECIALISED(exactly_once, RELIABLE_STAGES | OL_DEDUP);
SPECIALISED(ordered, RELIABLE_STAGES | OL_DEDUP | OL_REORDER);
SPECIALISED(at_least_once_cut, OL_SEGMENT | RELIABLE_STAGES);
SPECIALISED(exactly_once_cut, OL_SEGMENT | RELIABLE_STAGES | OL_DEDUP);
SPECIALISED(ordered_cut, OL_SEGMENT | RELIABLE_STAGES | OL_DEDUP | OL_REORDER);
SPECIALISED(paced_replayed, OL_REPLAY | OL_WINDOW);
SPECIALISED(replayed, OL_REPLAY | RELIABLE_STAGES | OL_DEDUP | OL_REORDER);
SPECIALISED(replayed_cut, OL_REPLAY | OL_SEGMENT | RELIABLE_STAGES | OL_DEDUP | OL_REORDER);
VARIANT(general, 0, pipe->stages);

static const struct variant *variant_for(unsigned stages)
{
	static const struct variant *const specialised[] = {
		&paced,	       &at_least_once,	   &exactly_once,
		&ordered,      &at_least_once_cut, &exactly_once_cut,
		&ordered_cut,  &paced_replayed,	   &replayed,
		&replayed_cut,
	};

	for (size_t i = 0; i < ol_count_of(specialised); i++)
		if (specialised[i]->stages == stages)
			return specialised[i];
	return &general;
}

void *ol_pipe_state(struct ol_pipe *pipe, const struct ol_stage *stage)
{
	return state_of(pipe, stage, pipe->stages);
}

OL_NOINLINE void ol_pipe_down(struct ol_pipe *pipe, unsigned from, struct ol_packet packet)
{
	if (go_down(pipe, pipe->stages, pipe->stages & stages_below(from), &packet))
		emit(pipe, &packet);
}

OL_NOINLINE void ol_pipe_commit(struct ol_pipe *pipe, unsigned from, struct ol_packet packet)
{
	/* Most frames over rc come this way, so its usual stages are known here too. */
	if (pipe->stages == (OL_REPLAY | OL_WINDOW)
		    ? go_down(pipe, OL_REPLAY | OL_WINDOW, OL_WINDOW, &packet)
		    : go_down(pipe, pipe->stages, pipe->stages & stages_below(from), &packet))
		pipe->bottom->commit(pipe->bottom, packet.length, packet.flags);
}

OL_NOINLINE void ol_pipe_up(struct ol_pipe *pipe, unsigned from, struct ol_arrival arrival)
{
	go_up(pipe, pipe->stages, pipe->stages & stages_above(from), &arrival);
}

bool ol_pipe_send_own(struct ol_pipe *pipe, unsigned from, const void *bytes, size_t length,
		      unsigned flags)
{
	_Alignas(4) uint8_t room[OL_HEADERS_MAX + OWN_PACKET_MAX];
	struct ol_packet packet = {memcpy(room + OL_HEADERS_MAX, bytes, length), length, flags,
				   NULL};

	return !go_down(pipe, pipe->stages, pipe->stages & stages_below(from), &packet) ||
	       emit(pipe, &packet);
}

void ol_pipe_serve(struct ol_pipe *pipe)
{
	const uint64_t now = ol_pipe_now(pipe);

	ol_list_remove(&pipe->attention);
	pipe->top.frame_best = ol_min(pipe->top.frame_best, ol_pipe_frame_best(pipe));
	ol_for_each_stage(stage)
		if (pipe->stages & stage->bit && stage->serve)
			stage->serve(pipe, state_of(pipe, stage, pipe->stages), now);
}

static void timer_expired(struct ol_timer *timer)
{
	ol_pipe_serve(ol_container_of(timer, struct ol_pipe, timer));
}

bool ol_pipe_replays(struct ol_channel *top)
{
	return pipe_of(top)->stages & OL_REPLAY;
}

static struct replay *replay_of(struct ol_channel *top)
{
	return ol_pipe_state(pipe_of(top), &replay_stage);
}

void ol_pipe_resume(struct ol_channel *top)
{
	replay_of(top)->may_send = true;
	if (replay_of(top)->reserve)
		ol_pipe_schedule(pipe_of(top));
}

bool ol_pipe_save(struct ol_channel *top)
{
	return replay_save(pipe_of(top), replay_of(top));
}

static bool keeps_frames_out(const struct ol_channel *top)
{
	return top->reserve == replay_refuse;
}

static bool drained(struct ol_channel *top)
{
	struct ol_pipe *pipe = pipe_of(top);

	if (keeps_frames_out(top))
		return false;
	/* A stage with acknowledgements knows better than the link what has arrived. */
	ol_for_each_stage(stage)
		if (pipe->stages & stage->bit && stage->drained)
			return stage->drained(pipe, state_of(pipe, stage, pipe->stages));
	return pipe->bottom->drained(pipe->bottom);
}

bool ol_pipe_backlog(struct ol_channel *top, struct ol_pipe_backlog *backlog)
{
	struct ol_pipe *pipe = pipe_of(top);

	ol_for_each_stage(stage) {
		if (pipe->stages & stage->bit && stage->backlog) {
			stage->backlog(pipe, state_of(pipe, stage, pipe->stages), backlog);
			return true;
		}
	}
	return false;
}

static bool unconfirmed(struct ol_channel *top)
{
	struct ol_channel *bottom = pipe_of(top)->bottom;
	struct ol_pipe_backlog backlog;

	if (keeps_frames_out(top) && ol_replay_has_message(replay_of(top)->saved))
		return true;
	return ol_pipe_backlog(top, &backlog) ? backlog.has_message : bottom->unconfirmed(bottom);
}

bool ol_pipe_borrow(struct ol_channel *top, size_t length, struct iovec tail, const void *lender)
{
	const struct ol_pipe *pipe = pipe_of(top);
	struct ol_buffer *buffer = pipe->pipeline->reserved;

	if (!pipe->borrows || tail.iov_len < BORROW_MIN || (length | tail.iov_len) % 4 ||
	    length > ol_pipe_frame_best(pipe))
		return false;
	buffer->lender = lender;
	buffer->tail = tail.iov_base;
	buffer->tail_bytes = tail.iov_len;
	return true;
}

void ol_pipe_give_back(struct ol_channel *top, const void *lender)
{
	struct ol_pipe *pipe = pipe_of(top);

	ol_for_each_stage(stage)
		if (pipe->stages & stage->bit && stage->give_back)
			stage->give_back(pipe, state_of(pipe, stage, pipe->stages), lender);
}

static bool can_borrow(unsigned stages, const struct ol_channel *bottom)
{
	ol_for_each_stage(stage)
		if (stages & stage->bit && stage->reads_frames)
			return false;
	return stages & OL_RESEND && bottom->lend;
}

static void link_failed(void *owner, int error, const char *cause)
{
	ol_pipe_fail(owner, error, cause);
}

static uint32_t agreed_frames(uint32_t ours, uint32_t theirs)
{
	return ours && theirs ? ol_min(ours, theirs) : ours | theirs;
}

int ol_pipe_open(struct ol_pipeline *pipeline, struct ol_channel *bottom,
		 const struct ol_pipeline_wire *theirs, uint32_t local_token, uint32_t remote_token,
		 struct ol_replay *replay, struct ol_channel **top)
{
	const struct ol_pipeline_wire *ours = &pipeline->config.wire;
	const unsigned stages = ol_assembly_derive(ours, theirs, bottom->gives, bottom->frame_max) &
				(replay ? ~0U : ~(unsigned)OL_REPLAY);
	const struct variant *variant = variant_for(stages);
	const struct ol_pipe_start start = {
		local_token, remote_token,
		agreed_frames(ol_pipeline_wire_frames(ours), ol_pipeline_wire_frames(theirs)),
		replay};

	if (!stages) {
		*top = bottom;
		return 0;
	}
	if (bottom->frame_best < OL_HEADERS_MAX + OWN_PACKET_MAX)
		return ol_fail(FI_EMSGSIZE, "frames of %u bytes are too short for stages",
			       bottom->frame_best);
	struct ol_pipe *pipe = calloc(1, state_offset(NULL, stages));
	if (!pipe)
		return ol_fail_system(ENOMEM, "open a pipe");
	*pipe = (struct ol_pipe){
		.top = {.reserve = variant->reserve,
			.commit = variant->commit,
			.drained = drained,
			.unconfirmed = unconfirmed,
			.gives = ol_assembly_gives(stages, bottom->gives)},
		.bottom = bottom,
		.pipeline = pipeline,
		.stages = stages,
		.header_bytes = ol_assembly_header_bytes(stages),
		.borrows = can_borrow(stages, bottom),
		.packet_max = ol_min(bottom->frame_max, OL_PACKET_MAX),
	};
	pipe->top.frame_max = pipe->packet_max - pipe->header_bytes;
	ol_timer_init(&pipe->timer, timer_expired);
	ol_list_init(&pipe->attention);
	ol_for_each_stage(stage)
		if (stages & stage->bit && stage->open)
			stage->open(pipe, state_of(pipe, stage, stages), &start);
	pipe->top.frame_best = ol_min(pipe->top.frame_max, ol_pipe_frame_best(pipe));
	bottom->owner = pipe;
	bottom->deliver = variant->deliver;
	bottom->fail = link_failed;
	*top = &pipe->top;
	return 0;
}

void ol_pipe_close(struct ol_channel *top)
{
	struct ol_pipe *pipe = pipe_of(top);

	ol_for_each_stage(stage)
		if (pipe->stages & stage->bit && stage->close)
			stage->close(pipe, state_of(pipe, stage, pipe->stages));
	ol_timer_cancel(&pipe->timer);
	ol_list_remove(&pipe->attention);
	free(pipe);
}

void ol_pipe_describe(const struct ol_pipeline_config *config, unsigned gives, size_t frame_max,
		      struct ol_pipe_description *description)
{
	const unsigned stages = ol_assembly_derive(&config->wire, &config->wire, gives, frame_max);

	*description = (struct ol_pipe_description){
		.assembly = ol_assemblies[0].name,
		.specialised = !stages || variant_for(stages) != &general,
		.header_bytes = ol_assembly_header_bytes(stages),
		.peer_bytes = stages ? state_offset(NULL, stages) : 0,
	};
	for (unsigned i = 0; i < OL_ASSEMBLIES; i++)
		if (!(ol_assemblies[i].gives & ~ol_assembly_gives(stages, gives)))
			description->assembly = ol_assemblies[i].name;
	ol_for_each_stage(stage)
		if (stages & stage->bit)
			description->stages[description->stage_count++] = (struct ol_stage_cost){
				stage->name, ol_stage_header_bytes(stage, stages),
				state_bytes(stage, stages)};
}
