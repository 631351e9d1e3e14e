/*
 * How a file of counters is found. It is a memfd with the name below, so its owner and root see it
 * in /proc/PID/fd and nothing outlives its users. The writer holds a record lock on it, by which a
 * reader tells that the writer lives, and which process it is.
 *
 * Needs only the C library, since the MPI profiler and the monitor are built from it too.
 */
#ifndef OL_STATS_PUBLISH_H
#define OL_STATS_PUBLISH_H

#include <sys/socket.h>
#include <sys/un.h>

#include "stats/layout.h"

#define OL_STATS_FILE_NAME "onload-stats"

/* The abstract SOCK_SEQPACKET address of the monitor that `user` runs. Returns its length. */
socklen_t ol_stats_monitor_address(uid_t user, struct sockaddr_un *address);

/*
 * Fills in the preamble, which is mapped from `fd`, locks the file, and passes it to the monitors
 * of root and of this user, so that they count even a job that ends between two samples. Never
 * blocks: a monitor that is absent or behind is skipped.
 */
void ol_stats_publish(int fd, struct ol_stats_preamble *preamble, uint64_t magic,
		      const struct ol_identity *identity);

#endif
