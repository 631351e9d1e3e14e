#include "util/onload-monitor/alerts.h"

#include <inttypes.h>
#include <stdio.h>

#include "util/onload-monitor/blame.h"
#include "util/onload-monitor/history/history.h"

/* One rank that hangs soon stops all the others, which need not each be listed. */
#define RANK_ALERTS_PER_JOB 16
#define RANK_ALERTS_MAX 1024
#define CABLE_NAME_MAX (2 * PORT_NAME_MAX + 8)

struct review {
	const struct monitor *monitor;
	json_t *alerts;
};

/*
 * Takes `text`, which becomes a Prometheus label and so holds nothing that changes while the alert
 * lasts: that goes in `value`. Jobs that an alert has named stay named.
 */
static json_t *raise_alert(struct review *review, const char *kind, const char *subject,
			   double value, json_t *text)
{
	char key[2 * PORT_ID_MAX + JOB_KEY_MAX];

	snprintf(key, sizeof(key), "%s %s", kind, subject);
	json_t *alert = json_incref(json_object_get(review->monitor->alerts, key));
	if (!alert)
		alert = json_pack("{ss ss ss sf s[]}", "kind", kind, "subject", subject, "monitor",
				  review->monitor->host, "raised", wall_seconds(), "jobs");
	json_object_set_new(alert, "text", text);
	json_object_set_new(alert, "value", json_measure(value));
	json_object_set_new(review->alerts, key, alert);
	return alert;
}

static const char *cable_name(const struct fabric *fabric, int port, char name[CABLE_NAME_MAX])
{
	char near[PORT_NAME_MAX];
	char far[PORT_NAME_MAX];
	const int peer = fabric->ports[port].peer;

	port_name(fabric, port, near);
	if (peer == NONE)
		snprintf(name, CABLE_NAME_MAX, "%s", near);
	else
		snprintf(name, CABLE_NAME_MAX, "%s (to %s)", near, port_name(fabric, peer, far));
	return name;
}

/* Takes `text`, and adds the alert to the port's own list. */
static void raise_on_port(struct review *review, const struct fabric *fabric, int port,
			  json_t **list, const char *kind, double value, json_t *text)
{
	char id[PORT_ID_MAX];
	char name[CABLE_NAME_MAX];
	json_t *alert = raise_alert(
		review, kind, port_id(fabric, port, id), value,
		json_sprintf("%s %s", cable_name(fabric, port, name), json_string_value(text)));

	json_decref(text);
	json_object_set_new(alert, "port", json_string(id));
	if (!*list)
		*list = json_array();
	json_array_append(*list, alert);
}

static json_t *list_counters(const char *before, uint32_t mask)
{
	char names[COUNTERS * 24] = "";

	for (enum counter_name name = 0; name < COUNTERS; name++)
		if (mask & 1U << name)
			snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s%s",
				 *names ? ", " : "", counter_types[name].name);
	return json_sprintf("%s: %s", before, names);
}

static uint32_t congested_counters(const struct port_counters *counters, double wait_threshold)
{
	/* Any discard is a lost packet, whereas RoCE sends a few notices in normal running. */
	const double thresholds[COUNTERS] = {
		[COUNTER_TX_WAIT] = wait_threshold,
		[COUNTER_CONGESTION_NOTICES] = 1000,
	};
	uint32_t mask = 0;

	for (enum counter_name name = 0; name < COUNTERS; name++)
		if (counter_types[name].meaning == MEANS_CONGESTION &&
		    counter_rate(counters, name) > thresholds[name])
			mask |= 1U << name;
	return mask;
}

static uint32_t saturated_counters(const struct port_counters *counters)
{
	uint32_t mask = 0;

	for (enum counter_name name = 0; name < COUNTERS; name++)
		if (counters->each[name].known && counters->each[name].saturated &&
		    counter_types[name].meaning == MEANS_DAMAGE)
			mask |= 1U << name;
	return mask;
}

/* What both ends of a cable see is told once, by the first end that is known. */
static bool speaks_for_cable(const struct fabric *fabric, int index)
{
	const struct port *port = &fabric->ports[index];

	return port->peer == NONE ||
	       (port->state != PORT_UNKNOWN &&
		(index < port->peer || fabric->ports[port->peer].state == PORT_UNKNOWN));
}

