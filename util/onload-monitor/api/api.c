#include "util/onload-monitor/api/api.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/parse.h"
#include "config.h"
#include "util/onload-monitor/prometheus.h"

#define DEFAULT_LIMIT 200
#define LIMIT_MAX 10000
#define DEFAULT_RANGE_SECONDS 900
#define TIME_MAX 1e11

const char *parameter(const struct request *request, const char *name)
{
	const char *value =
		MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);

	return value ? value : "";
}

const char *typed_parameter(const struct request *request, const char *name, char text[TYPED_MAX])
{
	snprintf(text, TYPED_MAX, "%s", parameter(request, name));
	return ol_trim(text);
}

json_t *view_page(const struct request *request, size_t total)
{
	return json_pack("{sI sI sI}", "total", json_count(total), "offset",
			 json_count(request->selection.offset), "limit",
			 json_count(request->selection.limit));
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

static void add_alerts(const struct request *request, json_t *alerts, bool in_collective)
{
	const struct monitor *monitor = request->monitor;
	const char *key;
	json_t *alert;

	json_object_foreach(monitor->alerts, key, alert)
		if (json_is_true(json_object_get(alert, "in_collective")) == in_collective)
			viewer_add_alert(&request->viewer, alerts, alert);
	json_object_foreach(request->ledger->by_node ? monitor->cluster.alerts : NULL, key, alert)
		if (json_is_true(json_object_get(alert, "in_collective")) == in_collective &&
		    strcmp(json_text(alert, "monitor"), monitor->host) != 0)
			viewer_add_alert(&request->viewer, alerts, alert);
}

/* This monitor's own, then in the cluster's scope the others'. Ranks in a collective come last. */
static json_t *active_alerts(const struct request *request)
{
	json_t *alerts = json_array();

	add_alerts(request, alerts, false);
	add_alerts(request, alerts, true);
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

	json_object_update_new(
		status,
		json_pack("{sf so ss?}", "sampled_at",
			  steady_to_wall((double)monitor->sampler.ledger.sampled_at / OL_SECOND),
			  "cluster_read_at",
			  json_measure(monitor->cluster.read_at > 0 ? monitor->cluster.read_at
								    : UNKNOWN),
			  "only_user", request->selection.user));
	json_decref(alerts);
	return status;
}

static json_t *route_alerts(struct request *request)
{
	size_t total;
	json_t *kept =
		history_list(request->monitor->history, RECORD_ALERT, &request->selection, &total);
	json_t *past = json_array();
	size_t index;
	json_t *alert;

	json_array_foreach(kept, index, alert)
		viewer_add_alert(&request->viewer, past, alert);
	json_decref(kept);
	return json_pack("{so so so}", "active", active_alerts(request), "past", past, "page",
			 view_page(request, total));
}

static double parse_time(const char *text, double otherwise)
{
	char *end;
	const double time = strtod(text, &end);

	if (!*text)
		return otherwise;
	return !*end && time >= 0 && time < TIME_MAX ? time : UNKNOWN;
}

/* A rank's subject is its job's key and one more part. */
static double began(const struct request *request, enum series series, const char *subject,
		    double to)
{
	const char *last_part = strrchr(subject, '/');
	char key[JOB_KEY_MAX];

	if (!last_part || (series != SERIES_JOB && series != SERIES_RANK))
		return 0;
	clean_text(key, sizeof(key), subject,
		   series == SERIES_RANK ? (size_t)(last_part - subject) : sizeof(key));
	return job_start(request, key, fmin(request->at, to));
}

/* NULL, with `problem` filled, if Prometheus fails. */
static json_t *find_points(struct request *request, enum series series, double from, double to,
			   char problem[PROBLEM_MAX])
{
	struct monitor *monitor = request->monitor;
	const struct viewer *viewer = &request->viewer;
	const char *subject = parameter(request, "subject");
	char own[USER_NAME_MAX + OL_STATS_HOST_MAX];

	if ((series == SERIES_JOB || series == SERIES_RANK) && !viewer_sees_key(viewer, subject))
		return json_array();
	if (request->ledger->by_node && (series == SERIES_JOB || series == SERIES_NODE)) {
		pthread_mutex_unlock(&monitor->lock);
		json_t *points = prometheus_points(monitor->options.prometheus, series, subject,
						   request->selection.user, from, to, problem);
		pthread_mutex_lock(&monitor->lock);
		return points;
	}
	if (series == SERIES_NODE && !viewer->sees_all && !viewer->runs_monitor) {
		snprintf(own, sizeof(own), "%s/%s", viewer->user, subject);
		subject = own;
	}
	return history_points(monitor->history, series, subject, from, to,
			      began(request, series, subject, to));
}

static json_t *route_history(struct request *request)
{
	const double to = parse_time(parameter(request, "to"), wall_seconds());
	const double from = parse_time(parameter(request, "from"), to - DEFAULT_RANGE_SECONDS);
	char problem[PROBLEM_MAX];
	enum series series = 0;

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
	json_t *points = find_points(request, series, from, to, problem);
	if (!points)
		return refuse(request, MHD_HTTP_BAD_GATEWAY, problem);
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

static bool parse_selection(struct request *request)
{
	const char *offset_text = parameter(request, "offset");
	const char *limit_text = parameter(request, "limit");
	uint64_t offset = 0;
	uint64_t limit = DEFAULT_LIMIT;

	if ((*offset_text && !ol_parse_number(offset_text, INT32_MAX, &offset)) ||
	    (*limit_text && !ol_parse_number(limit_text, LIMIT_MAX, &limit)))
		return false;
	request->selection = (struct selection){
		.user = request->viewer.sees_all ? NULL : request->viewer.user,
		.find = typed_parameter(request, "find", request->find),
		.offset = offset,
		.limit = limit,
	};
	return true;
}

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
	if (!parse_selection(request))
		return refuse(request, MHD_HTTP_BAD_REQUEST,
			      "offset and limit must be whole numbers, and limit at most 10000");
	request->at = parse_time(parameter(request, "at"), TIME_MAX);
	if (isnan(request->at))
		return refuse(request, MHD_HTTP_BAD_REQUEST, "at must be seconds since 1970");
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
