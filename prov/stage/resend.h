/*
 * resend: keeps each packet until it is acknowledged, and sends it again if it was lost.
 *
 * Every transmission gets a new id. Every packet carries an ACK, which says what has arrived and
 * echoes the id that arrived last. A packet is lost if one that was sent well after it got there
 * and it did not. Silence proves nothing, since the peer may only be descheduled: the timer sends
 * an empty probe, whose echo then shows what is missing.
 */
#ifndef OL_STAGE_RESEND_H
#define OL_STAGE_RESEND_H

#include "stage/record.h"

enum {
	RESEND_MIN,
	RESEND_MAX,
	RESEND_AFTER
};

#define RESEND_ACK_DELAY (500 * OL_US) /* an ACK waits this long for a packet to ride on */
#define RESEND_PACKET_COST 128	       /* what a packet counts in flight, beyond its length */
/*
 * The backoff runs from the first to the second again and again, and a probe at the first always
 * leaves.
 */
#define RESEND_BACKOFF_INSIST 12
#define RESEND_BACKOFF_MAX 19
#define RESEND_SILENT_AFTER 3		/* unanswered probes */
#define RESEND_BURST_TIME (500 * OL_US) /* packets that are due within this leave together */
#define RESEND_PROBE_GAP                                                                           \
	(500 * OL_US) /* between an endpoint's probes, for each that was in vain                   \
		       */
#define RESEND_VAIN_MAX 128
#define RESEND_PROBE_BURST                                                                         \
	4 /* probes that may be ahead of the pace, to peers that are not silent */

enum {
	RESEND_EMPTY = 1 << 0,	    /* no frame follows; the whole map does, if it has gaps */
	RESEND_ASK = 1 << 1,	    /* acknowledge at once */
	RESEND_REPEATABLE = 1 << 2, /* OL_FRAME_REPEATABLE */
	RESEND_PARTIAL = 1 << 3,    /* packets beyond `map` have arrived */
	RESEND_MARKED = 1 << 4,	    /* a router has marked a packet since the last ACK */
};

struct resend_header {
	uint32_t expected;
	uint16_t map; /* the first bits of the record's */
	uint16_t flags;
	uint16_t tx_id;
	uint16_t echo;
};

struct resend {
	struct ol_list kept; /* by number */
	uint64_t probe_due;  /* while any are kept */
	uint64_t ack_due;    /* 0: the peer knows all */
	uint64_t timed_at;   /* when `timed` left; 0: no round trip is being measured */
	uint64_t paced_to;   /* when the packets so far would have left at an even pace */
	uint32_t least_trip; /* the shortest round trip; 0: unknown */
	uint32_t timed;
	uint32_t round_trip; /* smoothed, in nanoseconds */
	uint32_t deviation;
	uint32_t tx_id; /* the last one used */
	/* Losses up to this transmission belong to a round trip that has been counted. */
	uint32_t recovery;
	uint32_t unasked_bytes;
	uint16_t unasked_packets;
	uint16_t waiting; /* kept packets that are not in flight */
	uint16_t echo;
	uint8_t backoff;
	uint8_t oldest_losses; /* how often the oldest packet has been lost */
	bool marked;
};

static void resend_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	ol_list_init(&((struct resend *)state)->kept);
}

static inline uint32_t resend_cost(const struct ol_buffer *buffer)
{
	return buffer->length + RESEND_PACKET_COST;
}

static inline void resend_restart_timer(struct ol_pipe *pipe, struct resend *resend, uint64_t now)
{
	const uint64_t longest = ol_pipe_parameter(pipe, OL_RESEND, RESEND_MAX);
	const uint64_t usual =
		ol_max(resend->round_trip + 4 * (uint64_t)resend->deviation + RESEND_ACK_DELAY,
		       ol_pipe_parameter(pipe, OL_RESEND, RESEND_MIN));

	resend->probe_due = now + ol_min(usual << resend->backoff, longest);
	ol_pipe_wake_by(pipe, resend->probe_due);
}

