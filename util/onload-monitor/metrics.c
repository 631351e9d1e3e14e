#include "util/onload-monitor/metrics.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/clock.h"
#include "stats/sum.h"

#define PAIRS_PER_USER 8192

#define COUNTER(field, help)                                                                       \
	{                                                                                          \
		"onload_job_" #field "_total", help, false, offsetof(struct counters, field)       \
	}
#define LEVEL(field, help)                                                                         \
	{                                                                                          \
		"onload_job_" #field, help, true, offsetof(struct levels, field)                   \
	}

const struct job_metric job_metrics[] = {
	COUNTER(resends, "Frames sent again."),
	COUNTER(stalls, "Times that sends began to wait for room."),
	COUNTER(peer_failures, "Peers declared dead."),
	COUNTER(frames_by_engine, "Protocol frames handled by the engine."),
	COUNTER(frames_by_caller, "Protocol frames handled by the application's threads."),
	COUNTER(engine_wakeups, "Times that an engine woke."),
	COUNTER(collectives, "Collectives that the provider has run, counted at each member."),
	COUNTER(collective_failures, "Of those, the ones that failed."),
	LEVEL(displaced_peers, "Peers that are reached over a worse path than their best."),
	LEVEL(buffer_bytes, "Memory held by links and stages."),
	LEVEL(pinned_bytes, "Memory registered with an adapter."),
	LEVEL(posted_receives, "Receives that wait for a message."),
	LEVEL(unexpected_messages, "Messages that wait for a receive."),
	LEVEL(unexpected_bytes, "Bytes that wait for a receive."),
	LEVEL(pending_operations, "Operations started and not complete."),
	{0},
};

uint64_t *job_metric_in(struct rank *rank, const struct job_metric *metric)
{
	char *base = metric->is_level ? (char *)&rank->levels : (char *)&rank->counters;

	return (uint64_t *)(void *)(base + metric->offset);
}

void metrics_quote(FILE *out, const char *text)
{
	putc_unlocked('"', out);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\' || *text == '\n')
			putc_unlocked('\\', out);
		putc_unlocked(*text == '\n' ? 'n' : *text, out);
	}
	putc_unlocked('"', out);
}

struct writer {
	FILE *out;
	const char *family;
	const struct rank *node; /* if not NULL, its job and host are the first labels */
};

static void begin_family(struct writer *writer, const char *name, const char *help)
{
	const bool counts = !strcmp(strrchr(name, '_'), "_total");

	fprintf(writer->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
		counts ? "counter" : "gauge");
	writer->family = name;
}

static void write_label(FILE *out, const char **separator, const char *name, const char *value)
{
	fprintf(out, "%s%s=", *separator, name);
	metrics_quote(out, value);
	*separator = ",";
}

/* The labels are names and values in turn. An unknown value is left out, never written as 0. */
__attribute__((sentinel)) static void write_sample(const struct writer *writer, double value, ...)
{
	const char *separator = "{";
	va_list labels;

	if (isnan(value))
		return;
	fputs(writer->family, writer->out);
	if (writer->node) {
		/* Prometheus keeps the label `job` for itself. */
		write_label(writer->out, &separator, "job_id", writer->node->job->id);
		write_label(writer->out, &separator, "user", writer->node->job->user);
		write_label(writer->out, &separator, "host", writer->node->key.host);
	}
	va_start(labels, value);
	for (const char *name; (name = va_arg(labels, const char *));)
		write_label(writer->out, &separator, name, va_arg(labels, const char *));
	va_end(labels);
	fprintf(writer->out, "%s %.17g\n", *separator == ',' ? "}" : "", value);
}

#define NUMBER_TEXT(number) number_text((char[24]){0}, number)

static const char *number_text(char text[24], int64_t number)
{
	snprintf(text, 24, "%" PRId64, number);
	return text;
}

/* Users choose their peers' names, and must not be able to flood Prometheus with them. */
static bool admit_pair(json_t *pairs_by_user, const struct rank *node, const struct flow_key *pair)
{
	if (rank_find_flow(node, pair))
		return true;
	json_add_count(pairs_by_user, node->job->user, 1);
	return json_integer_value(json_object_get(pairs_by_user, node->job->user)) <=
	       PAIRS_PER_USER;
}

