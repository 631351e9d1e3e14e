/* Reads the switches' forwarding tables. */
#ifndef ONLOAD_MONITOR_TABLES_H
#define ONLOAD_MONITOR_TABLES_H

#include <infiniband/ibnetdisc.h>

#include "util/onload-monitor/fabric/fabric.h"
#include "util/onload-monitor/fabric/management.h"

/*
 * `fabric` has just been discovered as `found`, at `time`, and has the tables of the discovery
 * before. A switch that does not answer keeps its table.
 */
void tables_read(struct fabric *fabric, ibnd_fabric_t *found, const struct management *management,
		 double time);

#endif
