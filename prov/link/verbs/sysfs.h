/* What sysfs says about a device, beyond what libibverbs tells. */
#ifndef OL_LINK_VERBS_SYSFS_H
#define OL_LINK_VERBS_SYSFS_H

#include <infiniband/verbs.h>

#include "base/compiler.h"

/* -1 if it is not known. */
int ol_sysfs_numa_node(const struct ibv_device *device);

/* The RoCE traffic class that the site has set for all of a port's traffic, or -1. */
int ol_sysfs_traffic_class(const struct ibv_device *device, unsigned port);

/* Whether it only leads to the management of an NVSwitch, as on NVIDIA's HGX boards. */
bool ol_sysfs_is_management_bridge(const struct ibv_device *device);

#endif
