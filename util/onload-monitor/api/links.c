/* The views of the topology, of a link and of a route. */
#include <inttypes.h>
#include <stdio.h>

#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/join.h"

json_t *node_id(const struct node *node)
{
	return node->is_switch ? json_sprintf("%016" PRIx64, node->guid) : json_string(node->host);
}

/* Of the busier direction, as a share of the link's rate. */
static double load_of(const struct port *port)
{
	return fmax(counter_rate(&port->counters, COUNTER_TX_BYTES),
		    counter_rate(&port->counters, COUNTER_RX_BYTES)) /
	       port->capacity;
}

static json_t *name_port(const struct fabric *fabric, int index)
{
	char id[PORT_ID_MAX];
	char name[PORT_NAME_MAX];

	if (index == NONE)
		return json_null();
	return json_pack("{ss ss so si}", "id", port_id(fabric, index, id), "name",
			 port_name(fabric, index, name), "node",
			 node_id(&fabric->nodes[fabric->ports[index].node]), "number",
			 fabric->ports[index].number);
}

json_t *view_port(const struct fabric *fabric, int index)
{
	const struct port *port = &fabric->ports[index];
	const struct port_counters *counters = &port->counters;
	const bool active = port->state == PORT_ACTIVE;
	json_t *view = name_port(fabric, index);

	json_object_update_new(
		view,
		json_pack("{ss so ss so so so}", "series", fabric->is_local ? "adapter" : "port",
			  "peer", name_port(fabric, port->peer), "state",
			  port_state_names[port->state], "lid",
			  json_index(port->lid ? port->lid : -1), "lanes",
			  json_index(active && port->lanes ? port->lanes : -1), "expected_lanes",
			  json_index(port->expected_lanes ? port->expected_lanes : -1)));
	json_add_rate(view, "capacity", active ? port->capacity : UNKNOWN);
	json_add_rate(view, "load", load_of(port));
	json_add_rate(view, "tx_rate", counter_rate(counters, COUNTER_TX_BYTES));
	json_add_rate(view, "rx_rate", counter_rate(counters, COUNTER_RX_BYTES));
	json_add_rate(view, "congestion_rate", counters_rate_of(counters, MEANS_CONGESTION));
	json_add_rate(view, "error_rate", counters_rate_of(counters, MEANS_DAMAGE));
	return view;
}

static json_t *view_counters(const struct fabric *fabric, int index)
{
	const struct port_counters *counters = &fabric->ports[index].counters;
	json_t *view = view_port(fabric, index);
	json_t *each = json_member(view, "counters", json_object);

	for (enum counter_name name = 0; name < (fabric->is_local ? COUNTERS : SUBNET_COUNTERS);
	     name++) {
		const struct counter *counter = &counters->each[name];

		json_object_set_new(each, counter_types[name].name,
				    json_pack("{ss so so sb}", "meaning",
					      meaning_names[counter_types[name].meaning], "value",
					      json_index(counter->known ? json_count(counter_value(
										  counters, name))
									: -1),
					      "rate", json_measure(counter_rate(counters, name)),
					      "saturated", counter->known && counter->saturated));
	}
	return view;
}

/* The kinds of the active alerts, by port. */
static json_t *index_alerts(const struct monitor *monitor)
{
	json_t *kinds = json_object();
	const char *key;
	json_t *alert;

	json_object_foreach(monitor->alerts, key, alert)
		json_array_append(json_member(kinds, json_text(alert, "port"), json_array),
				  json_object_get(alert, "kind"));
	return kinds;
}

static json_t *view_cable(const struct fabric *fabric, int index, const json_t *alert_kinds)
{
	const struct port *a = &fabric->ports[index];
	const struct port *b = &fabric->ports[a->peer];
	char ids[2][PORT_ID_MAX];
	json_t *kinds = json_array();

	json_array_extend(kinds, json_object_get(alert_kinds, port_id(fabric, index, ids[0])));
	json_array_extend(kinds, json_object_get(alert_kinds, port_id(fabric, a->peer, ids[1])));
	return json_pack("{s[ss] s[ii] ss so so}", "ports", ids[0], ids[1], "nodes", a->node,
			 b->node, "state",
			 port_state_names[a->state == PORT_UNKNOWN ? b->state : a->state], "load",
			 json_measure(fmax(load_of(a), load_of(b))), "alerts", kinds);
}

json_t *route_topology(struct request *request)
{
	const struct fabric *subnet = request->monitor->fabrics[FABRIC_SUBNET];
	const struct fabric *local = request->monitor->fabrics[FABRIC_LOCAL];
	json_t *alert_kinds = index_alerts(request->monitor);
	json_t *nodes = json_array();
	json_t *links = json_array();
	json_t *adapters = json_array();

	for (int i = 0; subnet && i < subnet->node_count; i++) {
		const struct node *node = &subnet->nodes[i];

		json_array_append_new(nodes, json_pack("{so ss sb sb}", "id", node_id(node), "name",
						       node->name, "is_switch", node->is_switch,
						       "answers", !node->silent));
	}
	for (int i = 0; subnet && i < subnet->port_count; i++)
		if (subnet->ports[i].peer > i)
			json_array_append_new(links, view_cable(subnet, i, alert_kinds));
	for (int i = 0; i < local->port_count; i++)
		if (port_is_watched(local, i))
			json_array_append_new(adapters, view_port(local, i));
	json_decref(alert_kinds);
	return json_pack("{so so so}", "nodes", nodes, "links", links, "adapters", adapters);
}

