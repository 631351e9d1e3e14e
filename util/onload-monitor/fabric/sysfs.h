/* This machine's own InfiniBand and RoCE ports, which need no privilege to read. */
#ifndef ONLOAD_MONITOR_SYSFS_H
#define ONLOAD_MONITOR_SYSFS_H

#include "util/onload-monitor/fabric/fabric.h"

/*
 * Reads SYSFS/class/infiniband. `before` may be NULL; a device that has gone is kept,
 * as unknown.
 */
struct fabric *sysfs_read(const char *sysfs, const char *host, const struct fabric *before);

#endif
