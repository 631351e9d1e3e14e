/*
 * The record of sequence numbers and acknowledgements that sequence, resend, dedup and window
 * share. It is the state of sequence. Numbers wrap, so they are only ever subtracted.
 */
#ifndef OL_STAGE_RECORD_H
#define OL_STAGE_RECORD_H

#include "stage/stage.h"

#define OL_SPAN_WORDS (OL_SPAN / 64)

struct ol_record {
	/* Sending. */
	uint32_t next;	    /* the number of the next new packet */
	uint32_t oldest;    /* all before it are acknowledged */
	uint32_t in_flight; /* bytes neither acknowledged nor taken for lost */
	uint32_t allowed;   /* no packet leaves while this many bytes are in flight */
	uint16_t span;	    /* nor one this far past `oldest` */

	/* Receiving. */
	bool report_now;	      /* the peer should hear of this record on the next pass */
	bool gaps;		      /* `seen` is not all zero */
	uint32_t expected;	      /* all before it have arrived */
	uint64_t seen[OL_SPAN_WORDS]; /* bit n: `expected` + n has arrived */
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

static inline bool ol_map_has(const uint64_t map[OL_SPAN_WORDS], uint32_t bit)
{
	return bit < OL_SPAN && map[bit / 64] >> bit % 64 & 1;
}

/* Moves `expected` on, whether or not the packets in between came. */
static inline void ol_record_slide(struct ol_record *record, uint32_t count)
{
	const uint32_t words = count / 64;
	const unsigned bits = count % 64;

	record->expected += count;
	record->gaps = false;
	for (uint32_t i = 0; i < OL_SPAN_WORDS; i++) {
		const uint64_t low = i + words < OL_SPAN_WORDS ? record->seen[i + words] : 0;
		const uint64_t high =
			i + words + 1 < OL_SPAN_WORDS ? record->seen[i + words + 1] : 0;

		record->seen[i] = bits ? low >> bits | high << (64 - bits) : low;
		record->gaps |= record->seen[i] != 0;
	}
}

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
	return !ol_number_before(number, record->expected + OL_SPAN);
}

/* Notes any number that is not beyond the record. False if it was there already. */
static OL_NOINLINE bool ol_record_note(struct ol_record *record, uint32_t number)
{
	const uint32_t bit = number - record->expected;
	uint32_t run = 0;

	if (bit >= OL_SPAN || ol_map_has(record->seen, bit))
		return false;
	record->seen[bit / 64] |= UINT64_C(1) << bit % 64;
	record->gaps = true;
	while (ol_map_has(record->seen, run))
		run++;
	if (run)
		ol_record_slide(record, run);
	return true;
}

#endif
