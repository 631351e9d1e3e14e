/* sequence: numbers each packet. Above resend it also records which numbers have arrived. */
#ifndef OL_STAGE_SEQUENCE_H
#define OL_STAGE_SEQUENCE_H

#include "stage/record.h"

static void sequence_open(struct ol_pipe *pipe, void *state, const struct ol_pipe_start *start)
{
	*(struct ol_record *)state = (struct ol_record){
		.next = start->local_token,
		.oldest = start->local_token,
		.allowed = UINT32_MAX,
		.span = OL_IN_FLIGHT_MAX,
		.expected = start->remote_token,
	};
}

static inline bool sequence_down(struct ol_pipe *pipe, void *state, unsigned stages,
				 struct ol_packet *packet)
{
	struct ol_record *record = state;
	const uint32_t number = record->next++;

	ol_packet_push(packet, &number, sizeof(number));
	return true;
}

static inline bool sequence_up(struct ol_pipe *pipe, void *state, unsigned stages,
			       struct ol_arrival *arrival)
{
	struct ol_record *record = state;
	uint32_t number;

	if (arrival->marks & OL_ARRIVAL_EMPTY || !ol_arrival_pull(arrival, &number, sizeof(number)))
		return false;
	arrival->number = number;
	if (!(stages & OL_RESEND) || ol_record_note_next(record, number))
		return true;
	if (ol_record_beyond(record, number))
		return false;

	/*
	 * After a gap or a repeat the ACK goes at once: the sender has lost a packet, or has missed
	 * an ACK.
	 */
	record->ack_now = true;
	ol_pipe_schedule(pipe);
	if (ol_record_note(record, number))
		return true;
	arrival->marks |= OL_ARRIVAL_REPEAT;
	return !(arrival->marks & OL_ARRIVAL_ONCE);
}

static const struct ol_stage sequence_stage = {
	.name = "sequence",
	.bit = OL_SEQUENCE,
	.header_bytes = sizeof(uint32_t),
	.state_bytes = sizeof(struct ol_record),
	.open = sequence_open,
	.down = sequence_down,
	.up = sequence_up,
};

#endif
