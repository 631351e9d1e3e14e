#include "stage/record.h"

void ol_record_slide(struct ol_record *record, uint32_t count)
{
	const uint32_t words = count / 64;
	const unsigned bits = count % 64;

	record->expected += count;
	record->gaps = false;
	for (uint32_t i = 0; i < OL_IN_FLIGHT_WORDS; i++) {
		const uint64_t low = i + words < OL_IN_FLIGHT_WORDS ? record->seen[i + words] : 0;
		const uint64_t high =
			i + words + 1 < OL_IN_FLIGHT_WORDS ? record->seen[i + words + 1] : 0;

		record->seen[i] = bits ? low >> bits | high << (64 - bits) : low;
		record->gaps |= record->seen[i] != 0;
	}
}

bool ol_record_note(struct ol_record *record, uint32_t number)
{
	const uint32_t bit = number - record->expected;
	uint32_t run = 0;

	if (bit >= OL_IN_FLIGHT_MAX || ol_map_has(record->seen, bit))
		return false;
	record->seen[bit / 64] |= UINT64_C(1) << bit % 64;
	record->gaps = true;
	while (ol_map_has(record->seen, run))
		run++;
	if (run)
		ol_record_slide(record, run);
	return true;
}
