/*
 * The local ports through which a subnet is asked. Some adapters have one device for subnet
 * management (SMI) and another for general services (GSI), such as counters.
 */
#ifndef ONLOAD_MONITOR_MANAGEMENT_H
#define ONLOAD_MONITOR_MANAGEMENT_H

#include <infiniband/mad.h>
#include <infiniband/umad.h>

#include "base/compiler.h"

struct management_port {
	char device[UMAD_CA_NAME_LEN];
	int number;
	struct ibmad_port *open; /* both have the same, if they are one port */
};

struct management {
	struct management_port smi;
	struct management_port gsi;
	uint64_t m_key;
};

/* `device` may be either of a pair, or NULL for the first active one. Returns NULL, or why not. */
const char *management_choose(struct management *management, const char *device, int port);

bool management_open(struct management *management);
void management_close(struct management *management);

#endif
