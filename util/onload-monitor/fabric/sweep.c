/* Reads the counters of a subnet's ports. */
#include <stdlib.h>

#include "util/onload-monitor/fabric/queries.h"
#include "util/onload-monitor/fabric/subnet.h"

#define WINDOW 16

/* A node that has left this many queries unanswered is asked no more in this sweep. */
#define TIMEOUTS_MAX 2

/* ClassPortInfo's CapabilityMask, with CapabilityMask2 above it. */
enum {
	HAS_WIDE_TRAFFIC = 1 << 9 | 1 << 10,
	HAS_TX_WAIT = 1 << 12,
	HAS_WIDE_ERRORS = 1 << (16 + 1),
};

/* Where each counter is in PortCounters and in PortCountersExtended. */
static const struct {
	enum MAD_FIELDS basic;
	enum MAD_FIELDS wide;
} fields[SUBNET_COUNTERS] = {
	[COUNTER_TX_BYTES] = {IB_PC_XMT_BYTES_F, IB_PC_EXT_XMT_BYTES_F},
	[COUNTER_RX_BYTES] = {IB_PC_RCV_BYTES_F, IB_PC_EXT_RCV_BYTES_F},
	[COUNTER_TX_PACKETS] = {IB_PC_XMT_PKTS_F, IB_PC_EXT_XMT_PKTS_F},
	[COUNTER_RX_PACKETS] = {IB_PC_RCV_PKTS_F, IB_PC_EXT_RCV_PKTS_F},
	[COUNTER_TX_WAIT] = {IB_PC_XMT_WAIT_F, IB_PC_EXT_XMT_WAIT_F},
	[COUNTER_TX_DISCARDS] = {IB_PC_XMT_DISCARDS_F, IB_PC_EXT_XMT_DISCARDS_F},
	[COUNTER_VL15_DROPPED] = {IB_PC_VL15_DROPPED_F, IB_PC_EXT_VL15_DROPPED_F},
	[COUNTER_SYMBOL_ERRORS] = {IB_PC_ERR_SYM_F, IB_PC_EXT_ERR_SYM_F},
	[COUNTER_LINK_RECOVERIES] = {IB_PC_LINK_RECOVERS_F, IB_PC_EXT_LINK_RECOVERS_F},
	[COUNTER_LINK_DOWNED] = {IB_PC_LINK_DOWNED_F, IB_PC_EXT_LINK_DOWNED_F},
	[COUNTER_RX_ERRORS] = {IB_PC_ERR_RCV_F, IB_PC_EXT_ERR_RCV_F},
	[COUNTER_REMOTE_ERRORS] = {IB_PC_ERR_PHYSRCV_F, IB_PC_EXT_ERR_PHYSRCV_F},
	[COUNTER_INTEGRITY_ERRORS] = {IB_PC_ERR_LOCALINTEG_F, IB_PC_EXT_ERR_LOCALINTEG_F},
	[COUNTER_BUFFER_OVERRUNS] = {IB_PC_ERR_EXCESS_OVR_F, IB_PC_EXT_ERR_EXCESS_OVR_F},
	[COUNTER_RELAY_ERRORS] = {IB_PC_ERR_SWITCH_REL_F, IB_PC_EXT_ERR_SWITCH_REL_F},
	[COUNTER_TX_CONSTRAINT_ERRORS] = {IB_PC_ERR_XMTCONSTR_F, IB_PC_EXT_ERR_XMTCONSTR_F},
	[COUNTER_RX_CONSTRAINT_ERRORS] = {IB_PC_ERR_RCVCONSTR_F, IB_PC_EXT_ERR_RCVCONSTR_F},
};

struct answers {
	unsigned received;
	unsigned missed;
};

/* One pass asks each port for one attribute. */
struct sweep {
	struct fabric *fabric;
	unsigned attribute;
	int *order; /* port 1 of every node, then port 2, and so on: a switch answers slowly */
	int count;
	struct answers *answers; /* by node */
	bool suspect;
};

static bool is_wide(const struct node *node, enum counter_name name)
{
	return node->features &
	       (counter_types[name].meaning == MEANS_TRAFFIC ? HAS_WIDE_TRAFFIC : HAS_WIDE_ERRORS);
}

static bool needs(const struct node *node, unsigned attribute)
{
	if (attribute == CLASS_PORT_INFO)
		return !node->knows_features;
	if (!node->knows_features)
		return false;
	const bool traffic = is_wide(node, COUNTER_TX_BYTES);
	const bool errors = is_wide(node, COUNTER_RX_ERRORS);
	return attribute == IB_GSI_PORT_COUNTERS_EXT ? traffic || errors : !traffic || !errors;
}