/* Returns the port's alerts, or NULL. */
static json_t *review_port(struct review *review, const struct fabric *fabric, int index)
{
	const struct options *options = &review->monitor->options;
	const struct port *port = &fabric->ports[index];
	const struct port_counters *counters = &port->counters;
	const uint32_t congested = congested_counters(counters, (double)options->wait_threshold);
	const uint32_t saturated = saturated_counters(counters);
	json_t *list = NULL;

	if (port->cabled_at > 0 && port->state != PORT_ACTIVE && speaks_for_cable(fabric, index))
		raise_on_port(
			review, fabric, index, &list, "link_down", 1,
			json_string(port->state == PORT_TRAINED ? "is not active" : "is down"));
	if (port_is_narrow(port) && speaks_for_cable(fabric, index))
		raise_on_port(
			review, fabric, index, &list, "link_narrow", port->lanes,
			json_sprintf("runs on %u of %u lanes", port->lanes, port->expected_lanes));
	if (counters->damage >= options->error_threshold)
		raise_on_port(review, fabric, index, &list, "errors", (double)counters->damage,
			      list_counters("has errors", counters->damaged));
	if (congested && port->state == PORT_ACTIVE)
		raise_on_port(review, fabric, index, &list, "congestion",
			      counters_rate_of(counters, MEANS_CONGESTION),
			      list_counters("is congested", congested));
	if (saturated)
		raise_on_port(review, fabric, index, &list, "saturated", 1,
			      list_counters("counts no more errors until it is reset", saturated));
	return list;
}

static void review_fabric(struct review *review, const struct fabric *fabric)
{
	json_t **alerts = allocate((size_t)fabric->port_count, sizeof(json_t *));
	bool any = false;

	for (int i = 0; i < fabric->port_count; i++) {
		alerts[i] = port_is_watched(fabric, i) ? review_port(review, fabric, i) : NULL;
		any |= alerts[i] != NULL;
	}
	if (any)
		blame_crossing_jobs(review->monitor, fabric, alerts);
	for (int i = 0; i < fabric->port_count; i++)
		json_decref(alerts[i]);
	free(alerts);

	for (int i = 0; i < fabric->node_count; i++) {
		const struct node *node = &fabric->nodes[i];
		char guid[17];

		if (!node->is_switch || !node->silent)
			continue;
		snprintf(guid, sizeof(guid), "%016" PRIx64, node->guid);
		raise_alert(review, "unreachable", guid, 1,
			    json_sprintf("switch %s does not answer, so its counters are unknown",
					 node->name));
	}
}

/* Takes `text`. Such an alert is shown only to those who may see the job. */
static json_t *raise_on_rank(struct review *review, const struct rank *rank, const char *kind,
			     double value, json_t *text)
{
	const struct job *job = rank->job;
	const bool numbered = rank->key.number >= 0;
	const int number = numbered ? rank->key.number : rank->key.pid;
	char subject[JOB_KEY_MAX + OL_STATS_HOST_MAX + 32];

	snprintf(subject, sizeof(subject), "%s/%s/%d", job->key, rank->key.host, number);
	json_t *alert =
		raise_alert(review, kind, subject, value,
			    json_sprintf("%s %d of job %s on %s %s", numbered ? "rank" : "process",
					 number, job->id, rank->key.host, json_string_value(text)));
	json_decref(text);
	json_object_set_new(alert, "user", json_string(job->user));
	json_object_set_new(alert, numbered ? "rank" : "pid", json_integer(number));
	blame_job(alert, job, NULL);
	return alert;
}

static json_t *raise_stall(struct review *review, const struct rank *rank)
{
	const struct wait *wait = &rank->levels.wait;
	json_t *alert = raise_on_rank(
		review, rank, "stalled", wait->seconds,
		json_sprintf("waits%s%s%s%s", wait->in_call ? " in " : "",
			     wait->in_call ? mpi_functions[rank->levels.call].name : "",
			     *wait->text ? " for " : "", wait->text));

	json_object_set_new(alert, "in_collective", json_boolean(wait->collective));
	return alert;
}

/* In the order in which they are listed: ranks in a collective wait for one that is at fault. */
enum trouble {
	STALLED,
	LOST_PEER,
	STALLED_IN_COLLECTIVE,
	TROUBLES,
};

