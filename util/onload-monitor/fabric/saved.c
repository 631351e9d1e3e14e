#include "util/onload-monitor/fabric/saved.h"

#include <string.h>

/* Number, peer, LID, LMC, expected lanes, when cabled; errors, their counters and their time. */
#define PORT_FORMAT "[i i i i i I I o I]"

/* Times are whole seconds of the wall clock, or this for what is still there. */
#define PRESENT 0

static json_int_t save_time(double steady, bool present)
{
	return present ? PRESENT : (json_int_t)steady_to_wall(steady);
}

static double load_time(json_int_t wall)
{
	return wall == PRESENT ? steady_seconds() : wall_to_steady((double)wall);
}

static bool is_within(json_int_t wall, double seconds)
{
	return wall == PRESENT || wall_seconds() - (double)wall < seconds;
}

static json_t *save_port(const struct port *port)
{
	const struct port_counters *counters = &port->counters;
	json_t *damaged = json_array();

	for (enum counter_name name = 0; name < COUNTERS; name++)
		if (counters->damaged & 1U << name)
			json_array_append_new(damaged, json_string(counter_types[name].name));
	return json_pack(PORT_FORMAT, port->number, port->peer, port->lid, port->lmc,
			 port->expected_lanes,
			 save_time(port->cabled_at, port->state == PORT_ACTIVE),
			 json_count(counters->damage), damaged,
			 save_time(counters->damaged_at, !counters->damage));
}

json_t *save_fabric(const struct fabric *fabric)
{
	json_t *nodes = json_array();

	for (int i = 0; i < fabric->node_count; i++) {
		const struct node *node = &fabric->nodes[i];
		json_t *ports = json_array();

		for (int port = node->first_port; port < node->first_port + node->port_count;
		     port++)
			if (fabric->ports[port].cabled_at > 0)
				json_array_append_new(ports, save_port(&fabric->ports[port]));
		json_array_append_new(
			nodes,
			json_pack("{sI ss ss sb sI si so}", "guid", (json_int_t)node->guid, "name",
				  node->name, "host", node->host, "is_switch", node->is_switch,
				  "seen_at",
				  save_time(node->seen_at, node->discovered || fabric->is_local),
				  "port_count", node->port_count, "ports", ports));
	}
	return nodes;
}

static uint32_t load_damaged(const json_t *names)
{
	uint32_t mask = 0;
	size_t index;
	json_t *text;

	json_array_foreach(names, index, text)
		for (enum counter_name name = 0; name < COUNTERS; name++)
			if (json_is_string(text) &&
			    !strcmp(json_string_value(text), counter_types[name].name))
				mask |= 1U << name;
	return mask;
}

static bool load_port(struct fabric *fabric, const struct node *node, int all_ports, json_t *saved)
{
	int number, peer, lid, lmc, lanes;
	json_int_t cabled_at, damage, damaged_at;
	json_t *damaged;

	if (json_unpack(saved, PORT_FORMAT, &number, &peer, &lid, &lmc, &lanes, &cabled_at, &damage,
			&damaged, &damaged_at) ||
	    number < 1 || number > node->port_count || peer < NONE || peer >= all_ports ||
	    lmc < 0 || lmc > 7)
		return false;
	if (!is_within(cabled_at, REMEMBERED_SECONDS))
		return true;
	struct port *port = &fabric->ports[node->first_port + number - 1];
	port->peer = peer;
	port->lid = (uint16_t)lid;
	port->lmc = (uint8_t)lmc;
	port->expected_lanes = (uint8_t)lanes;
	port->cabled_at = load_time(cabled_at);
	if (damage > 0 && is_within(damaged_at, DAMAGE_HELD_SECONDS)) {
		port->counters.damage = (uint64_t)damage;
		port->counters.damaged = load_damaged(damaged);
		port->counters.damaged_at = load_time(damaged_at);
	}
	return true;
}

static int port_count_of(const json_t *node)
{
	return (uint8_t)json_integer_at(node, "port_count");
}

static bool load_node(struct fabric *fabric, int all_ports, const json_t *saved)
{
	struct node *node = fabric_add_node(fabric, port_count_of(saved));
	const json_int_t seen_at = json_integer_at(saved, "seen_at");
	size_t index;
	json_t *port;

	node->guid = (uint64_t)json_integer_at(saved, "guid");
	clean_text(node->name, sizeof(node->name), json_text(saved, "name"), sizeof(node->name));
	clean_text(node->host, sizeof(node->host), json_text(saved, "host"), sizeof(node->host));
	node->is_switch = json_is_true(json_object_get(saved, "is_switch"));
	node->seen_at = is_within(seen_at, REMEMBERED_SECONDS) ? load_time(seen_at) : -INFINITY;
	json_array_foreach(json_object_get(saved, "ports"), index, port)
		if (!load_port(fabric, node, all_ports, port))
			return false;
	return true;
}

struct fabric *load_fabric(const json_t *saved)
{
	int ports = 0;
	size_t index;
	json_t *node;

	if (!json_array_size(saved))
		return NULL;
	json_array_foreach(saved, index, node)
		ports += port_count_of(node);
	struct fabric *fabric = allocate(1, sizeof(*fabric));
	fabric->nodes = allocate(json_array_size(saved), sizeof(struct node));
	fabric->ports = allocate((size_t)ports, sizeof(struct port));
	json_array_foreach(saved, index, node) {
		if (!load_node(fabric, ports, node)) {
			fabric_free(fabric);
			return NULL;
		}
	}
	return fabric;
}