static bool prepare(void *context, int index, struct query *query)
{
	const struct sweep *sweep = context;
	const struct port *port = &sweep->fabric->ports[sweep->order[index]];

	if (sweep->answers[port->node].missed >= TIMEOUTS_MAX ||
	    !needs(&sweep->fabric->nodes[port->node], sweep->attribute))
		return false;
	query->management_class = IB_PERFORMANCE_CLASS;
	query->destination.lid = port->lid;
	query->attribute = sweep->attribute;
	if (sweep->attribute != CLASS_PORT_INFO)
		mad_set_field(query->data, 0, IB_PC_PORT_SELECT_F, port->number);
	return true;
}

static void enter_counters(struct sweep *sweep, struct port *port, uint8_t *data)
{
	const struct node *node = &sweep->fabric->nodes[port->node];
	const bool wide = sweep->attribute == IB_GSI_PORT_COUNTERS_EXT;
	const double now = steady_seconds();

	for (enum counter_name name = 0; name < SUBNET_COUNTERS; name++) {
		if (is_wide(node, name) != wide ||
		    (name == COUNTER_TX_WAIT && !(node->features & HAS_TX_WAIT)))
			continue;
		const uint64_t raw = wide ? mad_get_field64(data, 0, fields[name].wide)
					  : mad_get_field(data, 0, fields[name].basic);
		const bool saturated = is_maximum(raw, wide ? 64 : counter_types[name].bits);

		if (counters_enter(&port->counters, name, raw, saturated, now) &&
		    name == COUNTER_LINK_DOWNED)
			sweep->suspect = true;
	}
}

static void finish(void *context, int index, bool answered, uint8_t *data)
{
	struct sweep *sweep = context;
	struct port *port = &sweep->fabric->ports[sweep->order[index]];
	struct node *node = &sweep->fabric->nodes[port->node];

	sweep->answers[port->node].received += answered;
	sweep->answers[port->node].missed += !answered;
	if (data && sweep->attribute == CLASS_PORT_INFO) {
		node->knows_features = true;
		node->features = mad_get_field(data, 0, IB_CPI_CAPMASK_F) |
				 mad_get_field(data, 0, IB_CPI_CAPMASK2_F) << 16;
	} else if (data) {
		enter_counters(sweep, port, data);
	}
}

static void order_ports(struct sweep *sweep)
{
	const struct fabric *fabric = sweep->fabric;

	for (int offset = 0; offset < UINT8_MAX; offset++) {
		for (int i = 0; i < fabric->node_count; i++) {
			const struct node *node = &fabric->nodes[i];
			const int port = node->first_port + offset;

			if (offset < node->port_count &&
			    fabric->ports[port].state != PORT_UNKNOWN && fabric->ports[port].lid &&
			    port_is_watched(fabric, port))
				sweep->order[sweep->count++] = port;
		}
	}
}

bool subnet_sweep(struct subnet *subnet)
{
	static const unsigned attributes[] = {CLASS_PORT_INFO, IB_GSI_PORT_COUNTERS,
					      IB_GSI_PORT_COUNTERS_EXT};
	struct fabric *fabric = subnet->fabric;
	const double start = steady_seconds();
	struct sweep sweep = {
		.fabric = fabric,
		.order = allocate((size_t)fabric->port_count, sizeof(int)),
		.answers = allocate((size_t)fabric->node_count, sizeof(struct answers)),
	};

	for (int i = 0; i < fabric->port_count; i++)
		counters_begin(&fabric->ports[i].counters, start);
	order_ports(&sweep);
	for (size_t pass = 0; subnet->management.gsi.open && pass < ol_count_of(attributes);
	     pass++) {
		sweep.attribute = attributes[pass];
		queries_run(&subnet->management,
			    &(struct batch){sweep.count, WINDOW, &sweep, prepare, finish});
	}
	for (int i = 0; i < fabric->node_count; i++) {
		const bool silent = !sweep.answers[i].received;

		sweep.suspect |= silent && !fabric->nodes[i].silent;
		fabric->nodes[i].silent = silent;
	}
	fabric->sweep_seconds = steady_seconds() - start;
	fabric->swept_at = wall_seconds();
	free(sweep.order);
	free(sweep.answers);
	return sweep.suspect;
}
