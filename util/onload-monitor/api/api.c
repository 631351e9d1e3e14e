#include "util/onload-monitor/api/api.h"

#include "config.h"
#include "util/onload-monitor/history.h"
#include "util/onload-monitor/prometheus.h"

#define PAST_ALERTS_LISTED 200
#define DEFAULT_RANGE_SECONDS 900
#define TIME_MAX 1e11

const char *parameter(const struct request *request, const char *name)
{
	const char *value =
		MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);

	return value ? value : "";
}

json_t *refuse(struct request *request, unsigned status, const char *reason)
{
	request->status = status;
	return json_pack("{ss}", "error", reason);
}

static const char *unless_empty(const char *text)
{
	return *text ? text : NULL;
}

/* This monitor's own, then in the cluster's scope those of the others. */
static json_t *active_alerts(const struct request *request)
{
	const struct monitor *monitor = request->monitor;
	json_t *alerts = json_array();
	const char *key;
	json_t *alert;

	json_object_foreach(monitor->alerts, key, alert)
		json_array_append(alerts, alert);
	json_object_foreach(request->ledger->by_node ? monitor->cluster.alerts : NULL, key, alert)
		if (strcmp(json_text(alert, "monitor"), monitor->host) != 0)
			json_array_append(alerts, alert);
	return alerts;
}

static json_t *route_status(struct request *request)
{
	const struct monitor *monitor = request->monitor;
	const struct fabric *subnet = monitor->fabrics[FABRIC_SUBNET];
	json_t *alerts = active_alerts(request);
	json_t *status = json_pack(
		"{ss ss sf sf sb sI sI s{ss? ss? ss?} so}", "release", PACKAGE_VERSION, "host",
		monitor->host, "time", wall_seconds(), "interval", monitor->options.interval,
		"has_cluster", monitor->options.prometheus != NULL, "alerts",
		json_count(json_array_size(alerts)), "refused_files",
		json_count(monitor->sampler.refused), "problems", "sweep", monitor->sweep_problem,
		"cluster", unless_empty(monitor->cluster.problem), "history",
		unless_empty(history_problem(monitor->history)), "subnet",
		subnet ? json_pack("{si si sf sf}", "nodes", subnet->node_count, "host_ports",
				   subnet->host_count, "swept_at", subnet->swept_at,
				   "sweep_seconds", subnet->sweep_seconds)
		       : json_null());

	json_decref(alerts);
	return status;
}

static json_t *route_alerts(struct request *request)
{
	return json_pack("{so so}", "active", active_alerts(request), "past",
			 history_list(request->monitor->history, RECORD_ALERT, PAST_ALERTS_LISTED));
}

static double parse_time(const char *text, double otherwise)
{
	char *end;
	const double time = strtod(text, &end);

	if (!*text)
		return otherwise;
	return !*end && time >= 0 && time < TIME_MAX ? time : UNKNOWN;
}

static json_t *route_history(struct request *request)
{
	struct monitor *monitor = request->monitor;
	const char *subject = parameter(request, "subject");
	const double to = parse_time(parameter(request, "to"), wall_seconds());
	const double from = parse_time(parameter(request, "from"), to - DEFAULT_RANGE_SECONDS);
	char problem[PROBLEM_MAX];
	enum series series = 0;
	json_t *points;

	while (series < SERIES_KINDS &&
	       strcmp(parameter(request, "series"), series_names[series]) != 0)
		series++;
	if (series == SERIES_KINDS)
		return refuse(request, MHD_HTTP_BAD_REQUEST,
			      "series must be job, rank, node, port or adapter");
	if (!(from < to))
		return refuse(request, MHD_HTTP_BAD_REQUEST,
			      "from and to must be seconds since 1970, in that order");
	if (to - from > HISTORY_RANGE_MAX)
		return refuse(request, MHD_HTTP_BAD_REQUEST, "a range may be at most 366 days");
	if (request->ledger->by_node && (series == SERIES_JOB || series == SERIES_NODE)) {
		pthread_mutex_unlock(&monitor->lock);
		points = prometheus_points(monitor->options.prometheus, series, subject, from, to,
					   problem);
		pthread_mutex_lock(&monitor->lock);
		if (!points)
			return refuse(request, MHD_HTTP_BAD_GATEWAY, problem);
	} else {
		points = history_points(monitor->history, series, subject, from, to);
	}
	return json_pack("{sf sf s[sssss] so}", "from", from, "to", to, "columns", "time",
			 "tx_rate", "rx_rate", "congestion_rate", "error_rate", "points", points);
}

static const struct {
	const char *name;
	json_t *(*answer)(struct request *request);
} routes[] = {
	{"status", route_status}, {"jobs", route_jobs},	      {"job", route_job},
	{"rank", route_rank},	  {"nodes", route_nodes},     {"node", route_node},
	{"link", route_link},	  {"route", route_route},     {"topology", route_topology},
	{"alerts", route_alerts}, {"history", route_history},
};

static json_t *dispatch(struct request *request, const char *route)
{
	const struct monitor *monitor = request->monitor;
	const char *scope = parameter(request, "scope");
	const bool cluster = !strcmp(scope, "cluster");

	if (*scope && !cluster && strcmp(scope, "node") != 0)
		return refuse(request, MHD_HTTP_BAD_REQUEST, "scope must be node or cluster");
	if (cluster && !monitor->options.prometheus)
		return refuse(request, MHD_HTTP_NOT_FOUND,
			      "this monitor was started without --prometheus");
	request->ledger = cluster ? &monitor->cluster.ledger : &monitor->sampler.ledger;
	for (size_t i = 0; i < ol_count_of(routes); i++)
		if (!strcmp(route, routes[i].name))
			return routes[i].answer(request);
	return refuse(request, MHD_HTTP_NOT_FOUND, "there is no such route");
}

char *api_answer(struct request *request, const char *route)
{
	request->status = MHD_HTTP_OK;
	/* Held to the end, since an answer may share values with the monitor. */
	pthread_mutex_lock(&request->monitor->lock);
	json_t *answer = dispatch(request, route);
	json_object_set_new(answer, "version", json_integer(API_VERSION));
	char *text = json_dumps(answer, JSON_COMPACT | JSON_REAL_PRECISION(13));
	json_decref(answer);
	pthread_mutex_unlock(&request->monitor->lock);
	return text;
}