static bool has_trouble(const struct monitor *monitor, const struct rank *rank,
			enum trouble trouble)
{
	if (trouble == LOST_PEER)
		return rank->lost_peer_at && ledger_age(&monitor->sampler.ledger,
							rank->lost_peer_at) < DAMAGE_HELD_SECONDS;
	return rank->levels.wait.seconds >= monitor->options.stall_threshold &&
	       rank->levels.wait.collective == (trouble == STALLED_IN_COLLECTIVE);
}

/*
 * Raises at most `room` alerts, and returns how many. The last one counts those that are left out.
 */
static unsigned review_job(struct review *review, const struct job *job, unsigned room)
{
	json_t *last = NULL;
	unsigned count = 0;

	for (enum trouble trouble = 0; trouble < TROUBLES; trouble++) {
		for_each_item(const struct rank, rank, job->ranks) {
			if (!has_trouble(review->monitor, rank, trouble) || count++ >= room)
				continue;
			last = trouble == LOST_PEER
				       ? raise_on_rank(review, rank, "peer_failed",
						       (double)rank->counters.peer_failures,
						       json_string("has lost a peer"))
				       : raise_stall(review, rank);
			json_object_del(last, "more_alerts");
		}
	}
	if (count > room)
		json_object_set_new(last, "more_alerts", json_integer(count - room));
	return ol_min(count, room);
}

/* One failed port displaces most of a job's ranks, so the job has one alert. */
static void review_paths(struct review *review, const struct job *job)
{
	uint64_t peers = 0;

	for_each_item(const struct rank, rank, job->ranks)
		peers += rank->levels.displaced_peers;
	if (!peers)
		return;
	json_t *alert =
		raise_alert(review, "worse_path", job->key, (double)peers,
			    json_sprintf("job %s runs on a worse path than its best", job->id));

	json_object_set_new(alert, "user", json_string(job->user));
	blame_job(alert, job, NULL);
}

/*
 * Until the first sweep, nothing says that an earlier monitor's alerts on the subnet have cleared.
 */
static void hold_subnet_alerts(struct review *review)
{
	const struct monitor *monitor = review->monitor;
	const char *key;
	json_t *alert;

	json_object_foreach(monitor->alerts, key, alert)
		if (!json_object_get(alert, "user") &&
		    fabric_find_port(monitor->fabrics[FABRIC_LOCAL], json_text(alert, "port")) ==
			    NONE)
			json_object_set(review->alerts, key, alert);
}

static void store_alerts(struct monitor *monitor, json_t *active)
{
	const char *key;
	json_t *alert;

	history_begin(monitor->history);
	json_object_foreach(monitor->alerts, key, alert) {
		if (!json_object_get(active, key)) {
			json_object_set_new(alert, "cleared", json_real(wall_seconds()));
			history_keep(monitor->history, RECORD_ALERT, key, alert, NULL);
		}
	}
	history_save(monitor->history, STATE_ALERTS, "", "", json_incref(active));
	history_commit(monitor->history);
}

void alerts_restore(struct monitor *monitor)
{
	json_t *found = history_load(monitor->history, STATE_ALERTS, "", NULL);

	monitor->alerts = json_incref(json_array_get(found, 0));
	json_decref(found);
}

void alerts_update(struct monitor *monitor)
{
	struct review review = {monitor, json_object()};
	unsigned in_all = 0;

	if (monitor->options.sweep && !monitor->options.forget_fabric &&
	    !monitor->fabrics[FABRIC_SUBNET])
		hold_subnet_alerts(&review);
	for (enum fabric_kind kind = 0; kind < FABRICS; kind++)
		if (monitor->fabrics[kind])
			review_fabric(&review, monitor->fabrics[kind]);
	/* Each job gets one alert, however many the others have. */
	for_each_item(const struct job, job, monitor->sampler.ledger.jobs) {
		in_all += review_job(&review, job,
				     in_all < RANK_ALERTS_MAX ? RANK_ALERTS_PER_JOB : 1);
		review_paths(&review, job);
	}
	if (json_object_size(monitor->alerts) || json_object_size(review.alerts))
		store_alerts(monitor, review.alerts);
	json_decref(monitor->alerts);
	monitor->alerts = review.alerts;
}
