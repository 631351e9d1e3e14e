/* The views of jobs, ranks and nodes. */
#include "base/parse.h"
#include "stats/sum.h"
#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/history.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/join.h"

#define PAST_JOBS_LISTED 200
#define PORTS_PER_JOB_LISTED 512

json_t *route_jobs(struct request *request)
{
	json_t *jobs = json_array();
	json_t *past = json_array();
	json_t *kept = history_list(request->monitor->history, RECORD_JOB, PAST_JOBS_LISTED);
	size_t index;
	json_t *entry;

	for_each_item(const struct job, job, request->ledger->jobs)
		json_array_append_new(jobs, describe_job(request->ledger, job, BRIEF));
	json_array_foreach(kept, index, entry)
		if (!request->ledger->by_node &&
		    !ledger_find(request->ledger, json_text(entry, "key")))
			json_array_append(past, entry);
	json_decref(kept);
	return json_pack("{so so}", "jobs", jobs, "past", past);
}

static void add_ports_of_job(json_t *ports, const struct join *join, const struct job *job)
{
	struct load *loads = join_ports(join, job);

	for (int i = 0; i < join->fabric->port_count; i++) {
		if (!loads[i].used)
			continue;
		json_t *port = view_port(join->fabric, i);
		json_add_count(port, "job_bytes", loads[i].bytes);
		json_add_rate(port, "job_rate", loads[i].rate);
		json_object_set_new(ports, json_text(port, "id"), port);
	}
	free(loads);
}

json_t *view_job(const struct monitor *monitor, const struct ledger *ledger, const struct job *job)
{
	json_t *view = describe_job(ledger, job, FULL);
	json_t *ports = json_object();

	for (enum fabric_kind kind = 0; kind < FABRICS; kind++)
		if (monitor->fabrics[kind])
			add_ports_of_job(ports,
					 &(struct join){monitor->fabrics[kind], ROUTES_NOW,
							monitor->options.ipoib},
					 job);
	json_add_count(view, "port_count", json_object_size(ports));
	json_object_set_new(view, "ports", json_largest(ports, "job_bytes", PORTS_PER_JOB_LISTED));
	json_object_set_new(view, "ranks", describe_ranks(ledger, job, BRIEF));
	json_object_set_new(view, "matrix", view_matrix(ledger, job));
	return view;
}

json_t *route_job(struct request *request)
{
	const char *key = parameter(request, "job");
	const struct job *job = ledger_find(request->ledger, key);

	if (job)
		return view_job(request->monitor, request->ledger, job);
	json_t *kept = history_find(request->monitor->history, RECORD_JOB, key);
	return kept ? kept
		    : refuse(request, MHD_HTTP_NOT_FOUND,
			     "there is no such job; its key is USER/ID");
}

json_t *route_rank(struct request *request)
{
	const struct job *job =
		ledger_find(&request->monitor->sampler.ledger, parameter(request, "job"));
	const bool by_pid = !*parameter(request, "rank");
	uint64_t number;

	if (!ol_parse_number(parameter(request, by_pid ? "pid" : "rank"), INT32_MAX, &number))
		return refuse(request, MHD_HTTP_BAD_REQUEST, "rank or pid must be a number");
	for_each_item(const struct rank, rank, job ? job->ranks : NULL) {
		if ((by_pid ? rank->pid : rank->key.number) != (int32_t)number)
			continue;
		json_t *view = describe_rank(&request->monitor->sampler.ledger, rank, FULL);
		json_object_set_new(view, "job", name_job(job));
		return view;
	}
	return refuse(
		request, MHD_HTTP_NOT_FOUND,
		"this monitor has no such rank: it is on another node, or its job is long over");
}

static json_t *node_entry(json_t *nodes, const char *host)
{
	char key[OL_STATS_HOST_MAX];

	clean_text(key, sizeof(key), host, strcspn(host, "."));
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
	json_add_count(node, "tx_bytes", ol_stats_all_classes(traffic.tx).bytes);
	json_add_rate(node, "tx_rate", rank->levels.tx_rate);
	json_add_rate(node, "rx_rate", rank->levels.rx_rate);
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
		for_each_item(const struct rank, rank, job->ranks)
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
	return json_pack("{so}", "nodes", list);
}

static json_t *ranks_on(const struct ledger *ledger, const char *host)
{
	json_t *ranks = json_array();

	for_each_item(const struct job, job, ledger->jobs) {
		for_each_item(const struct rank, rank, job->ranks) {
			if (compare_hosts(rank->key.host, host))
				continue;
			json_t *view = describe_rank(ledger, rank, BRIEF);
			json_object_set_new(view, "job", name_job(job));
			json_array_append_new(ranks, view);
		}
	}
	return ranks;
}

/* A host by its name, or a switch by its GUID. */
json_t *route_node(struct request *request)
{
	const char *wanted = parameter(request, "node");
	json_t *ranks = ranks_on(request->ledger, wanted);
	json_t *ports = json_array();
	const char *name = json_text(json_array_get(ranks, 0), "host");
	bool is_switch = false;

	if (!*name && !compare_hosts(request->monitor->host, wanted))
		name = request->monitor->host;
	for (enum fabric_kind kind = 0; kind < FABRICS; kind++) {
		const struct fabric *fabric = request->monitor->fabrics[kind];

		for (int i = 0; fabric && *wanted && i < fabric->port_count; i++) {
			const struct node *node = &fabric->nodes[fabric->ports[i].node];

			if (!port_is_watched(fabric, i) ||
			    (node->is_switch ? strtoull(wanted, NULL, 16) != node->guid
					     : compare_hosts(node->host, wanted) != 0))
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
