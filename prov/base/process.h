/* What /proc says about other processes, and about this one's place in its job. */
#ifndef OL_BASE_PROCESS_H
#define OL_BASE_PROCESS_H

#include <sys/types.h>

#include "base/compiler.h"

/* 0 if it cannot be found. */
pid_t ol_process_parent(pid_t process);

/* Whether a signal or a debugger has stopped every thread. None is then inside a system call. */
bool ol_process_is_stopped(pid_t process);

/* The environment variable that holds this process's rank in its job. NULL if it has none. */
const char *ol_rank_variable(void);

/* This process's rank among those of its job on this host, and their number; else 0 and 1. */
unsigned ol_local_rank(void);
unsigned ol_local_size(void);

/* The nearest ancestor that was not started as this same rank, as a wrapper script is. */
pid_t ol_process_launcher(void);

#endif
