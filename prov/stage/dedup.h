/* dedup: lets each number through once. */
#ifndef OL_STAGE_DEDUP_H
#define OL_STAGE_DEDUP_H

#include "stage/record.h"

static inline bool dedup_up(struct ol_pipe *pipe, void *state, unsigned stages,
			    struct ol_arrival *arrival)
{
	struct ol_record *record = ol_record_of(pipe);

	if (stages & OL_RESEND)
		return !(arrival->marks & OL_ARRIVAL_REPEAT);
	if (ol_record_note_next(record, arrival->number))
		return true;
	/*
	 * Without resend no gap is ever filled, so the record follows the newest packet, and very
	 * late ones are dropped.
	 */
	if (ol_record_beyond(record, arrival->number))
		ol_record_slide(record,
				arrival->number - record->expected - (OL_IN_FLIGHT_MAX - 1));
	return ol_record_note(record, arrival->number);
}

static const struct ol_stage dedup_stage = {
	.name = "dedup",
	.bit = OL_DEDUP,
	.gives = OL_NO_DUPLICATES,
	.needs = OL_SEQUENCE,
	.up = dedup_up,
};

#endif
