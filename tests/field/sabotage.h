/* Makes one allocation or system call of this process fail. */
#ifndef FIELD_SABOTAGE_H
#define FIELD_SABOTAGE_H

#include <stdatomic.h>
#include <stdbool.h>

/* A kind of call is a system call's number, or this: an allocation by the provider. */
#define ALLOCATION 511
#define CALL_KINDS 512

struct sabotage {
	int kind;
	unsigned turn;		      /* which call of that kind fails, from 1; 0: none */
	atomic_bool armed;	      /* calls are counted, and fail, only while this is set */
	atomic_uint seen[CALL_KINDS]; /* with no turn, of all kinds that can fail */
};

/*
 * Runs `body`, which must end the process, on a thread whose calls and whose threads'
 * are watched.
 */
_Noreturn void run_sabotaged(struct sabotage *wanted, void *(*body)(void *));

/* What the failing call of this kind reports. */
int error_of(int kind);

/* Blocks that are allocated now. Always 0 under a sanitizer, whose allocator is left alone. */
long blocks_in_use(void);

/* Of those, the ones that the provider's own code allocated while calls could fail. */
long own_blocks_in_use(void);

#endif
