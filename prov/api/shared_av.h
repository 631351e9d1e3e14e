/*
 * A named address vector: a list of names in shared memory that only grows. Each process copies
 * what is new into its own table, so all give an address the same index.
 */
#ifndef OL_API_SHARED_AV_H
#define OL_API_SHARED_AV_H

#include <rdma/fi_domain.h>

#include "proto/obj/av_table.h"

struct ol_shared_av;

/* Creates it, or joins the process that has. Sets `attr->map_addr` if that is NULL. */
int ol_shared_av_open(struct fi_av_attr *attr, bool socket_names, struct ol_shared_av **opened);
void ol_shared_av_close(struct ol_shared_av *shared);

/* These two need the baton. */
int ol_shared_av_insert(struct ol_shared_av *shared, struct ol_av_table *av_table,
			const struct ol_name *name, fi_addr_t *address);
void ol_shared_av_catch_up(struct ol_shared_av *shared, struct ol_av_table *av_table);

#endif
