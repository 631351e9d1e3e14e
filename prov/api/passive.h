/* A passive endpoint, and the requests that it has queued. Nothing here needs a baton. */
#ifndef OL_API_PASSIVE_H
#define OL_API_PASSIVE_H

#include <rdma/fi_endpoint.h>

#include "proto/connected/connected.h"

int ol_passive_ep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
		       void *context);

/* What an endpoint gets through the `handle` of its fi_info. */
struct ol_passive_bequest {
	struct ol_name name; /* the passive endpoint's */
	bool has_request; /* otherwise the handle is that endpoint, which has given up its address
			   */
	struct ol_connect_request request;
};

/* Any pointer may be given: a handle is looked up before it is used. */
int ol_passive_take(const struct fid *handle, struct ol_passive_bequest *bequest);

/* Ends a request that was taken, if its listener still has it. One that is not accepted is
 * rejected. */
void ol_passive_settle(const struct fid *handle, const struct ol_connect_request *taken,
		       bool accepted);

int ol_check_connect_data(const void *bytes, size_t length);

#endif
