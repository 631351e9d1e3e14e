#include "util/onload-monitor/prometheus.h"

#include <curl/curl.h>

#include "base/clock.h"
#include "base/parse.h"
#include "util/onload-monitor/jobs/describe.h"
#include "util/onload-monitor/metrics.h"

#define ANSWER_MAX (32 * OL_MIB)
#define TIMEOUT_SECONDS 10L
#define RANGE_POINTS 300

/* Holds at least two scrapes at the interval of deploy/prometheus.yml, even if one was missed. */
#define RATE_SECONDS 60
#define TEXT_OF(number) #number
#define WINDOW(seconds) "[" TEXT_OF(seconds) "s]"
#define RATE_OF(metric) "(rate(" #metric WINDOW(RATE_SECONDS) "))"

static size_t take_answer(char *data, size_t size, size_t count, void *stream)
{
	return (size_t)ftell(stream) + count > ANSWER_MAX ? 0 : fwrite(data, size, count, stream);
}

static json_t *fail(char problem[PROBLEM_MAX], const char *cause)
{
	char text[PROBLEM_MAX];

	snprintf(text, sizeof(text), "cannot read from Prometheus: %s", cause);
	clean_text(problem, PROBLEM_MAX, text, sizeof(text));
	return NULL;
}

static json_t *parse_answer(const char *text, size_t size, char problem[PROBLEM_MAX])
{
	json_t *answer = json_loadb(text, size, 0, NULL);
	json_t *result = json_object_get(json_object_get(answer, "data"), "result");

	if (json_is_array(result))
		json_incref(result);
	else
		result = fail(problem, *json_text(answer, "error")
					       ? json_text(answer, "error")
					       : "the answer is not a query's result");
	json_decref(answer);
	return result;
}

/* Returns the array of series. `request` is a path with any parameters but the query. */
static json_t *ask(const char *url, const char *request, const char *query,
		   char problem[PROBLEM_MAX])
{
	CURL *curl = curl_easy_init();
	char *text = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&text, &size);
	char *escaped = curl_easy_escape(curl, query, 0);
	const int slash = url[strlen(url) - 1] == '/';
	json_t *address = json_sprintf("%.*s/api/v1/%squery=%s", (int)strlen(url) - slash, url,
				       request, escaped ? escaped : "");
	CURLcode code = CURLE_OUT_OF_MEMORY;

	if (curl && stream) {
		curl_easy_setopt(curl, CURLOPT_URL, json_string_value(address));
		curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
		curl_easy_setopt(curl, CURLOPT_NETRC, (long)CURL_NETRC_OPTIONAL);
		curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_SECONDS);
		curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_answer);
		curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream);
		code = curl_easy_perform(curl);
	}
	if (stream)
		fclose(stream);
	json_t *result = code == CURLE_OK	     ? parse_answer(text, size, problem)
			 : code == CURLE_WRITE_ERROR ? fail(problem, "the answer exceeds 32 MiB")
						     : fail(problem, curl_easy_strerror(code));
	free(text);
	json_decref(address);
	curl_free(escaped);
	curl_easy_cleanup(curl);
	return result;
}

/* Of Prometheus's [time, "number"]. */
static double value_of(const json_t *sample)
{
	const char *text = json_string_value(json_array_get(sample, 1));

	return text ? strtod(text, NULL) : UNKNOWN;
}

static uint64_t to_count(double value)
{
	return value > 0 && value < 0x1p63 ? (uint64_t)value : 0;
}

static double to_time(double value)
{
	return value > 0 && value < 0x1p40 ? value : 0;
}

/* A process is reported twice if both root and its owner run a monitor, so nothing is summed. */
static void keep_largest(uint64_t *count, double value)
{
	*count = ol_max(*count, to_count(value));
}

/* One series of an answer. Whoever can be scraped chooses its labels, so they are checked. */
struct series_value {
	struct cluster *cluster;
	const json_t *labels;
	double value;
};

static int choice_of(const struct series_value *series, const char *label, const char *const *names,
		     int count)
{
	for (int i = 0; i < count; i++)
		if (!strcmp(json_text(series->labels, label), names[i]))
			return i;
	return NONE;
}

static bool label_is(const struct series_value *series, const char *label, const char *value)
{
	return !strcmp(json_text(series->labels, label), value);
}

static int32_t number_of(const struct series_value *series, const char *label, int32_t otherwise)
{
	uint64_t number;

	return ol_parse_number(json_text(series->labels, label), INT32_MAX, &number)
		       ? (int32_t)number
		       : otherwise;
}

