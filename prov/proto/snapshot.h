/* Tells onload-top what an endpoint is waiting for, at no cost to the short path. */
#ifndef OL_PROTO_SNAPSHOT_H
#define OL_PROTO_SNAPSHOT_H

#include "proto/core/ep.h"

/* Writes the endpoint's queue depths and oldest operations to its counters. */
void ol_ep_snapshot(struct ol_proto_ep *ep);

/* A snapshot stays current while a caller is blocked. Call this when the last one wakes. */
void ol_domain_age_snapshots(struct ol_proto_domain *domain);

#endif
