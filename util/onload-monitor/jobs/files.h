/* Finds published files, and tells them from whatever else a user may put in their place. */
#ifndef ONLOAD_MONITOR_FILES_H
#define ONLOAD_MONITOR_FILES_H

#include <sys/types.h>

#include "base/compiler.h"

struct published {
	int fd;
	pid_t pid;
	uid_t owner; /* this and the pid come from the kernel, not from the file */
	ino_t inode;
};

/* Whoever is given a file owns its descriptor. */
typedef void published_handler(void *context, const struct published *file);

/*
 * Fills in the rest of `file` from its descriptor, without ever waiting on it. False unless it is
 * an ordinary memfd that this program's user may see.
 */
bool files_check(struct published *file);

/* The process that writes the file; 0 if that is in another PID namespace, -1 if it has ended. */
pid_t files_writer(int fd);

/* Looks through the descriptors of every process that it may. */
void files_scan(published_handler *handler, void *context);

#endif