/* Sending. */

static inline struct resend_header resend_ack(const struct ol_record *record,
					      const struct resend *resend, unsigned flags)
{
	return (struct resend_header){record->expected, (uint16_t)record->seen[0],
				      flags | (resend->marked ? RESEND_MARKED : 0),
				      (uint16_t)resend->tx_id, resend->echo};
}

static inline void resend_reported(struct ol_record *record, struct resend *resend)
{
	resend->ack_due = 0;
	resend->marked = false;
	record->ack_now = false;
}

static inline void resend_asked(struct resend *resend)
{
	resend->unasked_bytes = 0;
	resend->unasked_packets = 0;
}

static OL_NOINLINE bool resend_map_is_long(const struct ol_record *record)
{
	uint64_t beyond = record->seen[0] >> 16;

	for (unsigned i = 1; i < OL_IN_FLIGHT_WORDS; i++)
		beyond |= record->seen[i];
	return beyond;
}

static inline bool resend_fits(const struct ol_record *record, uint32_t number)
{
	return record->in_flight < record->allowed && number - record->oldest < record->span;
}

static inline bool resend_may_fly(const struct ol_record *record, uint32_t number)
{
	return resend_fits(record, number) && !record->paused;
}

/* Spreads a window over half a round trip, so that it does not hit a router's queue all at once. */
static OL_NOINLINE void resend_pace(struct ol_pipe *pipe, struct resend *resend, uint32_t bytes)
{
	struct ol_record *record = ol_record_of(pipe);
	const uint64_t now = ol_pipe_now(pipe);

	resend->paced_to = ol_max(resend->paced_to, now) +
			   (uint64_t)resend->least_trip * bytes / record->allowed / 2;
	record->paused = resend->paced_to > now + RESEND_BURST_TIME;
	if (record->paused)
		ol_pipe_wake_by(pipe, resend->paced_to - RESEND_BURST_TIME / 2);
}

/* Counts a kept packet into flight, and gives it its header. */
static inline void resend_transmit(struct ol_pipe *pipe, struct resend *resend,
				   struct ol_packet *packet, bool ask)
{
	struct ol_record *record = ol_record_of(pipe);
	struct ol_buffer *buffer = packet->buffer;
	unsigned flags = packet->flags & OL_FRAME_REPEATABLE ? RESEND_REPEATABLE : 0;

	buffer->waiting = false;
	buffer->tx_id = ++resend->tx_id;
	if (!resend->timed_at || !record->in_flight) {
		resend->timed = resend->tx_id;
		resend->timed_at = ol_pipe_now(pipe);
	}
	if (!record->in_flight) {
		resend_restart_timer(pipe, resend, resend->timed_at);
		resend_asked(resend);
	}
	record->in_flight += resend_cost(buffer);
	resend->unasked_bytes += resend_cost(buffer);
	resend->unasked_packets++;
	/* On a shorter path, a whole window is due within one burst. */
	if (ol_unlikely(resend->least_trip > 2 * RESEND_BURST_TIME))
		resend_pace(pipe, resend, resend_cost(buffer));

	/*
	 * Asks for an ACK several times in each window, which keeps it moving even if one is lost.
	 */
	if (ol_unlikely(ask || resend->unasked_bytes >= record->allowed / 4 ||
			resend->unasked_packets >= record->span / 4 ||
			!resend_fits(record, buffer->number + 1))) {
		flags |= RESEND_ASK;
		packet->flags |= OL_FRAME_URGENT;
		resend_asked(resend);
	}
	if (ol_unlikely(record->gaps) && resend_map_is_long(record))
		flags |= RESEND_PARTIAL;
	const struct resend_header header = resend_ack(record, resend, flags);

	if (!(flags & RESEND_PARTIAL))
		resend_reported(record, resend);
	ol_packet_push(packet, &header, sizeof(header));
}

