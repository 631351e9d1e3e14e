/* The ports that a domain uses. */
#ifndef OL_LINK_VERBS_HCA_PORT_H
#define OL_LINK_VERBS_HCA_PORT_H

#include <infiniband/verbs.h>
#include <string.h>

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
	uint8_t gid_type;
	uint8_t service_level;
	uint8_t traffic_class;
	bool ethernet;
	bool global; /* packets need a global route header */
};

/* A port whose device is open. */
struct ol_hca_opened {
	struct ol_hca_port port;
	struct ibv_context *context;
};

/* This process's rails, its own choice first. */
struct ol_hca_ports {
	struct ol_hca_port rails[OL_RAILS_MAX];
	unsigned count;
	struct ol_hca_port common; /* the one that every process of this host would name first */
};

/* Failures are as for ol_device_probe. */
int ol_hca_ports_choose(const struct ol_settings *settings, struct ol_hca_ports *ports,
			struct ol_reason *reason);

/* Opens the port's device. */
int ol_hca_port_open(const struct ol_hca_port *port, struct ol_hca_opened *opened,
		     struct ol_reason *reason);

/* Slow. Reads the port's addresses again. False if it cannot be used now. */
bool ol_hca_port_refresh(struct ibv_context *context, struct ol_hca_port *port);

static inline bool ol_hca_port_same(const struct ol_hca_port *one, const struct ol_hca_port *other)
{
	return one->number == other->number && !strcmp(one->device, other->device);
}

static inline uint32_t ol_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

static inline bool ol_gid_is_ipv4(const uint8_t gid[16])
{
	static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};

	return !memcmp(gid, mapped, sizeof(mapped));
}

#endif