/* `find` may be any part of "USER/ID rank 1 on node3 rank 9 on node6". */
static bool pair_matches(const char *job, const json_t *pair, const char *find)
{
	static const char *const ends[][2] = {{"from_rank", "from_host"}, {"to_rank", "to_host"}};
	char text[JOB_KEY_MAX + 2 * (OL_STATS_HOST_MAX + 32)];
	size_t length = (size_t)snprintf(text, sizeof(text), "%s", job);

	for (size_t i = 0; *find && i < ol_count_of(ends); i++) {
		const json_t *rank = json_object_get(pair, ends[i][0]);

		if (json_is_integer(rank))
			length += (size_t)snprintf(text + length, sizeof(text) - length,
						   " rank %d on", (int)json_integer_value(rank));
		length += (size_t)snprintf(text + length, sizeof(text) - length, " %s",
					   json_text(pair, ends[i][1]));
	}
	return strcasestr(text, find);
}

/* The pairs of all jobs make one paged list. `total` counts those that have matched so far. */
static void set_pairs(json_t *entry, json_t *pairs, const struct selection *selection,
		      size_t *total)
{
	json_t *shown = json_member(entry, "pairs", json_array);
	size_t index;
	json_t *pair;

	json_add_count(entry, "pair_count", json_array_size(pairs));
	json_array_foreach(pairs, index, pair) {
		if (!pair_matches(json_text(entry, "key"), pair, selection->find))
			continue;
		if (*total >= selection->offset && *total - selection->offset < selection->limit)
			json_array_append(shown, pair);
		++*total;
	}
}

static json_t *jobs_crossing(const struct request *request, const struct join *join, int port,
			     size_t *pair_total)
{
	const struct ledger *ledger =
		join->fabric->is_local ? &request->monitor->sampler.ledger : request->ledger;
	json_t **crossings = allocate((size_t)join->fabric->port_count, sizeof(json_t *));
	size_t index;
	json_t *entry;

	crossings[port] = json_object();
	join_jobs(join, ledger, crossings);
	for_each_item(const struct job, job, ledger->jobs) {
		entry = json_object_get(crossings[port], job->key);
		if (entry && viewer_sees(&request->viewer, job->user))
			json_object_update_new(entry, name_job(job));
		else
			json_object_del(crossings[port], job->key);
	}
	json_t *jobs = json_largest_first(crossings[port], "bytes");
	json_array_foreach(jobs, index, entry) {
		json_t *pairs =
			join_pairs(join, ledger_find(ledger, json_text(entry, "key")), port);

		set_pairs(entry, pairs, &request->selection, pair_total);
		json_decref(pairs);
	}
	free(crossings);
	return jobs;
}

static bool lacks_pairs(const struct request *request)
{
	for_each_item(const struct job, job, request->ledger->jobs)
		if (viewer_sees(&request->viewer, job->user) &&
		    job_is_incomplete(request->ledger, job))
			return true;
	return false;
}

static json_t *view_link(const struct request *request, const struct fabric *fabric, int port)
{
	const struct monitor *monitor = request->monitor;
	const struct join join = {fabric, ROUTES_NOW, monitor->options.ipoib};
	json_t *ends = json_pack("[o]", view_counters(fabric, port));
	json_t *alerts = json_array();
	const char *key;
	json_t *alert;
	size_t index;
	json_t *end;
	size_t pair_total = 0;

	if (fabric->ports[port].peer != NONE)
		json_array_append_new(ends, view_counters(fabric, fabric->ports[port].peer));
	json_object_foreach(monitor->alerts, key, alert)
		json_array_foreach(ends, index, end)
			if (!strcmp(json_text(alert, "port"), json_text(end, "id")))
				viewer_add_alert(&request->viewer, alerts, alert);
	json_t *jobs = jobs_crossing(request, &join, port, &pair_total);
	return json_pack("{sb so so so so}", "incomplete", lacks_pairs(request), "ends", ends,
			 "jobs", jobs, "alerts", alerts, "page", view_page(request, pair_total));
}

json_t *route_link(struct request *request)
{
	for (enum fabric_kind kind = 0; kind < FABRICS; kind++) {
		const struct fabric *fabric = request->monitor->fabrics[kind];
		const int port =
			fabric ? fabric_find_port(fabric, parameter(request, "port")) : NONE;

		if (port != NONE && port_is_watched(fabric, port))
			return view_link(request, fabric, port);
	}
	return refuse(request, MHD_HTTP_NOT_FOUND, "there is no such port");
}

json_t *route_route(struct request *request)
{
	const struct fabric *subnet = request->monitor->fabrics[FABRIC_SUBNET];
	char text[TYPED_MAX];
	struct route route;

	if (!subnet)
		return refuse(request, MHD_HTTP_NOT_FOUND, "this monitor sweeps no subnet");
	const int from = fabric_find_host(subnet, typed_parameter(request, "from", text));
	const int to = fabric_find_host(subnet, typed_parameter(request, "to", text));
	if (from == NONE || to == NONE)
		return refuse(request, MHD_HTTP_NOT_FOUND,
			      from == NONE ? "the route's start is no host of the subnet"
					   : "the route's end is no host of the subnet");
	fabric_route(subnet, ROUTES_NOW, from, subnet->ports[to].lid, &route);
	json_t *hops = json_array();
	for (int i = 0; i < route.length; i++) {
		route.arrives &= subnet->ports[route.exits[i]].state == PORT_ACTIVE;
		json_array_append_new(hops, view_port(subnet, route.exits[i]));
	}
	return json_pack("{sb so}", "arrives", route.arrives, "hops", hops);
}