static inline bool resend_admit(struct ol_pipe *pipe, void *state, unsigned stages)
{
	const struct ol_record *record = ol_record_of(pipe);
	const struct resend *resend = state;

	return !resend->waiting && resend_may_fly(record, record->next) &&
	       (pipe->pipeline->buffers.in_use < OL_BUFFER_BUDGET || !record->in_flight);
}

static inline bool resend_down(struct ol_pipe *pipe, void *state, unsigned stages,
			       struct ol_packet *packet)
{
	const struct ol_record *record = ol_record_of(pipe);
	struct ol_buffer *buffer = packet->buffer;
	struct resend *resend = state;

	buffer->data = packet->data;
	buffer->length = packet->length;
	buffer->flags = packet->flags;
	buffer->number = record->next - 1;
	ol_list_append(&resend->kept, &buffer->node);
	if (ol_unlikely(resend->waiting || !resend_may_fly(record, buffer->number))) {
		buffer->waiting = true;
		resend->waiting++;
		return false;
	}
	resend_transmit(pipe, resend, packet, false);
	return true;
}

static void resend_mark_lost(struct ol_record *record, struct resend *resend,
			     struct ol_buffer *buffer)
{
	record->in_flight -= resend_cost(buffer);
	buffer->waiting = true;
	resend->waiting++;
}

static void resend_refused(struct ol_pipe *pipe, void *state, struct ol_buffer *buffer)
{
	if (buffer)
		resend_mark_lost(ol_record_of(pipe), state, buffer);
}

static void resend_transmit_waiting(struct ol_pipe *pipe, struct resend *resend)
{
	ol_list_for_each(node, &resend->kept) {
		struct ol_buffer *buffer = ol_buffer_of(node);

		if (!resend->waiting || !resend_may_fly(ol_record_of(pipe), buffer->number))
			return;
		if (!buffer->waiting)
			continue;
		struct ol_packet packet = {buffer->data, buffer->length, buffer->flags, buffer};
		const bool last = !--resend->waiting;

		packet.flags = last ? packet.flags & ~OL_FRAME_MORE : packet.flags | OL_FRAME_MORE;
		resend_transmit(pipe, resend, &packet, last);
		ol_pipe_down(pipe, OL_RESEND, packet);
		if (buffer->waiting)
			return;
	}
}

static bool resend_send_ack(struct ol_pipe *pipe, struct resend *resend, unsigned flags)
{
	struct ol_record *record = ol_record_of(pipe);
	const struct resend_header header = resend_ack(record, resend, RESEND_EMPTY | flags);
	uint8_t ack[sizeof(header) + sizeof(record->seen)];

	memcpy(ack, &header, sizeof(header));
	memcpy(ack + sizeof(header), record->seen, sizeof(record->seen));
	if (!ol_pipe_send_own(pipe, OL_RESEND, ack, record->gaps ? sizeof(ack) : sizeof(header),
			      flags || record->ack_now ? OL_FRAME_URGENT : 0))
		return false;
	resend_reported(record, resend);
	return true;
}

/*
 * Sends an empty packet whose id is so far ahead that its echo shows the fate of every packet in
 * flight.
 */
static void resend_probe(struct ol_pipe *pipe, struct resend *resend, uint64_t now)
{
	resend->tx_id += ol_pipe_parameter(pipe, OL_RESEND, RESEND_AFTER);
	resend->timed = resend->tx_id;
	resend->timed_at = now;
	resend_asked(resend);
	resend_send_ack(pipe, resend, RESEND_ASK);
}

/*
 * All of an endpoint's probes share one pace, which slows while they find no loss. So receivers
 * that are only behind are not given ever more to do.
 */
