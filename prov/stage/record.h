/*
 * The record of sequence numbers and acknowledgements that sequence, resend, dedup and window
 * share. It is the state of sequence. Numbers wrap, so they are only ever subtracted.
 */
#ifndef OL_STAGE_RECORD_H
#define OL_STAGE_RECORD_H

#include "stage/stage.h"

#define OL_IN_FLIGHT_WORDS (OL_IN_FLIGHT_MAX / 64)

struct ol_record {
	/* Sending. */
	uint32_t next;	    /* the number of the next new packet */
	uint32_t oldest;    /* all before it are acknowledged */
	uint32_t in_flight; /* bytes neither acknowledged nor taken for lost */
	uint32_t allowed;   /* no packet leaves while this many bytes are in flight */
	uint16_t span;	    /* nor one this far past `oldest` */
	bool paused;	    /* nor any while it would be ahead of the pace */

	/* Receiving. */
	bool ack_now;	   /* the peer should hear of this record on the next pass */
	bool gaps;	   /* `seen` is not all zero */
	uint32_t expected; /* all before it have arrived */
	uint64_t seen[OL_IN_FLIGHT_WORDS]; /* bit n: `expected` + n has arrived */
};

/* Only in a pipe with sequence. */
static inline struct ol_record *ol_record_of(struct ol_pipe *pipe)
{
	return (struct ol_record *)(pipe + 1);
}

static inline bool ol_number_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static inline bool ol_map_has(const uint64_t map[OL_IN_FLIGHT_WORDS], uint32_t bit)
{
	return bit < OL_IN_FLIGHT_MAX && map[bit / 64] >> bit % 64 & 1;
}

/* Moves `expected` on, whether or not the packets in between came. */
void ol_record_slide(struct ol_record *record, uint32_t count);

/* Takes the usual case, the next packet with none missing. False for any other. */
static inline bool ol_record_note_next(struct ol_record *record, uint32_t number)
{
	if (ol_unlikely(number != record->expected || record->gaps))
		return false;
	record->expected++;
	return true;
}

static inline bool ol_record_beyond(const struct ol_record *record, uint32_t number)
{
	return !ol_number_before(number, record->expected + OL_IN_FLIGHT_MAX);
}

/* Notes any number that is not beyond the record. False if it was there already. */
bool ol_record_note(struct ol_record *record, uint32_t number);

#endif
