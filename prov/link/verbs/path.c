#include "link/verbs/path.h"

#include <errno.h>

/* A receiver that has no buffer, or meets a page that is not mapped yet, may only be paused. */
#define RNR_RETRY_FOR_EVER 7
#define RNR_PAUSE 8 /* the code for 0.16 ms */
#define LID_MULTICAST 0xc000
#define HOP_LIMIT 64

void ol_hca_port_describe(const struct ol_hca_port *port, struct ol_name *name)
{
	name->flags |= OL_NAME_VERBS | (port->ethernet ? OL_NAME_ETHERNET : 0) |
		       (port->global ? OL_NAME_GLOBAL : 0);
	name->mtu = (uint8_t)port->mtu;
	name->lid = port->lid;
	memcpy(name->gid, port->gid.raw, sizeof(name->gid));
}

bool ol_hca_port_reaches(const struct ol_hca_port *port, const struct ol_name *peer)
{
	if (!(peer->flags & OL_NAME_VERBS) || !(peer->flags & OL_NAME_ETHERNET) == port->ethernet ||
	    peer->mtu < IBV_MTU_512 || peer->mtu > IBV_MTU_4096 || !ol_qpn_valid(peer->qpn))
		return false;
	if (port->ethernet)
		return ol_gid_is_ipv4(peer->gid) == ol_gid_is_ipv4(port->gid.raw);
	/* Another subnet would need a router's LID, which only a path query gives. */
	return peer->lid && peer->lid < LID_MULTICAST &&
	       !memcmp(peer->gid, port->gid.raw, sizeof(port->gid.global.subnet_prefix));
}

struct ibv_ah_attr ol_hca_port_path(const struct ol_hca_port *port, const struct ol_name *peer)
{
	struct ibv_ah_attr path = {
		.dlid = port->ethernet ? 0 : peer->lid,
		.sl = port->service_level,
		.is_global = port->global || (peer->flags & OL_NAME_GLOBAL),
		.port_num = port->number,
	};

	if (path.is_global) {
		memcpy(path.grh.dgid.raw, peer->gid, sizeof(path.grh.dgid.raw));
		path.grh.sgid_index = port->gid_index;
		path.grh.hop_limit = HOP_LIMIT;
		path.grh.traffic_class = port->traffic_class;
	}
	return path;
}

int ol_rc_qp_init(struct ibv_qp *qp, const struct ol_hca_port *port, unsigned access)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = access,
		.pkey_index = port->pkey_index,
		.port_num = port->number,
	};

	return ibv_modify_qp(qp, &attributes,
			     IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
}

int ol_rc_qp_connect(struct ibv_qp *qp, const struct ol_hca_port *port, const struct ol_name *peer,
		     struct ibv_qp_attr attributes, unsigned arp_tries)
{
	int error;

	attributes.qp_state = IBV_QPS_RTR;
	attributes.min_rnr_timer = RNR_PAUSE;
	attributes.rnr_retry = RNR_RETRY_FOR_EVER;
	attributes.path_mtu = ol_hca_port_path_mtu(port, peer);
	attributes.ah_attr = ol_hca_port_path(port, peer);
	do
		error = ibv_modify_qp(qp, &attributes,
				      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					      IBV_QP_MIN_RNR_TIMER);
	while (error == ETIMEDOUT && --arp_tries);
	attributes.qp_state = IBV_QPS_RTS;
	return error ? error
		     : ibv_modify_qp(qp, &attributes,
				     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					     IBV_QP_MAX_QP_RD_ATOMIC);
}