/* Merges the ranks of each job on each host, and their peers likewise. */
static void sum_by_node(struct ledger *nodes, const struct ledger *ledger,
			const struct viewer *viewer)
{
	json_t *pairs_by_user = json_object();

	for_each_item(const struct job, job, ledger->jobs) {
		if (!viewer_sees(viewer, job->user))
			continue;
		struct job *sum = ledger_job(nodes, job->user, job->id);
		memcpy(sum->name, job->name, sizeof(sum->name));
		memcpy(sum->launcher, job->launcher, sizeof(sum->launcher));
		sum->size = job->size;
		sum->started = job->started;
		sum->ended = job->ended;
		for_each_item(const struct rank, rank, job->ranks) {
			struct rank_key key = {.number = -1};

			memcpy(key.host, rank->key.host, sizeof(key.host));
			struct rank *node = job_rank(sum, &key);
			add_rank(&node->counters, &node->levels, rank);
			for_each_rail(rail, &rank->rails)
				add_rail_bytes(&node->rails, rail->name, rail->bytes);
			for_each_item(const struct flow, flow, rank->flows) {
				struct flow_key pair = flow->key;

				pair.peer.rank = -1;
				if (!admit_pair(pairs_by_user, node, &pair))
					pair = (struct flow_key){.peer.rank = -1,
								 .link = pair.link};
				ol_stats_add_totals(&rank_flow(node, &pair)->totals, &flow->totals);
			}
		}
	}
	json_decref(pairs_by_user);
}

static void write_start(const struct writer *writer)
{
	const struct job *job = writer->node->job;

	write_sample(writer, job->started, "name", job->name, "launcher", job->launcher, "size",
		     NUMBER_TEXT(job->size), NULL);
}

static void write_ranks(const struct writer *writer)
{
	write_sample(writer, writer->node->levels.processes, NULL);
}

static void write_end(const struct writer *writer)
{
	write_sample(writer, writer->node->job->ended > 0 ? writer->node->job->ended : UNKNOWN,
		     NULL);
}

static void write_stall(const struct writer *writer)
{
	write_sample(writer, writer->node->levels.wait.seconds, NULL);
}

static void write_traffic(const struct writer *writer, bool bytes)
{
	for (unsigned link = 0; link < OL_STATS_LINKS; link++) {
		const struct ol_stats_totals *totals = &writer->node->counters.links[link];

		for (unsigned i = 0; i < 2 * OL_CLASSES; i++) {
			const struct ol_stats_flow flow = (i % 2 ? totals->rx : totals->tx)[i / 2];

			if (flow.messages)
				write_sample(writer, (double)(bytes ? flow.bytes : flow.messages),
					     "link", link_names[link], "class", class_names[i / 2],
					     "direction", i % 2 ? "rx" : "tx", NULL);
		}
	}
}

static void write_bytes(const struct writer *writer)
{
	write_traffic(writer, true);
}

static void write_messages(const struct writer *writer)
{
	write_traffic(writer, false);
}

static void write_rdma(const struct writer *writer)
{
	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		if (writer->node->counters.links[link].rdma_operations)
			write_sample(writer,
				     (double)writer->node->counters.links[link].rdma_operations,
				     "link", link_names[link], NULL);
}

static void write_fallbacks(const struct writer *writer)
{
	for (unsigned i = 0; i < OL_FALLBACKS; i++)
		write_sample(writer, (double)writer->node->counters.fallbacks[i], "fallback",
			     fallback_names[i], NULL);
}

static void write_rails(const struct writer *writer)
{
	for_each_rail(rail, &writer->node->rails)
		write_sample(writer, (double)rail->bytes, "rail", rail->name, NULL);
}

static void write_pairs(const struct writer *writer)
{
	for_each_item(const struct flow, flow, writer->node->flows) {
		const struct ol_stats_flow *tx = flow->totals.tx;
		const uint64_t bytes[2] = {pushed_bytes(tx), tx[OL_CLASS_READ].bytes};
		const uint64_t messages[2] = {
			ol_stats_all_classes(tx).messages - tx[OL_CLASS_READ].messages,
			tx[OL_CLASS_READ].messages,
		};

		for (unsigned pulled = 0; pulled < 2; pulled++)
			if (messages[pulled])
				write_sample(writer, (double)bytes[pulled], "lid",
					     NUMBER_TEXT(flow->key.local_lid), "peer_host",
					     flow->key.peer.host, "peer_lid",
					     NUMBER_TEXT(flow->key.peer.lid), "link",
					     link_names[flow->key.link], "transfer",
					     pulled ? "pull" : "push", NULL);
	}
}

