/*
 * Tries a device's optional features over a queue pair that is connected to itself, because
 * capability bits lie. All of it is slow, and none needs the baton.
 */
#ifndef OL_LINK_VERBS_SELF_TEST_H
#define OL_LINK_VERBS_SELF_TEST_H

#include "link/verbs/hca_port.h"
#include "link/verbs/mlx5/driver.h"

/* Whether messages and RDMA arrive whole over the direct path. */
bool ol_self_test_direct(const struct ol_hca_opened *hca, struct ol_mlx5 *mlx5);

enum ol_window_support {
	OL_WINDOWS_NONE,
	OL_WINDOWS_LOCAL,  /* they can be bound, invalidated and bound again */
	OL_WINDOWS_REMOTE, /* a send can invalidate one too */
};

/* `mlx5` is NULL for the generic path. */
enum ol_window_support ol_self_test_windows(const struct ol_hca_opened *hca, struct ol_mlx5 *mlx5);

/* Whether reads and writes reach memory that is registered with OL_REG_ON_DEMAND. */
bool ol_self_test_paging(const struct ol_hca_opened *hca);

/* Whether two ports of this host are on one network. */
bool ol_self_test_ports(const struct ol_hca_opened *one, const struct ol_hca_opened *other);

#endif
