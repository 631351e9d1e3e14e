/* Finds a subnet's nodes and links. */
#include <infiniband/ibnetdisc.h>
#include <stdlib.h>
#include <string.h>

#include "util/onload-monitor/fabric/queries.h"
#include "util/onload-monitor/fabric/subnet.h"
#include "util/onload-monitor/fabric/tables.h"

/* Of a port's CapabilityMask, and of its CapabilityMask2. */
#define HAS_EXTENDED_SPEEDS (1U << 14)
#define HAS_CAPABILITIES_2 (1U << 15)
#define HAS_EXTENDED_SPEEDS_2 (1U << 11)

/* Of the active speed in Mellanox's ExtendedPortInfo. */
#define FDR10 1

enum {
	STATE_DOWN = 1,
	STATE_ACTIVE = 4
};

/* A node as it is now, as it was, or both. Sorted by GUID, as the fabric's nodes then are. */
struct sighting {
	uint64_t guid;
	ibnd_node_t *now;
	const struct node *before;
};

struct discovery {
	const struct fabric *before;
	struct fabric *fabric;
	struct sighting *sightings;
	double time;
};

static int compare_guids(const void *left, const void *right)
{
	const uint64_t a = *(const uint64_t *)left;
	const uint64_t b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static struct node *find_node(const struct fabric *fabric, uint64_t guid)
{
	_Static_assert(offsetof(struct node, guid) == 0, "compare_guids takes nodes");
	if (!fabric->node_count)
		return NULL;
	return bsearch(&guid, fabric->nodes, (size_t)fabric->node_count, sizeof(struct node),
		       compare_guids);
}

static int find_port(const struct fabric *fabric, uint64_t guid, int number)
{
	const struct node *node = find_node(fabric, guid);

	return node && number >= 1 && number <= node->port_count ? node->first_port + number - 1
								 : NONE;
}

/* Returns how many there are. */
static size_t list_sightings(struct discovery *discovery, ibnd_fabric_t *found)
{
	const struct fabric *before = discovery->before;
	size_t count = (size_t)before->node_count;

	for (const ibnd_node_t *node = found->nodes; node; node = node->next)
		count++;
	discovery->sightings = allocate(count, sizeof(struct sighting));
	count = 0;
	for (ibnd_node_t *node = found->nodes; node; node = node->next)
		discovery->sightings[count++] =
			(struct sighting){node->guid, node, find_node(before, node->guid)};
	for (int i = 0; i < before->node_count; i++) {
		const struct node *node = &before->nodes[i];

		if (discovery->time - node->seen_at < REMEMBERED_SECONDS &&
		    !ibnd_find_node_guid(found, node->guid))
			discovery->sightings[count++] = (struct sighting){node->guid, NULL, node};
	}
	qsort(discovery->sightings, count, sizeof(struct sighting), compare_guids);
	return count;
}

static int port_count_of(const struct sighting *sighting)
{
	return sighting->now ? sighting->now->numports : sighting->before->port_count;
}

static void remember_node(struct discovery *discovery, struct node *node, const struct node *before)
{
	const struct node blank = *node;

	*node = *before;
	node->first_port = blank.first_port;
	node->port_count = blank.port_count;
	node->discovered = false;
	for (enum routes set = 0; set < ROUTE_SETS; set++)
		node->forwarding[set].ports =
			duplicate(before->forwarding[set].ports, before->forwarding[set].size, 1);
	for (int i = 0; i < node->port_count && i < before->port_count; i++) {
		struct port *port = &discovery->fabric->ports[node->first_port + i];
		const int owner = port->node;

		*port = discovery->before->ports[before->first_port + i];
		port->node = owner;
		port->peer = NONE;
		port->state = PORT_UNKNOWN;
	}
}

static uint8_t widest(unsigned width_mask)
{
	static const struct {
		unsigned bit;
		uint8_t lanes;
	} widths[] = {{8, 12}, {4, 8}, {2, 4}, {16, 2}, {1, 1}};

	for (size_t i = 0; i < ol_count_of(widths); i++)
		if (width_mask & widths[i].bit)
			return widths[i].lanes;
	return 0;
}

/* LinkSpeedExtActive2, bits 449 and 450 of PortInfo, for which older libibmad has no name. */
static unsigned extended_speed_2(const ibnd_port_t *port)
{
	return port->info[56] >> 5 & 3;
}

/* Data, without the line code. Each field has one bit set: SDR to QDR, FDR to NDR, and XDR. */
static double lane_gigabits(ibnd_port_t *port)
{
	static const double basic[] = {2, 4, 8};
	static const double extended[] = {13.64, 25, 50, 100};
	ibnd_port_t *capable = port->node->type == IB_NODE_SWITCH ? port->node->ports[0] : port;
	const unsigned capabilities =
		capable ? mad_get_field(capable->info, 0, IB_PORT_CAPMASK_F) : 0;
	const bool has_extended = capabilities & HAS_EXTENDED_SPEEDS;
	const bool has_extended_2 =
		has_extended && (capabilities & HAS_CAPABILITIES_2) &&
		(mad_get_field(capable->info, 0, IB_PORT_CAPMASK2_F) & HAS_EXTENDED_SPEEDS_2);
	const int fast =
		has_extended
			? ffs((int)mad_get_field(port->info, 0, IB_PORT_LINK_SPEED_EXT_ACTIVE_F))
			: 0;
	const int slow = ffs((int)mad_get_field(port->info, 0, IB_PORT_LINK_SPEED_ACTIVE_F));

	if (has_extended_2 && extended_speed_2(port))
		return extended_speed_2(port) == 1 ? 200 : UNKNOWN;
	if (fast)
		return fast <= (int)ol_count_of(extended) ? extended[fast - 1] : UNKNOWN;
	/* PortInfo gives this speed as QDR. */
	if (mad_get_field(port->ext_info, 0, IB_MLNX_EXT_PORT_LINK_SPEED_ACTIVE_F) & FDR10)
		return 10;
	return slow && slow <= (int)ol_count_of(basic) ? basic[slow - 1] : UNKNOWN;
}

static void describe_port(struct port *port, ibnd_port_t *found)
{
	const unsigned state = mad_get_field(found->info, 0, IB_PORT_STATE_F);

	port->state = state < STATE_DOWN     ? PORT_UNKNOWN
		      : state == STATE_DOWN  ? PORT_DOWN
		      : state < STATE_ACTIVE ? PORT_TRAINED
					     : PORT_ACTIVE;
	port->lid = found->base_lid;
	port->lmc = found->lmc;
	if (!found->remoteport)
		return;
	const unsigned common =
		mad_get_field(found->info, 0, IB_PORT_LINK_WIDTH_SUPPORTED_F) &
		mad_get_field(found->remoteport->info, 0, IB_PORT_LINK_WIDTH_SUPPORTED_F);
	port->lanes = widest(mad_get_field(found->info, 0, IB_PORT_LINK_WIDTH_ACTIVE_F));
	/* Ports that could do 12 lanes mostly have cables of 4. */
	port->expected_lanes =
		ol_max(ol_max(port->expected_lanes, port->lanes), ol_min(widest(common), 4));
	port->capacity = port->lanes ? port->lanes * lane_gigabits(found) * 1e9 / 8 : UNKNOWN;
}

static void add_node(struct discovery *discovery, const struct sighting *sighting)
{
	struct node *node = fabric_add_node(discovery->fabric, port_count_of(sighting));
	ibnd_node_t *found = sighting->now;

	if (sighting->before)
		remember_node(discovery, node, sighting->before);
	if (!found)
		return;
	node->guid = found->guid;
	node->is_switch = found->type == IB_NODE_SWITCH;
	node->discovered = true;
	node->seen_at = discovery->time;
	clean_text(node->name, sizeof(node->name), found->nodedesc, sizeof(found->nodedesc));
	/* rdma-ndd describes an adapter as "HOST DEVICE". */
	clean_text(node->host, sizeof(node->host), node->name,
		   node->is_switch ? 0 : strcspn(node->name, " "));
	for (int number = 1; number <= node->port_count; number++)
		if (found->ports[number])
			describe_port(&discovery->fabric->ports[node->first_port + number - 1],
				      found->ports[number]);
}

static bool connect_ports(struct fabric *fabric, int a, int b)
{
	if (a == NONE || b == NONE || fabric->ports[a].peer != NONE ||
	    fabric->ports[b].peer != NONE)
		return false;
	fabric->ports[a].peer = b;
	fabric->ports[b].peer = a;
	return true;
}

static void add_cables(struct discovery *discovery)
{
	struct fabric *fabric = discovery->fabric;
	const struct fabric *before = discovery->before;

	for (int i = 0; i < fabric->port_count; i++) {
		const ibnd_node_t *node = discovery->sightings[fabric->ports[i].node].now;
		const ibnd_port_t *port = node ? node->ports[fabric->ports[i].number] : NULL;

		if (port && port->remoteport) {
			fabric->ports[i].cabled_at = discovery->time;
			connect_ports(fabric, i,
				      find_port(fabric, port->remoteport->node->guid,
						port->remoteport->portnum));
		}
	}
	/* A cable that has gone stays on the map, unless one of its ports has another. */
	for (int i = 0; i < before->port_count; i++) {
		const struct port *a = &before->ports[i];

		if (a->peer == NONE || discovery->time - a->cabled_at > REMEMBERED_SECONDS)
			continue;
		const struct port *b = &before->ports[a->peer];
		connect_ports(fabric, find_port(fabric, before->nodes[a->node].guid, a->number),
			      find_port(fabric, before->nodes[b->node].guid, b->number));
	}
}

static struct fabric *build_fabric(const struct subnet *subnet, ibnd_fabric_t *found)
{
	static const struct fabric nothing;
	struct discovery discovery = {
		.before = subnet->fabric     ? subnet->fabric
			  : subnet->recalled ? subnet->recalled
					     : &nothing,
		.fabric = allocate(1, sizeof(struct fabric)),
		.time = steady_seconds(),
	};
	const size_t count = list_sightings(&discovery, found);
	size_t ports = 0;

	for (size_t i = 0; i < count; i++)
		ports += (size_t)port_count_of(&discovery.sightings[i]);
	discovery.fabric->nodes = allocate(count, sizeof(struct node));
	discovery.fabric->ports = allocate(ports, sizeof(struct port));
	for (size_t i = 0; i < count; i++)
		add_node(&discovery, &discovery.sightings[i]);
	add_cables(&discovery);
	memcpy(discovery.fabric->routes_read_at, discovery.before->routes_read_at,
	       sizeof(nothing.routes_read_at));
	tables_read(discovery.fabric, found, &subnet->management, discovery.time);
	fabric_index(discovery.fabric);
	free(discovery.sightings);
	return discovery.fabric;
}

const char *subnet_discover(struct subnet *subnet)
{
	struct management *management = &subnet->management;
	ibnd_config_t config = {
		.max_smps = MANAGEMENT_WINDOW,
		.timeout_ms = QUERY_TIMEOUT_MS,
		.retries = QUERY_RETRIES,
		.flags = IBND_CONFIG_MLX_EPI,
		.mkey = management->m_key,
	};

	/* A fresh port outlives a reload of the driver, and ibsim allows only one at a time. */
	management_close(management);
	const char *failure = management_choose(management, subnet->device, subnet->device_port);
	if (failure)
		return failure;
	ibnd_fabric_t *found =
		ibnd_discover_fabric(management->smi.device, management->smi.number, NULL, &config);
	if (!found || !found->nodes) {
		failure = "discovery failed; a protected subnet needs its key in --m-key-file";
	} else if (!management_open(management)) {
		failure = "cannot register for management queries";
	} else {
		struct fabric *fabric = build_fabric(subnet, found);

		fabric_free(subnet->fabric);
		subnet->fabric = fabric;
	}
	ibnd_destroy_fabric(found);
	return failure;
}

void subnet_close(struct subnet *subnet)
{
	management_close(&subnet->management);
	fabric_free(subnet->fabric);
	fabric_free(subnet->recalled);
	subnet->fabric = subnet->recalled = NULL;
}
