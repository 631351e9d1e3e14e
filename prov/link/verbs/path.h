/* How peers are addressed from a port, and how an RC queue pair is connected to one. */
#ifndef OL_LINK_VERBS_PATH_H
#define OL_LINK_VERBS_PATH_H

#include "link/verbs/hca_port.h"

/* Queue pair numbers and packet sequence numbers have 24 bits. */
#define OL_QPN_MASK 0xffffffU

/* On RoCE the kernel waits a second for a neighbour, and a large job's first answers come late. */
#define OL_ARP_TRIES 4

/* Sets the name's parts that describe the port. */
void ol_hca_port_describe(const struct ol_hca_port *port, struct ol_name *name);

/* Whether the name, which may come from the wire, is one that this port can address. */
bool ol_hca_port_reaches(const struct ol_hca_port *port, const struct ol_name *peer);

struct ibv_ah_attr ol_hca_port_path(const struct ol_hca_port *port, const struct ol_name *peer);

/* These two are slow, and return 0 or an errno value. */
int ol_rc_qp_init(struct ibv_qp *qp, const struct ol_hca_port *port, unsigned access);
/* `attributes` has all but the states and the path. */
int ol_rc_qp_connect(struct ibv_qp *qp, const struct ol_hca_port *port, const struct ol_name *peer,
		     struct ibv_qp_attr attributes, unsigned arp_tries);

/* The lesser of both ends' MTUs. */
static inline enum ibv_mtu ol_hca_port_path_mtu(const struct ol_hca_port *port,
						const struct ol_name *peer)
{
	return (enum ibv_mtu)ol_min(port->mtu, peer->mtu);
}

/* 0 and 1 are management queue pairs, and the last number means multicast. */
static inline bool ol_qpn_valid(uint32_t qpn)
{
	return qpn > 1 && qpn < OL_QPN_MASK;
}

#endif