static bool resend_may_probe(struct ol_pipeline *pipeline, const struct resend *resend,
			     uint64_t now)
{
	if (now > pipeline->probes_paced_to + OL_SECOND)
		pipeline->vain_probes = 0;
	const uint64_t gap = pipeline->vain_probes * RESEND_PROBE_GAP;

	if (pipeline->probes_paced_to >
	    now + (resend->backoff < RESEND_SILENT_AFTER ? RESEND_PROBE_BURST * gap : 0))
		return false;
	pipeline->probes_paced_to = ol_max(pipeline->probes_paced_to, now) + gap;
	pipeline->vain_probes += pipeline->vain_probes < RESEND_VAIN_MAX;
	return true;
}

static void resend_serve(struct ol_pipe *pipe, void *state, uint64_t now)
{
	struct ol_record *record = ol_record_of(pipe);
	struct resend *resend = state;

	record->paused &= now < resend->paced_to - RESEND_BURST_TIME / 2;
	resend_transmit_waiting(pipe, resend);
	if (record->paused)
		ol_pipe_wake_by(pipe, resend->paced_to - RESEND_BURST_TIME / 2);
	if (record->in_flight && now >= resend->probe_due) {
		if (resend_may_probe(pipe->pipeline, resend, now) ||
		    resend->backoff == RESEND_BACKOFF_INSIST)
			resend_probe(pipe, resend, now);
		resend->backoff = resend->backoff < RESEND_BACKOFF_MAX ? resend->backoff + 1
								       : RESEND_BACKOFF_INSIST;
		resend_restart_timer(pipe, resend, now);
	}
	if (record->ack_now || (resend->ack_due && now >= resend->ack_due))
		resend_send_ack(pipe, resend, 0);
	if (resend->ack_due > now)
		ol_pipe_wake_by(pipe, resend->ack_due);
	if (record->in_flight)
		ol_pipe_wake_by(pipe, resend->probe_due);
}

static bool resend_drained(struct ol_pipe *pipe, void *state)
{
	struct resend *resend = state;

	if (ol_list_empty(&resend->kept))
		return true;
	/* A caller is waiting, so the peer is asked to acknowledge without its usual delay. */
	if (resend->unasked_packets) {
		resend_asked(resend);
		resend_send_ack(pipe, resend, RESEND_ASK);
	}
	return false;
}

static void resend_backlog(struct ol_pipe *pipe, void *state, struct ol_pipe_backlog *backlog)
{
	const struct ol_record *record = ol_record_of(pipe);
	const struct resend *resend = state;
	uint32_t count = 0;

	*backlog = (struct ol_pipe_backlog){.oldest = record->oldest,
					    .oldest_losses = resend->oldest_losses,
					    .peer_answers = resend->backoff < RESEND_SILENT_AFTER};
	ol_list_for_each(node, &resend->kept) {
		if (!count++)
			backlog->oldest_bytes = ol_buffer_of(node)->length;
		backlog->has_message |= ol_buffer_of(node)->flags & OL_FRAME_MESSAGE;
	}
	/*
	 * A packet that was acknowledged past a gap is no longer kept, yet it may be undelivered.
	 */
	backlog->has_message |= count != record->next - record->oldest;
}

static void resend_give_back(struct ol_pipe *pipe, void *state, const void *lender)
{
	ol_list_for_each(node, &((struct resend *)state)->kept)
		if (ol_buffer_of(node)->tail_bytes && ol_buffer_of(node)->lender == lender)
			ol_pipe_own_tail(pipe, ol_buffer_of(node));
}

static void resend_close(struct ol_pipe *pipe, void *state)
{
	struct resend *resend = state;

	if (resend->ack_due)
		resend_send_ack(pipe, resend, 0);
	ol_buffers_put_all(&pipe->pipeline->buffers, &resend->kept);
}

/* Receiving. */

static inline void resend_release(struct ol_pipe *pipe, struct resend *resend,
				  struct ol_buffer *buffer)
{
	if (ol_unlikely(buffer->waiting))
		resend->waiting--;
	else
		ol_record_of(pipe)->in_flight -= resend_cost(buffer);
	ol_list_unlink(&buffer->node);
	ol_buffer_put(&pipe->pipeline->buffers, buffer);
}

