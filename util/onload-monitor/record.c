#include "util/onload-monitor/record.h"

#include "util/onload-monitor/api/api.h"
#include "util/onload-monitor/checkpoint.h"
#include "util/onload-monitor/fabric/saved.h"
#include "util/onload-monitor/history/history.h"
#include "util/onload-monitor/jobs/describe.h"

#define SUBJECT_MAX (JOB_KEY_MAX + 16)

/* Of a past job, the busiest. Its `port_count` still counts them all. */
#define PORTS_KEPT 512

static const char *subject_of(enum series series, const struct rank *rank, char text[SUBJECT_MAX])
{
	if (series == SERIES_JOB)
		return rank->job->key;
	if (series == SERIES_NODE)
		return rank->key.host;
	if (rank->key.number >= 0)
		snprintf(text, SUBJECT_MAX, "%s/%d", rank->job->key, rank->key.number);
	else
		snprintf(text, SUBJECT_MAX, "%s/pid%d", rank->job->key, rank->key.pid);
	return text;
}

static double rate_in(const json_t *sums, const char *key)
{
	const json_t *rate = json_object_get(sums, key);

	return json_is_number(rate) ? json_number_value(rate) : UNKNOWN;
}

static void add_rates(json_t *subjects, const char *subject, const struct rank *rank)
{
	json_t *sums = json_member(subjects, subject, json_object);

	json_add_rate(sums, "tx", rank->levels.tx_rate);
	json_add_rate(sums, "rx", rank->levels.rx_rate);
}

static void record_series(struct monitor *monitor, enum series series, double now)
{
	json_t *subjects = json_object();
	char text[SUBJECT_MAX];
	const char *subject;
	json_t *sums;

	for_each_item(const struct job, job, monitor->sampler.ledger.jobs) {
		const bool ended_before = !job->sources && job->ended < now;

		for_each_item(const struct rank, rank, ended_before ? NULL : job->ranks) {
			add_rates(subjects, subject_of(series, rank, text), rank);
			/* A node's sum tells of everybody's jobs, so each user has one too. */
			if (series == SERIES_NODE) {
				snprintf(text, sizeof(text), "%s/%s", job->user, rank->key.host);
				add_rates(subjects, text, rank);
			}
		}
	}
	if (json_object_size(subjects))
		history_tick(monitor->history, series, now);
	json_object_foreach(subjects, subject, sums)
		history_add(
			monitor->history, subject,
			(struct point){rate_in(sums, "tx"), rate_in(sums, "rx"), UNKNOWN, UNKNOWN});
	json_decref(subjects);
}

static void archive(struct monitor *monitor, struct job *job)
{
	const struct ledger *ledger = &monitor->sampler.ledger;

	/* What is kept must not look as if it still moved. */
	job_clear_levels(job);
	job_sort_ranks(job);
	checkpoint_ended(monitor, job);
	json_t *brief = describe_job(ledger, job, BRIEF);
	json_t *full = view_job(monitor, ledger, job);
	json_t *ports = json_object_get(full, "ports");
	while (json_array_size(ports) > PORTS_KEPT)
		json_array_remove(ports, json_array_size(ports) - 1);
	job->record = history_keep(monitor->history, RECORD_JOB, job->key, brief, full);
	json_decref(brief);
	json_decref(full);
	job->archived = true;
}

void record_jobs(struct monitor *monitor, double time, bool last)
{
	if (!monitor->sampler.ledger.jobs)
		return;
	history_begin(monitor->history);
	for (enum series series = SERIES_JOB; series <= SERIES_NODE; series++)
		record_series(monitor, series, time);
	checkpoint_running(monitor, last);
	for_each_item(struct job, job, monitor->sampler.ledger.jobs)
		if (!job->sources && !job->archived)
			archive(monitor, job);
	history_commit(monitor->history);
}

static const char *const fabric_keys[FABRICS] = {
	[FABRIC_SUBNET] = "subnet", [FABRIC_LOCAL] = "local"};

void record_fabric(struct monitor *monitor, const struct fabric *fabric)
{
	char id[PORT_ID_MAX];

	history_begin(monitor->history);
	if (fabric->port_count)
		history_tick(monitor->history, fabric->is_local ? SERIES_ADAPTER : SERIES_PORT,
			     fabric->swept_at);
	history_save(monitor->history, STATE_FABRIC,
		     fabric_keys[fabric->is_local ? FABRIC_LOCAL : FABRIC_SUBNET], "",
		     save_fabric(fabric));
	for (int i = 0; i < fabric->port_count; i++) {
		const struct port_counters *counters = &fabric->ports[i].counters;

		if (port_is_watched(fabric, i))
			history_add(monitor->history, port_id(fabric, i, id),
				    (struct point){
					    counter_rate(counters, COUNTER_TX_BYTES),
					    counter_rate(counters, COUNTER_RX_BYTES),
					    counters_rate_of(counters, MEANS_CONGESTION),
					    counters_rate_of(counters, MEANS_DAMAGE),
				    });
	}
	history_commit(monitor->history);
}

struct fabric *recall_fabric(struct monitor *monitor, enum fabric_kind kind)
{
	json_t *found = history_load(monitor->history, STATE_FABRIC, fabric_keys[kind], NULL);
	struct fabric *fabric =
		monitor->options.forget_fabric ? NULL : load_fabric(json_array_get(found, 0));

	json_decref(found);
	return fabric;
}