static void copy_label(char *text, size_t size, const struct series_value *series,
		       const char *label)
{
	clean_text(text, size, json_text(series->labels, label), size);
}

/*
 * Unless told to `add`, NULL for a node that is unknown or not there: rates outlive their series.
 */
static struct rank *node_of(const struct series_value *series, bool add)
{
	struct ledger *ledger = &series->cluster->ledger;
	const char *user = json_text(series->labels, "user");
	const char *id = json_text(series->labels, "job_id");
	struct rank_key key = {.number = -1};
	char name[JOB_KEY_MAX];

	copy_label(key.host, sizeof(key.host), series, "host");
	if (add)
		return job_rank(ledger_job(ledger, user, id), &key);
	const struct job *job = ledger_find(ledger, job_key(name, user, id));
	struct rank *node = job ? job_find_rank(job, &key) : NULL;
	return node && node->heard ? node : NULL;
}

static void take_start(struct rank *node, const struct series_value *series)
{
	struct job *job = node->job;

	copy_label(job->name, sizeof(job->name), series, "name");
	copy_label(job->launcher, sizeof(job->launcher), series, "launcher");
	job->size = number_of(series, "size", -1);
	if (job->started <= 0 || series->value < job->started)
		job->started = to_time(series->value);
	/* Until Prometheus has two scrapes. */
	node->levels.tx_rate = node->levels.rx_rate = UNKNOWN;
}

static void take_traffic(struct rank *node, const struct series_value *series, const char *name)
{
	const int link = choice_of(series, "link", link_names, OL_STATS_LINKS);
	const int class = choice_of(series, "class", class_names, OL_CLASSES);

	if (link == NONE)
		return;
	struct ol_stats_totals *totals = &node->counters.links[link];
	struct ol_stats_flow *flows = label_is(series, "direction", "rx") ? totals->rx : totals->tx;
	if (!strcmp(name, "onload_job_rdma_operations_total"))
		keep_largest(&totals->rdma_operations, series->value);
	else if (class != NONE && !strcmp(name, "onload_job_bytes_total"))
		keep_largest(&flows[class].bytes, series->value);
	else if (class != NONE && !strcmp(name, "onload_job_messages_total"))
		keep_largest(&flows[class].messages, series->value);
}

static void take_rail(struct rank *node, const struct series_value *series)
{
	uint64_t *bytes = rail_bytes(&node->rails, json_text(series->labels, "rail"));

	if (bytes)
		keep_largest(bytes, series->value);
}

static void take_mpi(const struct series_value *series)
{
	const char *name = json_text(series->labels, "__name__");
	struct rank *node = node_of(series, false);

	for (unsigned i = 0; node && i < PROFILE_FUNCTION_COUNT; i++) {
		struct profile_counts *counts = &node->counters.functions[i];

		if (!label_is(series, "function", mpi_functions[i].name))
			continue;
		if (!strcmp(name, "onload_mpi_calls_total"))
			keep_largest(&counts->calls, series->value);
		else if (!strcmp(name, "onload_mpi_bytes_total"))
			keep_largest(&counts->bytes, series->value);
		else
			keep_largest(&counts->nanoseconds, series->value * OL_SECOND);
	}
}

static void take_job_value(const struct series_value *series)
{
	const char *name = json_text(series->labels, "__name__");
	const int fallback = choice_of(series, "fallback", fallback_names, OL_FALLBACKS);
	const bool silent = label_is(series, "silent", "true");
	struct rank *node = node_of(series, true);

	/* One of a node's two monitors may still answer, and its series come first. */
	if (silent && node->heard)
		return;
	node->heard = !silent;
	if (!strcmp(name, "onload_job_start_time_seconds"))
		take_start(node, series);
	else if (!strcmp(name, "onload_job_end_time_seconds"))
		node->job->ended = fmax(node->job->ended, to_time(series->value));
	else if (!strcmp(name, "onload_job_stalled_seconds"))
		node->levels.wait.seconds = fmax(node->levels.wait.seconds, to_time(series->value));
	else if (!strcmp(name, "onload_job_ranks"))
		node->levels.processes = ol_max(node->levels.processes, to_count(series->value));
	else if (!strcmp(name, "onload_job_rail_bytes_total"))
		take_rail(node, series);
	else if (fallback != NONE)
		keep_largest(&node->counters.fallbacks[fallback], series->value);
	else
		take_traffic(node, series, name);
	for (const struct job_metric *metric = job_metrics; metric->name; metric++)
		if (!strcmp(name, metric->name))
			keep_largest(job_metric_in(node, metric), series->value);
}

