/* Serves the page, the API and the metrics, to those who may have them. */
#ifndef ONLOAD_MONITOR_HTTP_H
#define ONLOAD_MONITOR_HTTP_H

#include "util/onload-monitor/monitor.h"

/* The listening socket. Exits if the address cannot be had. */
int http_listen(const struct options *options);

/* Takes the socket, starts the server's threads and prints its URL. */
struct MHD_Daemon *http_start(struct monitor *monitor, int listener);
void http_stop(struct MHD_Daemon *server);

#endif