static void write_mpi(const struct writer *writer, size_t offset, double unit)
{
	for (unsigned i = 0; i < PROFILE_FUNCTION_COUNT; i++) {
		const struct profile_counts *counts = &writer->node->counters.functions[i];
		uint64_t value;

		memcpy(&value, (const char *)counts + offset, sizeof(value));
		if (counts->calls)
			write_sample(writer, (double)value / unit, "function",
				     mpi_functions[i].name, "group",
				     group_names[mpi_functions[i].group], NULL);
	}
}

static void write_mpi_calls(const struct writer *writer)
{
	write_mpi(writer, offsetof(struct profile_counts, calls), 1);
}

static void write_mpi_bytes(const struct writer *writer)
{
	write_mpi(writer, offsetof(struct profile_counts, bytes), 1);
}

static void write_mpi_seconds(const struct writer *writer)
{
	write_mpi(writer, offsetof(struct profile_counts, nanoseconds), OL_SECOND);
}

static const struct {
	const char *name;
	const char *help;
	void (*write)(const struct writer *writer);
} job_families[] = {
	{"onload_job_start_time_seconds", "When the job's first process here began.", write_start},
	{"onload_job_end_time_seconds", "When its last process here ended.", write_end},
	{"onload_job_stalled_seconds",
	 "The longest that a rank has waited with no message passing.", write_stall},
	{"onload_job_ranks", "Ranks that are running.", write_ranks},
	{"onload_job_bytes_total", "Payload, by who started the operation.", write_bytes},
	{"onload_job_messages_total", "Operations, by who started them.", write_messages},
	{"onload_job_rdma_operations_total", "Operations that used no CPU at their target.",
	 write_rdma},
	{"onload_job_fallbacks_total", "Slower ways taken.", write_fallbacks},
	{"onload_job_rail_bytes_total", "Payload sent and received over a rail.", write_rails},
	{"onload_pair_bytes_total", "Payload that a host pushed to a peer or pulled from it.",
	 write_pairs},
	{"onload_mpi_calls_total", "Calls of an MPI function.", write_mpi_calls},
	{"onload_mpi_bytes_total", "Payload of an MPI function.", write_mpi_bytes},
	{"onload_mpi_seconds_total", "Time in an MPI function.", write_mpi_seconds},
};

static void write_jobs(FILE *out, const struct ledger *ledger, const struct viewer *viewer)
{
	struct writer writer = {.out = out};
	struct ledger nodes = {0};

	sum_by_node(&nodes, ledger, viewer);
	for (size_t i = 0; i < ol_count_of(job_families); i++) {
		begin_family(&writer, job_families[i].name, job_families[i].help);
		for_each_item(const struct job, job, nodes.jobs)
			for (writer.node = job->ranks; writer.node;
			     writer.node = writer.node->hh.next)
				job_families[i].write(&writer);
	}
	for (const struct job_metric *metric = job_metrics; metric->name; metric++) {
		begin_family(&writer, metric->name, metric->help);
		for_each_item(const struct job, job, nodes.jobs) {
			for_each_item(struct rank, node, job->ranks) {
				writer.node = node;
				write_sample(&writer, (double)*job_metric_in(node, metric), NULL);
			}
		}
	}
	ledger_clear(&nodes);
}

enum port_family {
	/* The values of enum counter_meaning come first. */
	FAMILY_SATURATED = MEANS_OTHER + 1,
	FAMILY_BYTES,
	FAMILY_INFO,
	FAMILY_UP,
	FAMILY_LANES,
	FAMILY_EXPECTED_LANES,
	FAMILY_CAPACITY,
	PORT_FAMILIES,
};

static const char *const port_families[PORT_FAMILIES][2] = {
	[MEANS_TRAFFIC] = {"onload_port_packets_total", "Packets."},
	[MEANS_CONGESTION] = {"onload_port_congestion_total", "Signs of too much traffic."},
	[MEANS_DAMAGE] = {"onload_port_errors_total", "Signs of a bad cable or port."},
	[MEANS_OTHER] = {"onload_port_events_total", "Other drops and retries."},
	[FAMILY_SATURATED] = {"onload_port_saturated", "1 for a counter stuck at its maximum."},
	[FAMILY_BYTES] = {"onload_port_bytes_total", "Data, headers included."},
	[FAMILY_INFO] = {"onload_port_info", "The names of a port and of its cable's other end."},
	[FAMILY_UP] = {"onload_port_up", "Whether a port that has had a link is active."},
	[FAMILY_LANES] = {"onload_port_lanes", "Lanes in use."},
	[FAMILY_EXPECTED_LANES] = {"onload_port_expected_lanes", "Lanes that should be in use."},
	[FAMILY_CAPACITY] = {"onload_port_capacity_bytes_per_second", "The link's data rate."},
};