static void take_job_rate(const struct series_value *series)
{
	struct rank *node = node_of(series, false);

	if (node)
		*(label_is(series, "direction", "rx") ? &node->levels.rx_rate
						      : &node->levels.tx_rate) = series->value;
}

static struct flow *flow_of(const struct series_value *series)
{
	const int link = choice_of(series, "link", link_names, OL_STATS_LINKS);
	struct rank *node = node_of(series, false);
	struct flow_key key = {
		.peer = {.rank = -1, .lid = (uint32_t)number_of(series, "peer_lid", 0)},
		.local_lid = (uint32_t)number_of(series, "lid", 0),
		.link = (uint32_t)link,
	};

	copy_label(key.peer.host, sizeof(key.peer.host), series, "peer_host");
	return link == NONE || !node ? NULL : rank_flow(node, &key);
}

static double *pace_of(struct flow *flow, const struct series_value *series)
{
	return label_is(series, "transfer", "pull") ? &flow->tx_pace.pulled : &flow->tx_pace.pushed;
}

static void take_pair(const struct series_value *series)
{
	struct flow *flow = flow_of(series);
	const bool pulled = label_is(series, "transfer", "pull");

	if (flow) {
		keep_largest(&flow->totals.tx[pulled ? OL_CLASS_READ : OL_CLASS_MSG].bytes,
			     series->value);
		*pace_of(flow, series) = UNKNOWN;
	}
}

static void take_pair_rate(const struct series_value *series)
{
	struct flow *flow = flow_of(series);

	if (flow)
		*pace_of(flow, series) = series->value;
}

static void take_alert(const struct series_value *series)
{
	static const char *const copied[] = {"monitor", "kind", "subject", "text"};
	char texts[ol_count_of(copied)][3 * PORT_NAME_MAX];
	char key[sizeof(texts)];

	for (size_t i = 0; i < ol_count_of(copied); i++)
		copy_label(texts[i], sizeof(texts[i]), series, copied[i]);
	snprintf(key, sizeof(key), "%s %s %s", texts[0], texts[1], texts[2]);
	json_t *alert = json_member(series->cluster->alerts, key, json_object);
	for (size_t i = 0; i < ol_count_of(copied); i++)
		json_object_set_new(alert, copied[i], json_string(texts[i]));
	json_object_set_new(alert, "raised", json_measure(series->value));
	json_object_set_new(alert, "value", json_null());
	json_object_set_new(alert, "in_collective",
			    json_boolean(label_is(series, "in_collective", "true")));
	json_t *jobs = json_member(alert, "jobs", json_array);
	snprintf(key, sizeof(key), "%s/%s", json_text(series->labels, "user"),
		 json_text(series->labels, "job_id"));
	/* The subject of an alert about a rank starts with its job's key. */
	if (!strncmp(json_text(series->labels, "subject"), key, strlen(key))) {
		char user[USER_NAME_MAX];

		copy_label(user, sizeof(user), series, "user");
		json_object_set_new(alert, "user", json_string(user));
	}
	const struct job *job = ledger_find(&series->cluster->ledger, key);
	if (job)
		json_array_append_new(jobs, name_job(job));
}

#define ONCE_EACH "max by (job_id, user, host, link, class, direction) "
#define EACH_PAIR "max by (job_id, user, host, lid, peer_host, peer_lid, link, transfer) "

/* A large all-to-all has more pairs than an answer may hold. */
#define PAIRS_MAX 50000
#define TOP(count) "topk(" TEXT_OF(count) ", "
#define BUSIEST_PAIRS TOP(PAIRS_MAX) EACH_PAIR "(onload_pair_bytes_total))"

/* What monitors said last, if they cannot be scraped now. */
#define LAST_WORDS                                                                                 \
	"label_replace(last_over_time({__name__=~\"onload_job_(start_time_seconds|ranks|bytes_"    \
	"total)\"}[30m])"                                                                          \
	" unless on (job, instance) up == 1, \"silent\", \"true\", \"\", \"\")"

static const struct {
	const char *query;
	void (*take)(const struct series_value *series);
} questions[] = {
	{"{__name__=~\"onload_job_.+\"} != 0 or " LAST_WORDS, take_job_value},
	{"{__name__=~\"onload_mpi_.+\"} != 0", take_mpi},
	{"sum by (job_id, user, host, direction) (" ONCE_EACH RATE_OF(onload_job_bytes_total) ")",
	 take_job_rate},
	{BUSIEST_PAIRS, take_pair},
	{EACH_PAIR RATE_OF(onload_pair_bytes_total) " and " BUSIEST_PAIRS, take_pair_rate},
	{"onload_alert_start_time_seconds", take_alert},
};

