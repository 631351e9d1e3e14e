/* An event queue. Any thread may post to it, with or without a baton. */
#ifndef OL_API_EQ_H
#define OL_API_EQ_H

#include <rdma/fi_eq.h>

#include "proto/connected/connected.h"

struct ol_domain;
struct ol_eq;

int ol_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
	       void *context);
struct ol_eq *ol_eq(struct fid *fid);
int ol_eq_trywait(struct fid *fid);

/*
 * Both without a baton. `domain` is the one whose progress brings the events, or NULL. If it has no
 * engine, reading the queue polls it.
 */
int ol_eq_bind(struct ol_eq *eq, struct ol_domain *domain);
void ol_eq_unbind(struct ol_eq *eq, struct ol_domain *domain);

/* `entry` starts with its object's fid. False without memory, which the reader then sees as an
 * overrun. */
bool ol_eq_post(struct ol_eq *eq, uint32_t type, const void *entry, size_t length);
/* Likewise for an fi_eq_cm_entry. If it succeeds, `info` is the reader's. */
bool ol_eq_post_cm(struct ol_eq *eq, uint32_t type, struct fid *fid, struct fi_info *info,
		   struct ol_connect_data data);
void ol_eq_post_error(struct ol_eq *eq, struct fid *fid, int error, const void *data,
		      size_t length);

/* Drops the unread events of an object that is closing. */
void ol_eq_forget(struct ol_eq *eq, const struct fid *fid);

#endif