static inline void resend_measure(struct resend *resend, uint64_t now)
{
	const uint32_t sample = ol_min(now - resend->timed_at, OL_SECOND);
	const uint32_t error = sample > resend->round_trip ? sample - resend->round_trip
							   : resend->round_trip - sample;

	if (ol_unlikely(!resend->round_trip)) {
		resend->round_trip = sample;
		resend->deviation = sample / 2;
	} else {
		resend->round_trip += sample / 8 - resend->round_trip / 8;
		resend->deviation += error / 4 - resend->deviation / 4;
	}
	if (!resend->least_trip || sample < resend->least_trip)
		resend->least_trip = sample;
	resend->timed_at = 0;
}

/*
 * A probe was needless, and has spoilt the measurement. The next must be late enough to allow one.
 */
static inline void resend_allow_longer(struct resend *resend)
{
	const uint64_t wait = resend->probe_due - ol_min(resend->timed_at, resend->probe_due);

	if (resend->timed_at)
		resend->deviation = ol_max(resend->deviation, ol_min(wait, OL_SECOND) / 2);
}

/*
 * Releases the packets in an ACK's map, and marks as lost those that it should have had. `rest` is
 * what followed the header. Returns OL_ARRIVAL_LOSS or 0, and adds to `*acknowledged`.
 */
static OL_NOINLINE unsigned resend_read_map(struct ol_pipe *pipe, struct resend *resend,
					    struct resend_header header, uint32_t echo,
					    struct ol_arrival rest, uint32_t *acknowledged)
{
	const uint32_t overdue = echo - ol_pipe_parameter(pipe, OL_RESEND, RESEND_AFTER);
	struct ol_record *record = ol_record_of(pipe);
	uint64_t map[OL_IN_FLIGHT_WORDS] = {header.map};
	unsigned marks = 0;

	if (header.flags & RESEND_EMPTY)
		ol_arrival_pull(&rest, map, sizeof(map));
	ol_list_for_each_safe(node, &resend->kept) {
		struct ol_buffer *buffer = ol_buffer_of(node);

		if (ol_map_has(map, buffer->number - header.expected)) {
			*acknowledged += resend_cost(buffer);
			resend_release(pipe, resend, buffer);
		} else if (!buffer->waiting && !(header.flags & RESEND_PARTIAL) &&
			   !ol_number_before(overdue, buffer->tx_id)) {
			if (ol_number_before(resend->recovery, buffer->tx_id)) {
				resend->recovery = resend->tx_id;
				marks = OL_ARRIVAL_LOSS;
				pipe->pipeline->vain_probes /= 2;
			}
			resend_mark_lost(record, resend, buffer);
			resend->oldest_losses += buffer->number == record->oldest &&
						 resend->oldest_losses < UINT8_MAX;
			buffer->flags |= OL_FRAME_URGENT;
			pipe->pipeline->stats->resends++;
		}
	}
	return marks;
}

static inline void resend_read_ack(struct ol_pipe *pipe, struct resend *resend,
				   struct resend_header header, struct ol_arrival *arrival)
{
	const uint32_t echo = resend->tx_id - (uint16_t)(resend->tx_id - header.echo);
	struct ol_record *record = ol_record_of(pipe);

