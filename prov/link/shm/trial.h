/*
 * Chooses how a producer fills cells. Between cores that share a cache, plain stores are faster.
 * Between distant ones, each line would cross twice, so streaming stores to memory are. The kernel
 * may move either process, and a guest is not told where it runs, so both are timed.
 *
 * Now and then the producer fills two cells in a row, one in each way, and puts the time before
 * each frame. The consumer adds the time of its own copy, and publishes the winner.
 */
#ifndef OL_LINK_SHM_TRIAL_H
#define OL_LINK_SHM_TRIAL_H

#include "base/compiler.h"

#define OL_SHM_TRIAL_MIN (2 * OL_KIB) /* a shorter frame is too quick to be timed */
#define OL_SHM_TRIAL_PERIOD 128	      /* such frames from one trial to the next */
#define OL_SHM_TRIAL_VOTES 2	      /* trials that can outvote a disturbed one */

enum ol_shm_stores {
	OL_SHM_UNTIMED,
	OL_SHM_PLAIN,
	OL_SHM_STREAMING,
};

/* It lies just before a frame in a cell. */
struct ol_shm_sample {
	uint32_t stores;
	uint32_t nanoseconds;
};

/* The consumer's record. */
struct ol_shm_trial {
	uint16_t plain_cost; /* nanoseconds per KiB; 0: the trial has not begun */
	int8_t votes;	     /* for streaming */
};

/* How a producer's long frame with this number is timed. */
static inline enum ol_shm_stores ol_shm_trial_stores(unsigned number)
{
	const unsigned phase = number % OL_SHM_TRIAL_PERIOD;

	return phase < 2 ? OL_SHM_PLAIN + phase : OL_SHM_UNTIMED;
}

/* Takes the time of both copies of a frame. Returns whether streaming stores are now preferred. */
static inline bool ol_shm_trial_record(struct ol_shm_trial *trial, enum ol_shm_stores stores,
				       size_t length, uint64_t duration)
{
	const uint16_t cost = (uint16_t)ol_min(duration * OL_KIB / length + 1, UINT16_MAX);
	const int votes = trial->votes + (cost < trial->plain_cost ? 1 : -1);

	if (stores == OL_SHM_STREAMING && trial->plain_cost && votes > -OL_SHM_TRIAL_VOTES &&
	    votes <= OL_SHM_TRIAL_VOTES)
		trial->votes = (int8_t)votes;
	trial->plain_cost = stores == OL_SHM_PLAIN ? cost : 0;
	return trial->votes > 0;
}

#endif
