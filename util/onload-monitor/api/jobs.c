/* The views of jobs and ranks. */
#include "base/parse.h"
#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/checkpoint.h"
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

/* Launchers use an id again, so the ledger's job may be a later one than is meant. */
static const struct job *find_current(const struct request *request, const struct ledger *ledger,
				      const char *key, double time)
{
	const struct job *job =
		viewer_sees_key(&request->viewer, key) ? ledger_find(ledger, key) : NULL;

	return job && time >= job->started ? job : NULL;
}

static json_t *find_past(const struct request *request, const char *key, double time)
{
	return viewer_sees_key(&request->viewer, key)
		       ? history_find(request->monitor->history, RECORD_JOB, key, time, NULL)
		       : NULL;
}

double job_start(const struct request *request, const char *key, double time)
{
	const struct job *job = find_current(request, &request->monitor->sampler.ledger, key, time);
	json_t *past = job ? NULL : find_past(request, key, time);
	const double started = job ? job->started : json_number_at(past, "started");

	json_decref(past);
	return started;
}

json_t *route_job(struct request *request)
{
	const char *key = parameter(request, "job");
	const struct job *job = find_current(request, request->ledger, key, request->at);
	json_t *view = job ? view_job(request->monitor, request->ledger, job)
			   : find_past(request, key, request->at);

	return view ? view
		    : refuse(request, MHD_HTTP_NOT_FOUND,
			     "there is no such job; its key is USER/ID");
}

/* Takes `view`, and adds the names and the span of its job. */
static json_t *with_job(json_t *view, const json_t *job)
{
	static const char *const fields[] = {"key", "id", "user", "name", "started", "ended"};
	json_t *named = json_member(view, "job", json_object);

	for (size_t i = 0; i < ol_count_of(fields); i++)
		json_object_set(named, fields[i], json_object_get(job, fields[i]));
	return view;
}

static json_t *view_current_rank(const struct ledger *ledger, const struct job *job, bool by_pid,
				 int32_t number)
{
	for_each_item(const struct rank, rank, job->ranks) {
		if ((by_pid ? rank->pid : rank->key.number) != number)
			continue;
		json_t *brief = describe_job(ledger, job, BRIEF);
		json_t *view = with_job(describe_rank(ledger, rank, FULL), brief);
		json_decref(brief);
		return view;
	}
	return NULL;
}

/* If the rank itself is no longer kept, its job's record still has its totals. */
static json_t *view_past_rank(struct monitor *monitor, const json_t *job, bool by_pid,
			      int32_t number)
{
	size_t index;
	json_t *brief;

	json_array_foreach(json_object_get(job, "ranks"), index, brief) {
		const json_t *own = json_object_get(brief, by_pid ? "pid" : "rank");

		if (!json_is_integer(own) || json_integer_value(own) != number)
			continue;
		json_t *view = checkpoint_view_rank(monitor, job, brief);
		if (!view) {
			view = json_pack("{s[] s{} s[] sn sb}", "peers", "links", "sizes", "mpi",
					 "incomplete", true);
			json_object_update_missing(view, brief);
		}
		return with_job(view, job);
	}
	return NULL;
}

json_t *route_rank(struct request *request)
{
	const struct ledger *ledger = &request->monitor->sampler.ledger;
	const char *key = parameter(request, "job");
	const bool by_pid = !*parameter(request, "rank");
	uint64_t number;

	if (!ol_parse_number(parameter(request, by_pid ? "pid" : "rank"), INT32_MAX, &number))
		return refuse(request, MHD_HTTP_BAD_REQUEST, "rank or pid must be a number");
	const struct job *job = find_current(request, ledger, key, request->at);
	json_t *past = job ? NULL : find_past(request, key, request->at);
	json_t *view = job ? view_current_rank(ledger, job, by_pid, (int32_t)number)
			   : view_past_rank(request->monitor, past, by_pid, (int32_t)number);
	json_decref(past);
	return view ? view
		    : refuse(request, MHD_HTTP_NOT_FOUND,
			     "this monitor has no such rank: it is on another node, or its job is "
			     "no longer kept");
}