	/* The ACK was overtaken by a later one, or is about packets that were never sent. */
	if (ol_unlikely(header.expected - record->oldest > record->next - record->oldest))
		return;
	if (record->oldest != header.expected)
		resend->oldest_losses = 0;
	record->oldest = header.expected;
	ol_list_for_each_safe(node, &resend->kept) {
		struct ol_buffer *buffer = ol_buffer_of(node);

		if (!ol_number_before(buffer->number, header.expected))
			break;
		arrival->acknowledged += resend_cost(buffer);
		resend_release(pipe, resend, buffer);
	}
	if (ol_unlikely(!ol_list_empty(&resend->kept)) &&
	    (header.map || header.flags & RESEND_EMPTY ||
	     ol_number_before(ol_buffer_of(resend->kept.next)->tx_id, echo))) {
		uint32_t mapped = 0;

		arrival->marks |= resend_read_map(pipe, resend, header, echo, *arrival, &mapped);
		arrival->acknowledged += mapped;
	}
	if (ol_unlikely(header.flags & RESEND_MARKED) && ol_number_before(resend->recovery, echo)) {
		resend->recovery = resend->tx_id;
		arrival->marks |= OL_ARRIVAL_LOSS;
	}

	const bool timed = resend->timed_at && !ol_number_before(echo, resend->timed);
	if (timed || arrival->acknowledged) {
		const uint64_t now = ol_pipe_now(pipe);

		if (timed)
			resend_measure(resend, now);
		else if (ol_unlikely(resend->backoff))
			resend_allow_longer(resend);
		resend->backoff = 0;
		if (record->in_flight)
			resend_restart_timer(pipe, resend, now);
		/* Transmission ids wrap too, so this one must not fall far behind. */
		if (ol_number_before(resend->recovery, resend->tx_id - UINT16_MAX))
			resend->recovery = resend->tx_id - UINT16_MAX;
	}
	if (ol_unlikely(resend->waiting))
		ol_pipe_schedule(pipe);
}

static inline bool resend_up(struct ol_pipe *pipe, void *state, unsigned stages,
			     struct ol_arrival *arrival)
{
	struct resend *resend = state;
	struct resend_header header;

	if (!ol_arrival_pull(arrival, &header, sizeof(header)))
		return false;
	resend_read_ack(pipe, resend, header, arrival);
	resend->echo = header.tx_id;
	if (ol_unlikely(header.flags & RESEND_ASK || pipe->bottom->congested)) {
		resend->marked |= pipe->bottom->congested;
		pipe->bottom->congested = false;
		ol_record_of(pipe)->ack_now = true;
		ol_pipe_schedule(pipe);
	}
	if (header.flags & RESEND_EMPTY) {
		arrival->marks |= OL_ARRIVAL_EMPTY;
		return true;
	}
	if (!(header.flags & RESEND_REPEATABLE))
		arrival->marks |= OL_ARRIVAL_ONCE;
	if (!resend->ack_due) {
		resend->ack_due = ol_pipe_now(pipe) + RESEND_ACK_DELAY;
		ol_pipe_wake_by(pipe, resend->ack_due);
	}
	return true;
}

static const struct ol_stage resend_stage = {
	.name = "resend",
	.bit = OL_RESEND,
	.gives = OL_RELIABLE,
	.spoils = OL_NO_DUPLICATES | OL_ORDERED,
	.needs = OL_SEQUENCE,
	.header_bytes = sizeof(struct resend_header),
	.state_bytes = sizeof(struct resend),
	.parameters =
		{
			[RESEND_MIN] = {"min", OL_PARAMETER_DURATION, .least = 100 * OL_US,
					.most = 4 * OL_SECOND, .usual = OL_MS},
			[RESEND_MAX] = {"max", OL_PARAMETER_DURATION, .least = OL_MS,
					.most = 4 * OL_SECOND, .usual = 250 * OL_MS},
			[RESEND_AFTER] = {"after", OL_PARAMETER_NUMBER, .least = 1,
					  .most = OL_IN_FLIGHT_MAX, .usual = 3},
		},
	.open = resend_open,
	.close = resend_close,
	.admit = resend_admit,
	.down = resend_down,
	.up = resend_up,
	.refused = resend_refused,
	.serve = resend_serve,
	.drained = resend_drained,
	.backlog = resend_backlog,
	.give_back = resend_give_back,
};

#endif
