#include "util/onload-monitor/fabric/management.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

/* Of a port's CapabilityMask. */
#define IS_SM_DISABLED (1U << 10)

static int classes[] = {IB_SMI_DIRECT_CLASS, IB_PERFORMANCE_CLASS};

static bool has_smi(const umad_port_t *port)
{
	return !(be32toh(port->capmask) & IS_SM_DISABLED);
}

static void name_port(struct management_port *named, const umad_port_t *port)
{
	snprintf(named->device, sizeof(named->device), "%s", port->ca_name);
	named->number = port->portnum;
}

/* The two halves of a split port have the same GUID, and only one has an SMI. */
static bool find_other_half(struct management_port *named, const umad_port_t *port)
{
	char devices[UMAD_MAX_DEVICES][UMAD_CA_NAME_LEN];
	const int count = umad_get_cas_names(devices, UMAD_MAX_DEVICES);
	bool found = false;

	for (int i = 0; i < count && !found; i++) {
		umad_ca_t device;

		if (umad_get_ca(devices[i], &device) < 0)
			continue;
		for (int number = 0; number < UMAD_CA_MAX_PORTS && !found; number++) {
			const umad_port_t *other = device.ports[number];

			found = other && other->port_guid == port->port_guid &&
				has_smi(other) != has_smi(port);
			if (found)
				name_port(named, other);
		}
		umad_release_ca(&device);
	}
	return found;
}

static const char *choose_halves(struct management *management, const umad_port_t *port)
{
	if (!strcmp(port->link_layer, "Ethernet"))
		return "the port is RoCE, which has no subnet to sweep";
	name_port(&management->smi, port);
	name_port(&management->gsi, port);
	if (!find_other_half(has_smi(port) ? &management->gsi : &management->smi, port) &&
	    !has_smi(port))
		return "the port takes no subnet management; name another with --device, or add "
		       "its SMI device";
	return NULL;
}

const char *management_choose(struct management *management, const char *device, int port)
{
	umad_port_t chosen;

	if (umad_get_port(device, port, &chosen) < 0)
		return "there is no InfiniBand port to sweep from";
	const char *failure = choose_halves(management, &chosen);
	umad_release_port(&chosen);
	if (failure)
		return failure;
	/*
	 * Tried first because the libraries complain on stderr, and this is done again and again.
	 */
	const int probe = umad_open_port(management->smi.device, management->smi.number);
	if (probe < 0)
		return "cannot open /dev/infiniband/umad*, which needs the module ib_umad and "
		       "usually root";
	umad_close_port(probe);
	return NULL;
}

bool management_open(struct management *management)
{
	struct management_port *smi = &management->smi;
	struct management_port *gsi = &management->gsi;
	const bool split = strcmp(smi->device, gsi->device) != 0;

	smi->open = mad_rpc_open_port(smi->device, smi->number, classes, split ? 1 : 2);
	gsi->open = split ? mad_rpc_open_port(gsi->device, gsi->number, classes + 1, 1) : smi->open;
	if (!smi->open || !gsi->open)
		management_close(management);
	return smi->open;
}

static void close_port(struct ibmad_port *port)
{
	for (size_t i = 0; i < ol_count_of(classes); i++)
		if (mad_rpc_class_agent(port, classes[i]) >= 0)
			umad_unregister(mad_rpc_portid(port),
					mad_rpc_class_agent(port, classes[i]));
	mad_rpc_close_port(port);
}

void management_close(struct management *management)
{
	if (management->gsi.open && management->gsi.open != management->smi.open)
		close_port(management->gsi.open);
	if (management->smi.open)
		close_port(management->smi.open);
	management->smi.open = management->gsi.open = NULL;
}
