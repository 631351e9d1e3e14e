/* FI_COLLECTIVE: joining groups, and the calls on them. */
#ifndef OL_API_COLLECTIVE_H
#define OL_API_COLLECTIVE_H

#include <rdma/fi_collective.h>

#include "api/endpoint.h"
#include "proto/coll/coll.h"

/* Of an endpoint that has the capability. */
struct ol_collectives {
	struct ol_coll coll;
	struct ol_table groups; /* by their fi_addr_t */
	uint64_t last_address;
};

/* Both with the baton: before the endpoint's protocol half is started, and after it has closed. */
int ol_collectives_open(struct ol_endpoint *endpoint);
void ol_collectives_close(struct ol_endpoint *endpoint);

int ol_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **opened,
	    void *context);
int ol_query_collective(struct fid_domain *domain, enum fi_collective_op kind,
			struct fi_collective_attr *attr, uint64_t flags);

/* With the baton. NULL if the endpoint has no group with that address. */
struct ol_group *ol_group_at(const struct ol_endpoint *endpoint, fi_addr_t address);

extern struct fi_ops_collective ol_collective_ops;

#endif
