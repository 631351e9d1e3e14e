/* Time, in nanoseconds of the monotonic clock. */
#ifndef OL_BASE_CLOCK_H
#define OL_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define OL_US UINT64_C(1000)
#define OL_MS (1000 * OL_US)
#define OL_SECOND (1000 * OL_MS)
#define OL_NEVER UINT64_MAX

static inline uint64_t ol_read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * OL_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t ol_now(void)
{
	return ol_read_clock(CLOCK_MONOTONIC);
}

static inline struct timespec ol_timespec(uint64_t time)
{
	return (struct timespec){(time_t)(time / OL_SECOND), (long)(time % OL_SECOND)};
}

#endif
