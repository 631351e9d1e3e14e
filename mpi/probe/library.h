/*
 * An MPI that is loaded at run time, so that one binary serves all. Open MPI's handles are pointers
 * and those of MPICH's family are ints; a register holds either.
 */
#ifndef ONLOAD_MPI_PROBE_LIBRARY_H
#define ONLOAD_MPI_PROBE_LIBRARY_H

#include <stdint.h>

#define LIBRARY_VERSION_MAX 8192 /* MPICH's MPI_MAX_LIBRARY_VERSION_STRING, the longer one */

typedef uintptr_t handle;

struct library {
	handle world;
	handle byte;
	handle no_info;
	void *no_status;
	int (*init)(int *count, char ***arguments);
	int (*finalize)(void);
	int (*version)(char *text, int *length);
	int (*rank)(handle communicator, int *rank);
	int (*barrier)(handle communicator);
	int (*send)(const void *data, int count, handle type, int to, int tag, handle communicator);
	int (*receive)(void *data, int count, handle type, int from, int tag, handle communicator,
		       void *status);
	int (*broadcast)(void *data, int count, handle type, int root, handle communicator);
	int (*create_window)(void *data, intptr_t size, int unit, handle info, handle communicator,
			     handle *window);
	int (*allocate_window)(intptr_t size, int unit, handle info, handle communicator,
			       void *data, handle *window);
	int (*fence)(int assertion, handle window);
	int (*put)(const void *data, int count, handle type, int target, intptr_t offset,
		   int target_count, handle target_type, handle window);
	int (*free_window)(handle *window);
};

/* Loads the MPI that is installed under `prefix`, or else the system's. Exits if there is none. */
struct library load_library(const char *prefix);

#endif
