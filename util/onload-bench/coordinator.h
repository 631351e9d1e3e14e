/* A rank's line to the process that coordinates its trial. */
#ifndef BENCH_COORDINATOR_H
#define BENCH_COORDINATOR_H

#include "control.h"

extern int coordinator; /* the socket */

/* Reports why the rank cannot go on, and waits to be ended. */
_Noreturn OL_COLD OL_PRINTF(2, 3) void give_up(enum status status, const char *format, ...);

#endif
