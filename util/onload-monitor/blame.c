#include "util/onload-monitor/blame.h"

#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/join.h"

#define JOBS_PER_ALERT 64

void blame_job(json_t *alert, const struct job *job, json_t *hosts)
{
	json_t *jobs = json_object_get(alert, "jobs");
	size_t index;
	json_t *named;

	json_array_foreach(jobs, index, named)
		if (!strcmp(json_text(named, "key"), job->key))
			return;
	if (json_array_size(jobs) == JOBS_PER_ALERT) {
		json_object_set_new(alert, "more_jobs", json_true());
		return;
	}
	named = name_job(job);
	json_object_set_new(named, "hosts", hosts ? json_incref(hosts) : json_array());
	json_array_append_new(jobs, named);
}

static bool is_kind(const json_t *alert, const char *kind)
{
	return !strcmp(json_text(alert, "kind"), kind);
}

/*
 * When the fault was last seen to happen. An alert outlasts a cut, and the errors that it tells of.
 */
static double moment_of(const struct fabric *fabric, const struct port *port, const json_t *alert)
{
	if (is_kind(alert, "link_down"))
		return json_number_at(alert, "raised");
	return is_kind(alert, "errors") ? steady_to_wall(port->counters.damaged_at)
					: fabric->swept_at;
}

static bool has_lost_a_peer(const struct job *job)
{
	for_each_item(const struct rank, rank, job->ranks)
		if (rank->counters.peer_failures)
			return true;
	return false;
}

/* A fault is seen up to `delay` late, by when it may have ended a job. */
static bool ran_at(const struct job *job, double moment, double delay)
{
	return job->started <= moment && (job->ended <= 0 || job->ended >= moment ||
					  (job->ended >= moment - delay && has_lost_a_peer(job)));
}

/* The earlier routes tell of a cable only if it has been cut since they were read. */
static bool routes_apply(const struct join *join, const struct port *port, const json_t *alert)
{
	return join->routes == ROUTES_NOW ||
	       (port->state != PORT_ACTIVE &&
		port->cabled_at >= join->fabric->routes_read_at[ROUTES_BEFORE] &&
		(is_kind(alert, "link_down") || is_kind(alert, "errors")));
}

static void blame_on_routes(const struct join *join, const struct ledger *ledger,
			    json_t *const *alerts, double delay)
{
	const struct fabric *fabric = join->fabric;
	json_t **crossings = allocate((size_t)fabric->port_count, sizeof(json_t *));

	for (int i = 0; i < fabric->port_count; i++)
		crossings[i] = alerts[i] ? json_object() : NULL;
	join_jobs(join, ledger, crossings);
	for (int i = 0; i < fabric->port_count; i++) {
		const struct port *port = &fabric->ports[i];
		const char *key;
		json_t *crossing;
		size_t index;
		json_t *alert;

		json_array_foreach(alerts[i], index, alert) {
			json_object_foreach(crossings[i], key, crossing) {
				const struct job *job = ledger_find(ledger, key);

				if (routes_apply(join, port, alert) &&
				    ran_at(job, moment_of(fabric, port, alert), delay))
					blame_job(alert, job, json_object_get(crossing, "hosts"));
			}
		}
		json_decref(crossings[i]);
	}
	free(crossings);
}

void blame_crossing_jobs(const struct monitor *monitor, const struct fabric *fabric,
			 json_t *const *alerts)
{
	const struct options *options = &monitor->options;
	const double delay = fabric->is_local
				     ? options->interval
				     : options->discover_interval + options->sweep_interval;

	for (enum routes set = 0; set < (fabric->is_local ? ROUTES_BEFORE : ROUTE_SETS); set++) {
		const struct join join = {fabric, set, options->ipoib};

		blame_on_routes(&join, &monitor->sampler.ledger, alerts, delay);
		blame_on_routes(&join, &monitor->cluster.ledger, alerts, delay);
	}
}
