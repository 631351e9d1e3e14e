#include "util/onload-monitor/fabric/fabric.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const port_state_names[] = {"unknown", "down", "trained", "active"};

struct node *fabric_add_node(struct fabric *fabric, int port_count)
{
	struct node *node = &fabric->nodes[fabric->node_count];

	*node = (struct node){.first_port = fabric->port_count, .port_count = port_count};
	for (int number = 1; number <= port_count; number++)
		fabric->ports[fabric->port_count++] = (struct port){
			.node = fabric->node_count,
			.peer = NONE,
			.number = (uint8_t)number,
			.capacity = UNKNOWN,
		};
	fabric->node_count++;
	return node;
}

int compare_hosts(const char *a, const char *b)
{
	const size_t a_length = strcspn(a, ".");
	const size_t b_length = strcspn(b, ".");

	if (a_length != b_length)
		return a_length < b_length ? -1 : 1;
	return strncasecmp(a, b, a_length);
}

static const char *host_of(const struct fabric *fabric, int port)
{
	return fabric->nodes[fabric->ports[port].node].host;
}

/* Of a host's several ports, an active one comes first. */
static int compare_host_ports(const void *left, const void *right, void *context)
{
	const struct fabric *fabric = context;
	const int a = *(const int *)left;
	const int b = *(const int *)right;
	const int order = compare_hosts(host_of(fabric, a), host_of(fabric, b));

	if (order)
		return order;
	if (fabric->ports[a].state != fabric->ports[b].state)
		return fabric->ports[a].state > fabric->ports[b].state ? -1 : 1;
	return fabric->ports[a].lid - fabric->ports[b].lid;
}

void fabric_index(struct fabric *fabric)
{
	fabric->port_by_lid = allocate(LID_LIMIT, sizeof(int));
	fabric->hosts = allocate((size_t)fabric->port_count, sizeof(int));
	for (unsigned lid = 0; lid < LID_LIMIT; lid++)
		fabric->port_by_lid[lid] = NONE;
	for (int i = 0; i < fabric->port_count; i++) {
		const struct port *port = &fabric->ports[i];
		const struct node *node = &fabric->nodes[port->node];
		const unsigned end = ol_min(port->lid + (1U << port->lmc), LID_LIMIT);

		if (node->is_switch || port->peer == NONE)
			continue;
		fabric->hosts[fabric->host_count++] = i;
		/* The LID of a node that has gone may have been given to another. */
		for (unsigned lid = port->lid; lid && lid < end; lid++)
			if (node->discovered || fabric->port_by_lid[lid] == NONE)
				fabric->port_by_lid[lid] = i;
	}
	qsort_r(fabric->hosts, (size_t)fabric->host_count, sizeof(int), compare_host_ports, fabric);
}

struct fabric *fabric_copy(const struct fabric *fabric)
{
	struct fabric *copy = duplicate(fabric, 1, sizeof(*fabric));

	copy->nodes = duplicate(fabric->nodes, (size_t)fabric->node_count, sizeof(struct node));
	copy->ports = duplicate(fabric->ports, (size_t)fabric->port_count, sizeof(struct port));
	copy->port_by_lid = duplicate(fabric->port_by_lid, LID_LIMIT, sizeof(int));
	copy->hosts = duplicate(fabric->hosts, (size_t)fabric->host_count, sizeof(int));
	for (int i = 0; i < copy->node_count; i++) {
		for (enum routes set = 0; set < ROUTE_SETS; set++) {
			struct forwarding *table = &copy->nodes[i].forwarding[set];

			table->ports = duplicate(table->ports, table->size, 1);
		}
	}
	return copy;
}

void fabric_free(struct fabric *fabric)
{
	if (!fabric)
		return;
	for (int i = 0; i < fabric->node_count; i++)
		for (enum routes set = 0; set < ROUTE_SETS; set++)
			free(fabric->nodes[i].forwarding[set].ports);
	free(fabric->nodes);
	free(fabric->ports);
	free(fabric->port_by_lid);
	free(fabric->hosts);
	free(fabric);
}

