/* The fid_nic of an fi_info, by which a runtime chooses among domains. */
#ifndef OL_API_NIC_H
#define OL_API_NIC_H

#include <rdma/fabric.h>

#include "link/ip/iface.h"
#include "link/verbs/verbs.h"

/* Both return NULL without memory. fi_freeinfo closes the result. */
struct fid_nic *ol_nic_of_adapter(const struct ol_hca_port_report *port);
struct fid_nic *ol_nic_of_iface(const struct ol_iface *iface);

#endif
