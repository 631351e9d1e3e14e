/* The views of jobs and ranks. */
#include "base/parse.h"
#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/join.h"

json_t *route_jobs(struct request *request)
{
	struct selection selection = request->selection;
	json_t *jobs = json_array();
	json_t *listed = json_array();
	size_t total = 0;

	for_each_item(const struct job, job, request->ledger->jobs) {
		if (!viewer_sees(&request->viewer, job->user))
			continue;
		json_array_append_new(jobs, describe_job(request->ledger, job, BRIEF));
		json_array_append_new(listed, json_integer(job->record));
	}
	selection.except = listed;
	json_t *past = request->ledger->by_node ? json_array()
						: history_list(request->monitor->history,
							       RECORD_JOB, &selection, &total);
	json_decref(listed);
	return json_pack("{so so so}", "jobs", jobs, "past", past, "page",
			 view_page(request, total));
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
	json_object_set_new(view, "ports", json_largest_first(ports, "job_bytes"));
	json_object_set_new(view, "ranks", describe_ranks(ledger, job, BRIEF));
	json_object_set_new(view, "matrix", view_matrix(ledger, job));
	return view;
}

json_t *route_job(struct request *request)
{
	const char *key = parameter(request, "job");
	const bool seen = viewer_sees_key(&request->viewer, key);
	const struct job *job = seen ? ledger_find(request->ledger, key) : NULL;

	if (job)
		return view_job(request->monitor, request->ledger, job);
	json_t *kept = seen ? history_find(request->monitor->history, RECORD_JOB, key) : NULL;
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
	for_each_item(const struct rank, rank,
		      job && viewer_sees(&request->viewer, job->user) ? job->ranks : NULL) {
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
