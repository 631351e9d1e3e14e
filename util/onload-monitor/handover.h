/* Takes the files that processes send as they start; see prov/stats/publish.h. */
#ifndef ONLOAD_MONITOR_HANDOVER_H
#define ONLOAD_MONITOR_HANDOVER_H

#include "util/onload-monitor/jobs/files.h"

/* The socket, or -1 with errno set. */
int handover_listen(void);

/*
 * Runs until `stop_fd` is readable. It needs a thread of its own: anybody can send any descriptor,
 * and merely closing some kinds can block.
 */
void handover_serve(int listener, int stop_fd, published_handler *handler, void *context);

#endif
