/* What every unit test includes. */
#ifndef OL_TESTS_UNIT_UNIT_H
#define OL_TESTS_UNIT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

/* Seeded, so that a failure repeats. */
static inline uint64_t below(uint64_t limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % limit;
}

#endif
