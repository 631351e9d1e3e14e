/* The port that a domain uses, and how peers are addressed from it. */
#ifndef OL_LINK_VERBS_HCA_PORT_H
#define OL_LINK_VERBS_HCA_PORT_H

#include <infiniband/verbs.h>

#include "base/settings.h"
#include "link/name.h"

struct ol_hca_port {
	char device[IBV_SYSFS_NAME_MAX];
	union ibv_gid gid;
	uint32_t message_max;
	enum ibv_mtu mtu;
	uint16_t lid;
	uint16_t pkey_index;
	uint8_t number;
	uint8_t gid_index;
	uint8_t service_level;
	uint8_t traffic_class;
	bool ethernet;
	bool global; /* packets need a global route header */
};

/* Picks a port and opens its device. Failures are as for ol_device_probe. */
int ol_hca_port_open(const struct ol_settings *settings, struct ol_hca_port *port,
		     struct ibv_context **context, struct ol_reason *reason);

/* Whether the name, which may come from the wire, is one that this port can address. */
bool ol_hca_port_reaches(const struct ol_hca_port *port, const struct ol_name *peer);

struct ibv_ah_attr ol_hca_port_path(const struct ol_hca_port *port, const struct ol_name *peer);

/* The lesser of both ends' MTUs. */
static inline enum ibv_mtu ol_hca_port_path_mtu(const struct ol_hca_port *port,
						const struct ol_name *peer)
{
	return (enum ibv_mtu)ol_min(port->mtu, peer->mtu);
}

static inline uint32_t ol_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* Queue pair numbers and packet sequence numbers have 24 bits. */
#define OL_QPN_MASK 0xffffffU

/* 0 and 1 are management queue pairs, and the last number means multicast. */
static inline bool ol_qpn_valid(uint32_t qpn)
{
	return qpn > 1 && qpn < OL_QPN_MASK;
}

#endif