const char *port_id(const struct fabric *fabric, int port, char id[PORT_ID_MAX])
{
	const struct node *node = &fabric->nodes[fabric->ports[port].node];
	const unsigned number = fabric->ports[port].number;

	if (fabric->is_local)
		snprintf(id, PORT_ID_MAX, "%s/%s/%u", node->host, node->name, number);
	else
		snprintf(id, PORT_ID_MAX, "%016" PRIx64 "/%u", node->guid, number);
	return id;
}

const char *port_name(const struct fabric *fabric, int port, char name[PORT_NAME_MAX])
{
	const struct node *node = &fabric->nodes[fabric->ports[port].node];

	snprintf(name, PORT_NAME_MAX, "%s%s%s port %u", fabric->is_local ? node->host : "",
		 fabric->is_local ? " " : "", node->name, fabric->ports[port].number);
	return name;
}

int fabric_find_port(const struct fabric *fabric, const char *id)
{
	char candidate[PORT_ID_MAX];

	for (int i = 0; i < fabric->port_count; i++)
		if (!strcmp(port_id(fabric, i, candidate), id))
			return i;
	return NONE;
}

int fabric_find_lid(const struct fabric *fabric, unsigned lid)
{
	return lid < LID_LIMIT ? fabric->port_by_lid[lid] : NONE;
}

int fabric_find_host(const struct fabric *fabric, const char *host)
{
	int low = 0;

	for (int high = fabric->host_count; low < high;) {
		const int middle = (low + high) / 2;

		if (compare_hosts(host_of(fabric, fabric->hosts[middle]), host) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (!*host || low == fabric->host_count ||
	    compare_hosts(host_of(fabric, fabric->hosts[low]), host))
		return NONE;
	return fabric->hosts[low];
}

bool port_is_watched(const struct fabric *fabric, int port)
{
	return fabric->is_local ? fabric->ports[port].state != PORT_UNKNOWN ||
					  fabric->ports[port].cabled_at > 0
				: fabric->ports[port].peer != NONE;
}

bool port_is_narrow(const struct port *port)
{
	return port->state == PORT_ACTIVE && port->lanes && port->lanes < port->expected_lanes;
}

void fabric_route(const struct fabric *fabric, enum routes set, int from, unsigned lid,
		  struct route *route)
{
	const int to = fabric_find_lid(fabric, lid);

	route->length = 0;
	route->arrives = from == to;
	/* The bound on the length also ends a loop in the tables. */
	for (int exit = from; !route->arrives && route->length < ROUTE_CABLES_MAX;) {
		const int entry = fabric->ports[exit].peer;

		if (entry == NONE)
			return;
		route->exits[route->length++] = exit;
		route->arrives = entry == to;

		const struct node *node = &fabric->nodes[fabric->ports[entry].node];
		const struct forwarding *table = &node->forwarding[set];
		if (lid >= table->size || !table->ports[lid] ||
		    table->ports[lid] > node->port_count)
			return;
		exit = node->first_port + table->ports[lid] - 1;
	}
}

bool fabric_awaits_rerouting(const struct fabric *fabric)
{
	for (int i = 0; i < fabric->node_count; i++) {
		const struct node *node = &fabric->nodes[i];
		const struct forwarding *table = &node->forwarding[ROUTES_NOW];

		for (unsigned lid = 0; node->discovered && lid < table->size; lid++) {
			const int to = fabric_find_lid(fabric, lid);
			const int exit = table->ports[lid];

			if (to != NONE && fabric->ports[to].state == PORT_ACTIVE && exit &&
			    exit <= node->port_count &&
			    fabric->ports[node->first_port + exit - 1].state != PORT_ACTIVE)
				return true;
		}
	}
	return false;
}