static void write_counters(const struct writer *writer, const char *id,
			   const struct port_counters *counters, unsigned family)
{
	for (enum counter_name name = 0; name < COUNTERS; name++) {
		const struct counter_type *type = &counter_types[name];
		const struct counter *counter = &counters->each[name];
		const unsigned own = type->unit > 1 ? FAMILY_BYTES : type->meaning;

		if (counter->known && family == (counter->saturated ? FAMILY_SATURATED : own))
			write_sample(writer,
				     counter->saturated ? 1 : (double)counter_value(counters, name),
				     "port", id, "counter", type->name, NULL);
	}
}

static void write_port(const struct writer *writer, const struct fabric *fabric, int index,
		       unsigned family)
{
	const struct port *port = &fabric->ports[index];
	const bool active = port->state == PORT_ACTIVE;
	const double levels[PORT_FAMILIES] = {
		[FAMILY_UP] =
			port->state == PORT_UNKNOWN || port->cabled_at <= 0 ? UNKNOWN : active,
		[FAMILY_LANES] = active && port->lanes ? port->lanes : UNKNOWN,
		[FAMILY_EXPECTED_LANES] = active && port->lanes ? port->expected_lanes : UNKNOWN,
		[FAMILY_CAPACITY] = active ? port->capacity : UNKNOWN,
	};
	char id[PORT_ID_MAX];
	char name[PORT_NAME_MAX];
	char peer[PORT_NAME_MAX];

	port_id(fabric, index, id);
	if (family < FAMILY_INFO)
		write_counters(writer, id, &port->counters, family);
	else if (family == FAMILY_INFO)
		write_sample(writer, 1, "port", id, "name", port_name(fabric, index, name), "peer",
			     port->peer == NONE ? "" : port_name(fabric, port->peer, peer), NULL);
	else
		write_sample(writer, levels[family], "port", id, NULL);
}

static void write_ports(struct writer *writer, const struct monitor *monitor)
{
	for (unsigned family = 0; family < PORT_FAMILIES; family++) {
		begin_family(writer, port_families[family][0], port_families[family][1]);
		for (enum fabric_kind kind = 0; kind < FABRICS; kind++) {
			const struct fabric *fabric = monitor->fabrics[kind];

			for (int i = 0; fabric && i < fabric->port_count; i++)
				if (port_is_watched(fabric, i))
					write_port(writer, fabric, i, family);
		}
	}
}

static void write_alerts(struct writer *writer, const struct monitor *monitor,
			 const struct viewer *viewer)
{
	json_t *alerts = json_array();
	size_t index;
	const char *key;
	json_t *alert;

	begin_family(writer, "onload_alert_start_time_seconds",
		     "When an active alert was raised; one series for each job that it touches.");
	json_object_foreach(monitor->alerts, key, alert)
		viewer_add_alert(viewer, alerts, alert);
	json_array_foreach(alerts, index, alert) {
		const json_t *jobs = json_object_get(alert, "jobs");

		for (size_t i = 0; i < ol_max(json_array_size(jobs), 1); i++)
			write_sample(writer, json_number_value(json_object_get(alert, "raised")),
				     "monitor", monitor->host, "kind", json_text(alert, "kind"),
				     "subject", json_text(alert, "subject"), "text",
				     json_text(alert, "text"), "in_collective",
				     json_is_true(json_object_get(alert, "in_collective")) ? "true"
											   : "",
				     "job_id", json_text(json_array_get(jobs, i), "id"), "user",
				     json_text(json_array_get(jobs, i), "user"), NULL);
	}
	json_decref(alerts);
}

void metrics_write(FILE *out, const struct monitor *monitor, const struct viewer *viewer)
{
	const struct fabric *subnet = monitor->fabrics[FABRIC_SUBNET];
	struct writer writer = {.out = out};

	write_jobs(out, &monitor->sampler.ledger, viewer);
	write_ports(&writer, monitor);
	write_alerts(&writer, monitor, viewer);
	begin_family(&writer, "onload_sweep_seconds",
		     "How long the last sweep of the subnet took.");
	write_sample(&writer, subnet && !monitor->sweep_problem ? subnet->sweep_seconds : UNKNOWN,
		     NULL);
	begin_family(&writer, "onload_refused_files_total",
		     "Times that a process's counters were malformed, of another version or past a "
		     "limit.");
	write_sample(&writer, (double)monitor->sampler.refused, NULL);
}
