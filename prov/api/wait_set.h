/* A wait set is one epoll descriptor over its members' own. */
#ifndef OL_API_WAIT_SET_H
#define OL_API_WAIT_SET_H

#include <rdma/fi_eq.h>

#include "base/list.h"

/* Zero while it is in no set. */
struct ol_wait_member {
	struct ol_list node;
	struct ol_wait_set *set;
	struct fid *fid;
	int fd;
};

int ol_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		     struct fid_wait **opened);

/* `fid` is a queue or counter that fi_trywait takes, and `fd` is its descriptor. */
int ol_wait_set_join(struct fid_wait *wait, struct ol_wait_member *member, struct fid *fid, int fd);
void ol_wait_set_leave(struct ol_wait_member *member);

int ol_wait_set_trywait(struct fid *fid);

#endif
