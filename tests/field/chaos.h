/* What the processes of the chaos test share. */
#ifndef FIELD_CHAOS_H
#define FIELD_CHAOS_H

#include <stdatomic.h>

#include "tests/field/field.h"

enum {
	RANKS = 8,
	SURVIVORS = 2 /* the first ranks are never killed, so that their leaks add up */
};

/* What one life of a rank sends to another, each in an order of its own. */
enum stream {
	TAGGED,
	PLAIN_MESSAGES,
	WRITE_NOTICES,
	STREAMS
};

struct card {
	char name[NAME_BYTES];
	struct region region;
};

extern struct board {
	bool watching; /* the use of resources */
	atomic_bool ending;
	atomic_uint ended;
	_Atomic uint64_t messages; /* these three count what was checked or allowed */
	_Atomic uint64_t accesses;
	_Atomic uint64_t errors;
	struct {
		_Atomic uint32_t life; /* raised before each kill */
		_Atomic uint32_t ready_life;
		struct card cards[2];		       /* by the life's parity */
		_Atomic uint64_t sent[RANKS][STREAMS]; /* the next labels, once all is complete */
		_Atomic size_t heap;
		_Atomic size_t buffers;
	} ranks[RANKS];
} * board;

/* A child inherits these. */
extern unsigned rank;
extern uint32_t own_life; /* the board may name the next before this one looks */
extern unsigned short dice[3];

/* From CHAOS_SEED. */
void seed_dice(void);

static inline uint64_t roll(uint64_t sides)
{
	return (uint64_t)nrand48(dice) % sides;
}

/* Runs CHAOS_CABLES, if it is set, with this number; 0 mends all cables. */
void change_cables(unsigned choice);

/* One life of `rank`. */
void live(int socket);

#endif
