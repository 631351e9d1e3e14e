/* Reads an InfiniBand subnet through libibnetdisc and libibmad. One thread uses it. */
#ifndef ONLOAD_MONITOR_SUBNET_H
#define ONLOAD_MONITOR_SUBNET_H

#include "util/onload-monitor/fabric/fabric.h"
#include "util/onload-monitor/fabric/management.h"

struct subnet {
	char *device; /* NULL: the first active one */
	int device_port;
	struct management management;
	struct fabric *fabric;
	struct fabric *recalled; /* from before a restart, for the first discovery; or NULL */
};

/*
 * Replaces `fabric` with the present topology and forwarding tables. Counters carry over, and so
 * for a day do the nodes and cables that have gone. Returns NULL, or why it failed.
 */
const char *subnet_discover(struct subnet *subnet);

/* Reads the counters of every cabled port. True if they suggest that the topology has changed. */
bool subnet_sweep(struct subnet *subnet);

void subnet_close(struct subnet *subnet);

#endif
