/* Finds a subnet's nodes and links. */
#include <infiniband/ibnetdisc.h>
#include <infiniband/umad.h>
#include <stdlib.h>
#include <string.h>

#include "util/onload-monitor/fabric/queries.h"
#include "util/onload-monitor/fabric/subnet.h"

#define LIDS_PER_BLOCK 64
#define HAS_EXTENDED_SPEEDS (1U << 14)

/* Subnet management packets have no flow control, and a switch drops what it cannot hold. */
#define MANAGEMENT_WINDOW 4

static int management_classes[] = {IB_SMI_DIRECT_CLASS, IB_PERFORMANCE_CLASS};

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

/* Data, without the line code. Each field has one bit set: SDR to QDR, and FDR to NDR. */
static double lane_gigabits(ibnd_port_t *port)
{
	static const double basic[] = {2, 4, 8};
	static const double extended[] = {13.64, 25, 50, 100};
	ibnd_port_t *capable = port->node->type == IB_NODE_SWITCH ? port->node->ports[0] : port;
	const bool has_extended = capable && (mad_get_field(capable->info, 0, IB_PORT_CAPMASK_F) &
					      HAS_EXTENDED_SPEEDS);
	const int fast =
		has_extended
			? ffs((int)mad_get_field(port->info, 0, IB_PORT_LINK_SPEED_EXT_ACTIVE_F))
			: 0;
	const int slow = ffs((int)mad_get_field(port->info, 0, IB_PORT_LINK_SPEED_ACTIVE_F));

	if (fast)
		return fast <= (int)ol_count_of(extended) ? extended[fast - 1] : UNKNOWN;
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

/* Query i asks for block i / nodes of node i % nodes, which spreads the load over the switches. */
struct table_reading {
	const struct discovery *discovery;
	struct forwarding *tables;
	bool *failed;
};

static bool prepare_block(void *context, int index, struct query *query)
{
	const struct table_reading *reading = context;
	const int node = index % reading->discovery->fabric->node_count;
	const unsigned block = (unsigned)(index / reading->discovery->fabric->node_count);

	if (reading->failed[node] || block * LIDS_PER_BLOCK >= reading->tables[node].size)
		return false;
	query->management_class = IB_SMI_DIRECT_CLASS;
	query->destination = reading->discovery->sightings[node].now->path_portid;
	query->attribute = IB_ATTR_LINEARFORWTBL;
	query->modifier = block;
	return true;
}

static void finish_block(void *context, int index, bool answered, uint8_t *data)
{
	const struct table_reading *reading = context;
	const int node = index % reading->discovery->fabric->node_count;
	const size_t first =
		(size_t)(index / reading->discovery->fabric->node_count) * LIDS_PER_BLOCK;
	struct forwarding *table = &reading->tables[node];

	if (data)
		memcpy(table->ports + first, data, ol_min(LIDS_PER_BLOCK, table->size - first));
	else
		reading->failed[node] = true;
}

static bool same_table(const struct forwarding *a, const struct forwarding *b)
{
	return a->size == b->size && (!a->size || !memcmp(a->ports, b->ports, a->size));
}

static void install_tables(const struct table_reading *reading)
{
	struct fabric *fabric = reading->discovery->fabric;

	for (int i = 0; i < fabric->node_count; i++)
		if (!reading->failed[i] &&
		    !same_table(&reading->tables[i], &fabric->nodes[i].forwarding[ROUTES_NOW]))
			fabric->routes_changed = true;
	/* Tables that had only just changed may have been read while they were being written. */
	const bool keep = fabric->routes_changed && !reading->discovery->before->routes_changed;
	for (int i = 0; i < fabric->node_count; i++) {
		struct forwarding *now = &fabric->nodes[i].forwarding[ROUTES_NOW];
		struct forwarding *before = &fabric->nodes[i].forwarding[ROUTES_BEFORE];

		if (keep || !before->size) {
			free(before->ports);
			*before =
				(struct forwarding){duplicate(now->ports, now->size, 1), now->size};
		}
		free(reading->failed[i] ? reading->tables[i].ports : now->ports);
		if (!reading->failed[i])
			*now = reading->tables[i];
	}
}

static void read_tables(const struct discovery *discovery, struct ibmad_port *management)
{
	const int nodes = discovery->fabric->node_count;
	struct table_reading reading = {
		.discovery = discovery,
		.tables = allocate((size_t)nodes, sizeof(struct forwarding)),
		.failed = allocate((size_t)nodes, sizeof(bool)),
	};
	unsigned largest = 0;

	for (int i = 0; i < nodes; i++) {
		ibnd_node_t *found = discovery->sightings[i].now;

		reading.failed[i] = !found;
		if (!found || found->type != IB_NODE_SWITCH)
			continue;
		const unsigned size = ol_min(
			mad_get_field(found->switchinfo, 0, IB_SW_LINEAR_FDB_TOP_F) + 1, LID_LIMIT);
		reading.tables[i] = (struct forwarding){allocate(size, 1), size};
		largest = ol_max(largest, size);
	}
	queries_run(management, &(struct batch){
					.count = nodes * (int)(largest / LIDS_PER_BLOCK + 1),
					.window = MANAGEMENT_WINDOW,
					.context = &reading,
					.prepare = prepare_block,
					.finish = finish_block,
				});
	install_tables(&reading);
	free(reading.tables);
	free(reading.failed);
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
	read_tables(&discovery, subnet->management);
	fabric_index(discovery.fabric);
	free(discovery.sightings);
	return discovery.fabric;
}

/* Asked first because the libraries complain on stderr, and this is tried again and again. */
static const char *probe_port(const struct subnet *subnet)
{
	umad_port_t port;

	if (umad_get_port(subnet->device, subnet->device_port, &port) < 0)
		return "there is no InfiniBand port to sweep from";
	const bool ethernet = !strcmp(port.link_layer, "Ethernet");
	umad_release_port(&port);
	if (ethernet)
		return "the port is RoCE, which has no subnet to sweep";
	const int probe = umad_open_port(subnet->device, subnet->device_port);
	if (probe < 0)
		return "cannot open /dev/infiniband/umad*, which needs the module ib_umad and "
		       "usually root";
	umad_close_port(probe);
	return NULL;
}

static void close_management(struct subnet *subnet)
{
	if (!subnet->management)
		return;
	for (size_t i = 0; i < ol_count_of(management_classes); i++)
		umad_unregister(mad_rpc_portid(subnet->management),
				mad_rpc_class_agent(subnet->management, management_classes[i]));
	mad_rpc_close_port(subnet->management);
	subnet->management = NULL;
}

const char *subnet_discover(struct subnet *subnet)
{
	ibnd_config_t config = {
		.max_smps = MANAGEMENT_WINDOW,
		.timeout_ms = QUERY_TIMEOUT_MS,
		.retries = QUERY_RETRIES,
	};

	/* A fresh port outlives a reload of the driver, and ibsim allows only one at a time. */
	close_management(subnet);
	const char *failure = probe_port(subnet);
	if (failure)
		return failure;
	ibnd_fabric_t *found =
		ibnd_discover_fabric(subnet->device, subnet->device_port, NULL, &config);
	if (!found)
		return "discovery failed";
	subnet->management = mad_rpc_open_port(subnet->device, subnet->device_port,
					       management_classes, ol_count_of(management_classes));
	if (subnet->management) {
		struct fabric *fabric = build_fabric(subnet, found);

		fabric_free(subnet->fabric);
		subnet->fabric = fabric;
	}
	ibnd_destroy_fabric(found);
	return subnet->management ? NULL : "cannot register for management queries";
}

void subnet_close(struct subnet *subnet)
{
	close_management(subnet);
	fabric_free(subnet->fabric);
	fabric_free(subnet->recalled);
	subnet->fabric = subnet->recalled = NULL;
}