static void doubt_node(struct rank *node)
{
	node->unknown |= node->levels.processes > 0;
	if (!node->unknown)
		return;
	node->levels =
		(struct levels){.tx_rate = UNKNOWN, .rx_rate = UNKNOWN, .wait.seconds = UNKNOWN};
	for_each_item(struct flow, flow, node->flows)
		flow->tx_pace = (struct pace){UNKNOWN, UNKNOWN};
}

void prometheus_doubt(struct cluster *cluster)
{
	for_each_item(struct job, job, cluster->ledger.jobs)
		for_each_item(struct rank, node, job->ranks)
			doubt_node(node);
}

/* False if the job is only a memory: it had ended before its monitors fell silent. */
static bool settle_job(struct job *job)
{
	bool is_current = false;

	job_sort_ranks(job);
	for_each_item(struct rank, node, job->ranks) {
		if (node->levels.processes)
			job->ended = 0;
		if (!node->heard)
			doubt_node(node);
		is_current |= node->heard || node->unknown;
	}
	return is_current;
}

void prometheus_read(const char *url, struct cluster *cluster)
{
	struct job *job;
	struct job *next;

	cluster->read_at = wall_seconds();
	cluster->ledger.by_node = true;
	cluster->alerts = json_object();
	for (size_t i = 0; i < ol_count_of(questions) && !*cluster->problem; i++) {
		json_t *result = ask(url, "query?", questions[i].query, cluster->problem);
		size_t index;
		json_t *series;

		json_array_foreach(result, index, series)
			questions[i].take(&(struct series_value){
				cluster,
				json_object_get(series, "metric"),
				value_of(json_object_get(series, "value")),
			});
		if (questions[i].take == take_pair)
			cluster->ledger.incomplete = json_array_size(result) >= PAIRS_MAX;
		json_decref(result);
	}
	HASH_ITER(hh, cluster->ledger.jobs, job, next)
		if (!settle_job(job))
			ledger_remove(&cluster->ledger, job);
}

/* The caller frees it. */
static char *make_range_query(enum series series, const char *subject, const char *only_user,
			      double step)
{
	char *query = NULL;
	size_t size;
	FILE *out = open_memstream(&query, &size);
	char user[USER_NAME_MAX];
	const size_t slash = strcspn(subject, "/");

	if (!out)
		return NULL;
	fputs("sum by (direction) (" ONCE_EACH "(rate(onload_job_bytes_total{", out);
	if (series == SERIES_JOB) {
		clean_text(user, sizeof(user), subject, slash);
		fputs("user=", out);
		metrics_quote(out, user);
		subject += slash + (subject[slash] == '/');
	}
	fputs(series == SERIES_JOB ? ",job_id=" : "host=", out);
	metrics_quote(out, subject);
	if (only_user) {
		fputs(",user=", out);
		metrics_quote(out, only_user);
	}
	fprintf(out, "}[%.0fs])))", fmax(step, RATE_SECONDS));
	fclose(out);
	return query;
}

json_t *prometheus_points(const char *url, enum series series, const char *subject,
			  const char *only_user, double from, double to, char problem[PROBLEM_MAX])
{
	const double step = ceil((to - from) / RANGE_POINTS);
	char *query = make_range_query(series, subject, only_user, step);
	char request[128];
	json_t *by_step[RANGE_POINTS + 1] = {0};
	size_t index;
	json_t *direction;

	snprintf(request, sizeof(request), "query_range?start=%.3f&end=%.3f&step=%.0f&", from, to,
		 step);
	json_t *result = query ? ask(url, request, query, problem) : fail(problem, "out of memory");
	free(query);
	if (!result)
		return NULL;
	json_array_foreach(result, index, direction) {
		const bool rx =
			!strcmp(json_text(json_object_get(direction, "metric"), "direction"), "rx");
		size_t i;
		json_t *sample;

		json_array_foreach(json_object_get(direction, "values"), i, sample) {
			const double time = json_number_value(json_array_get(sample, 0));
			const uint64_t at =
				ol_min(to_count(round((time - from) / step)), RANGE_POINTS);

			if (!by_step[at])
				by_step[at] = json_pack("[fnnnn]", time);
			json_array_set_new(by_step[at], 1 + rx, json_measure(value_of(sample)));
		}
	}
	json_decref(result);
	json_t *points = json_array();
	for (size_t at = 0; at < ol_count_of(by_step); at++)
		if (by_step[at])
			json_array_append_new(points, by_step[at]);
	return points;
}
