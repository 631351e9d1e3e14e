/* The views of hosts and switches. */
#include <ctype.h>

#include "stats/sum.h"
#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/jobs/describe.h"

static json_t *node_entry(json_t *nodes, const char *host)
{
	char key[OL_STATS_HOST_MAX];

	clean_text(key, sizeof(key), host, strcspn(host, "."));
	for (char *at = key; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (!json_object_get(nodes, key))
		json_object_set_new(nodes, key,
				    json_pack("{ss si sn sn si s{}}", "host", host, "running", 0,
					      "tx_rate", "rx_rate", "tx_bytes", 0, "jobs"));
	return json_object_get(nodes, key);
}

static void add_rank_to_node(json_t *node, const struct rank *rank)
{
	const struct ol_stats_totals traffic = total_traffic(&rank->counters);
	json_t *jobs = json_object_get(node, "jobs");

	if (!json_object_size(jobs)) {
		json_object_del(node, "tx_rate");
		json_object_del(node, "rx_rate");
	}
	json_object_set_new(jobs, rank->job->key, name_job(rank->job));
	json_add_count(node, "running", rank->levels.processes);
	if (rank->unknown)
		json_object_set_new(node, "unknown", json_true());
	json_add_count(node, "tx_bytes", ol_stats_all_classes(traffic.tx).bytes);
	json_add_rate(node, "tx_rate", rank->levels.tx_rate);
	json_add_rate(node, "rx_rate", rank->levels.rx_rate);
}

static json_t *list_switches(const struct fabric *subnet)
{
	json_t *switches = json_array();

	for (int i = 0; subnet && i < subnet->node_count; i++) {
		const struct node *node = &subnet->nodes[i];

		if (node->is_switch)
			json_array_append_new(switches,
					      json_pack("{so ss sb}", "id", node_id(node), "name",
							node->name, "answers", !node->silent));
	}
	return switches;
}

/* Rates are those of jobs, and unknown on a node where none is known. */
json_t *route_nodes(struct request *request)
{
	const struct fabric *subnet = request->monitor->fabrics[FABRIC_SUBNET];
	json_t *nodes = json_object();
	json_t *list = json_array();
	const char *key;
	json_t *node;

	for_each_item(const struct job, job, request->ledger->jobs)
		for_each_item(const struct rank, rank,
			      viewer_sees(&request->viewer, job->user) ? job->ranks : NULL)
			add_rank_to_node(node_entry(nodes, rank->key.host), rank);
	node_entry(nodes, request->monitor->host);
	for (int i = 0; subnet && i < subnet->host_count; i++) {
		node = node_entry(nodes, subnet->nodes[subnet->ports[subnet->hosts[i]].node].host);
		if (!json_object_get(node, "port"))
			json_object_set_new(node, "port", view_port(subnet, subnet->hosts[i]));
	}
	json_object_foreach(nodes, key, node)
		json_array_append(list, node);
	json_decref(nodes);
	return json_pack("{so so}", "nodes", list, "switches", list_switches(subnet));
}

static json_t *ranks_on(const struct request *request, const char *host)
{
	const struct ledger *ledger = request->ledger;
	json_t *ranks = json_array();

	for_each_item(const struct job, job, ledger->jobs) {
		for_each_item(const struct rank, rank, job->ranks) {
			if (!viewer_sees(&request->viewer, job->user) ||
			    compare_hosts(rank->key.host, host))
				continue;
			json_t *view = describe_rank(ledger, rank, BRIEF);
			json_object_set_new(view, "job", name_job(job));
			json_array_append_new(ranks, view);
		}
	}
	return ranks;
}

static bool is_named(const struct node *node, const char *wanted)
{
	char *end;

	if (!node->is_switch)
		return !compare_hosts(node->host, wanted);
	return (strtoull(wanted, &end, 16) == node->guid && !*end) ||
	       !strcasecmp(node->name, wanted);
}

/* A host by its name, or a switch by its GUID or its name. */
json_t *route_node(struct request *request)
{
	char text[TYPED_MAX];
	const char *wanted = typed_parameter(request, "node", text);
	json_t *ranks = ranks_on(request, wanted);
	json_t *ports = json_array();
	const char *name = json_text(json_array_get(ranks, 0), "host");
	bool is_switch = false;

	if (!*name && !compare_hosts(request->monitor->host, wanted))
		name = request->monitor->host;
	for (enum fabric_kind kind = 0; kind < FABRICS; kind++) {
		const struct fabric *fabric = request->monitor->fabrics[kind];

		for (int i = 0; fabric && *wanted && i < fabric->port_count; i++) {
			const struct node *node = &fabric->nodes[fabric->ports[i].node];

			if (!port_is_watched(fabric, i) || !is_named(node, wanted))
				continue;
			json_array_append_new(ports, view_port(fabric, i));
			is_switch = node->is_switch;
			if (!*name)
				name = is_switch ? node->name : node->host;
		}
	}
	json_t *view = json_pack("{ss sb so so}", "name", name, "is_switch", is_switch, "ranks",
				 ranks, "ports", ports);
	if (*name)
		return view;
	json_decref(view);
	return refuse(request, MHD_HTTP_NOT_FOUND, "there is no such host or switch");
}
