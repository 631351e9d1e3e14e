/* Management queries, many in flight at once, so that a sweep does not take a round trip a port. */
#ifndef ONLOAD_MONITOR_QUERIES_H
#define ONLOAD_MONITOR_QUERIES_H

#include "util/onload-monitor/fabric/management.h"

#define QUERY_TIMEOUT_MS 200
#define QUERY_RETRIES 1

/* Subnet management packets have no flow control, and a switch drops what it cannot hold. */
#define MANAGEMENT_WINDOW 4

/* Always a Get: the monitor changes nothing in a fabric, and resets no counter. */
struct query {
	int management_class; /* IB_SMI_DIRECT_CLASS or IB_PERFORMANCE_CLASS */
	ib_portid_t destination;
	unsigned attribute;
	unsigned modifier;
	uint8_t data[IB_PC_DATA_SZ];
};

struct batch {
	int count;
	int window;
	void *context;
	/* Fills in the zeroed query of this index, or returns false to skip it. */
	bool (*prepare)(void *context, int index, struct query *query);
	/* `data` is NULL if the query was refused or, with `answered` false, timed out. */
	void (*finish)(void *context, int index, bool answered, uint8_t *data);
};

/* A batch has queries of one class. They follow a performance agent's redirections. */
void queries_run(const struct management *management, const struct batch *batch);

#endif
