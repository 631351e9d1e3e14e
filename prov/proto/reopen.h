/* Brings a rail back after its adapter has been reset, or removed and put back. */
#ifndef OL_PROTO_REOPEN_H
#define OL_PROTO_REOPEN_H

#include "proto/core/domain.h"

void ol_reopen_init(struct ol_proto_domain *domain);

/* If a device has failed, tries to open it again each second, until that works. */
void ol_reopen_arm(struct ol_proto_domain *domain);

/* For a domain whose last endpoint is closing. */
void ol_reopen_stop(struct ol_proto_domain *domain);

#endif
