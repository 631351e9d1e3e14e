#include "util/onload-monitor/jobs/describe.h"

#include <inttypes.h>

#include "base/clock.h"
#include "stats/sum.h"
#include "util/onload-monitor/jobs/waits.h"

static void set_traffic(json_t *object, struct ol_stats_flow tx, struct ol_stats_flow rx)
{
	json_add_count(object, "tx_messages", tx.messages);
	json_add_count(object, "tx_bytes", tx.bytes);
	json_add_count(object, "rx_messages", rx.messages);
	json_add_count(object, "rx_bytes", rx.bytes);
}

static void set_totals(json_t *object, const struct ol_stats_totals *totals, enum detail detail)
{
	set_traffic(object, ol_stats_all_classes(totals->tx), ol_stats_all_classes(totals->rx));
	json_add_count(object, "rdma_operations", totals->rdma_operations);
	if (detail == BRIEF)
		return;
	json_t *classes = json_member(object, "classes", json_object);
	for (unsigned i = 0; i < OL_CLASSES; i++)
		if (totals->tx[i].messages || totals->rx[i].messages)
			set_traffic(json_member(classes, class_names[i], json_object),
				    totals->tx[i], totals->rx[i]);
}

static json_t *describe_calls(const struct profile_counts *counts)
{
	return json_pack("{sI sI sf}", "calls", json_count(counts->calls), "bytes",
			 json_count(counts->bytes), "seconds",
			 (double)counts->nanoseconds / OL_SECOND);
}

/* Null unless the job ran with the profiler. */
static json_t *describe_mpi(const struct counters *counters)
{
	struct profile_counts sums[PROFILE_GROUPS];
	json_t *functions = json_object();

	for (unsigned i = 0; i < PROFILE_FUNCTION_COUNT; i++)
		if (counters->functions[i].calls)
			json_object_set_new(functions, mpi_functions[i].name,
					    describe_calls(&counters->functions[i]));
	if (!json_object_size(functions)) {
		json_decref(functions);
		return json_null();
	}
	json_t *groups = json_object();
	sum_groups(counters, sums);
	for (unsigned i = 0; i < PROFILE_GROUPS; i++)
		json_object_set_new(groups, group_names[i], describe_calls(&sums[i]));
	return json_pack("{so so}", "groups", groups, "functions", functions);
}

static void set_breakdown(json_t *object, const struct counters *counters)
{
	json_t *links = json_member(object, "links", json_object);
	json_t *sizes = json_member(object, "sizes", json_array);

	for (unsigned i = 0; i < OL_STATS_LINKS; i++)
		if (memcmp(&counters->links[i], &(struct ol_stats_totals){0},
			   sizeof(counters->links[i])) != 0)
			set_totals(json_member(links, link_names[i], json_object),
				   &counters->links[i], FULL);
	for (unsigned bits = 0; bits < OL_STATS_SIZES; bits++)
		if (counters->sizes[bits])
			json_array_append_new(
				sizes, json_pack("{sI sI}", "from",
						 json_count(bits ? UINT64_C(1) << (bits - 1) : 0),
						 "messages", json_count(counters->sizes[bits])));
	json_object_set_new(object, "mpi", describe_mpi(counters));
}

static void set_activity(json_t *object, const struct counters *counters,
			 const struct levels *levels, enum detail detail)
{
	const struct ol_stats_totals traffic = total_traffic(counters);
	const double by_engine = (double)counters->frames_by_engine;
	json_t *fallbacks = json_member(object, "fallbacks", json_object);

	json_add_count(object, "running", levels->processes);
	json_add_rate(object, "stalled_seconds", levels->wait.seconds);
	set_totals(object, &traffic, detail);
	json_add_rate(object, "tx_rate", levels->tx_rate);
	json_add_rate(object, "rx_rate", levels->rx_rate);
	json_add_count(object, "resends", counters->resends);
	json_add_count(object, "stalls", counters->stalls);
	json_add_count(object, "peer_failures", counters->peer_failures);
	json_add_count(object, "displaced_peers", levels->displaced_peers);
	json_add_count(object, "collectives", counters->collectives);
	json_add_count(object, "collective_failures", counters->collective_failures);
	json_add_count(object, "buffer_bytes", levels->buffer_bytes);
	json_add_count(object, "pinned_bytes", levels->pinned_bytes);
	json_add_count(object, "posted_receives", levels->posted_receives);
	json_add_count(object, "unexpected_messages", levels->unexpected_messages);
	json_add_count(object, "unexpected_bytes", levels->unexpected_bytes);
	json_add_count(object, "pending_operations", levels->pending_operations);
	json_add_count(object, "engine_wakeups", counters->engine_wakeups);
	json_add_rate(object, "engine_share",
		      by_engine / (by_engine + (double)counters->frames_by_caller));
	for (unsigned i = 0; i < OL_FALLBACKS; i++)
		if (counters->fallbacks[i])
			json_add_count(fallbacks, fallback_names[i], counters->fallbacks[i]);
	if (detail == FULL)
		set_breakdown(object, counters);
}

/* Adds to the object's `rails`: bytes by host, and then by rail. */
static void add_rails(json_t *object, const struct rank *rank)
{
	json_t *hosts = json_member(object, "rails", json_object);

	for_each_rail(rail, &rank->rails)
		json_add_count(json_member(hosts, rank->key.host, json_object), rail->name,
			       rail->bytes);
}

/* Tags are text, since readers of JSON often keep only 53 bits of a number. */
static json_t *describe_waiting(const struct ledger *ledger, const struct ol_stats_waiting *waiting)
{
	char text[WAITING_TEXT_MAX];

	return json_pack(
		"{ss ss sb so so so so so sI sf}", "text", waiting_text(waiting, text), "class",
		class_names[waiting->operation], "receive", waiting->is_receive, "rank",
		json_index(waiting->rank), "address", json_index(waiting->address), "mpi_tag",
		json_index(mpi_tag(waiting)), "tag", json_sprintf("0x%016" PRIx64, waiting->tag),
		"ignore", json_sprintf("0x%016" PRIx64, waiting->ignore), "bytes",
		json_count(waiting->length), "seconds", ledger_age(ledger, waiting->since));
}

static json_t *describe_flow(const struct flow *flow)
{
	const struct place *peer = &flow->key.peer;
	json_t *object = json_pack("{so ss ss}", "rank", json_index(peer->rank), "host", peer->host,
				   "link", link_names[flow->key.link]);

	set_totals(object, &flow->totals, FULL);
	json_add_rate(object, "tx_rate", flow->tx_pace.pushed + flow->tx_pace.pulled);
	json_add_rate(object, "rx_rate", flow->rx_pace.pushed + flow->rx_pace.pulled);
	return object;
}

static json_t *describe_call(const struct ledger *ledger, const struct levels *levels)
{
	if (!levels->call_entered_at)
		return json_null();
	return json_pack("{ss sf}", "name", mpi_functions[levels->call].name, "seconds",
			 ledger_age(ledger, levels->call_entered_at));
}

json_t *describe_rank(const struct ledger *ledger, const struct rank *rank, enum detail detail)
{
	const struct wait *wait = &rank->levels.wait;
	json_t *object =
		json_pack("{so ss so so so sb sb ss? sb so}", "rank", json_index(rank->key.number),
			  "host", rank->key.host, "pid", json_index(rank->pid ? rank->pid : -1),
			  "engine_cpu", json_index(rank->engine_cpu), "device",
			  rank->device_port ? json_sprintf("%s:%u", rank->device, rank->device_port)
					    : json_null(),
			  "incomplete", rank->incomplete, "unknown", rank->unknown, "waits_for",
			  *wait->text ? wait->text : NULL, "in_collective", wait->collective,
			  "call", describe_call(ledger, &rank->levels));
	json_t *waiting = json_member(object, "waiting", json_array);

	set_activity(object, &rank->counters, &rank->levels, detail);
	add_rails(object, rank);
	for (unsigned i = 0; i < rank->levels.waiting_count; i++)
		if (detail == FULL || !is_standing_receive(&rank->levels.waiting[i]))
			json_array_append_new(waiting,
					      describe_waiting(ledger, &rank->levels.waiting[i]));
	if (detail == FULL) {
		json_t *peers = json_member(object, "peers", json_array);

		for_each_item(const struct flow, flow, rank->flows)
			json_array_append_new(peers, describe_flow(flow));
	}
	return object;
}

json_t *describe_ranks(const struct ledger *ledger, const struct job *job, enum detail detail)
{
	json_t *ranks = json_array();

	for_each_item(const struct rank, rank, job->ranks)
		json_array_append_new(ranks, describe_rank(ledger, rank, detail));
	return ranks;
}

json_t *name_job(const struct job *job)
{
	return json_pack("{ss ss ss ss}", "key", job->key, "id", job->id, "user", job->user, "name",
			 job->name);
}

json_t *describe_job(const struct ledger *ledger, const struct job *job, enum detail detail)
{
	json_t *object = name_job(job);
	struct counters counters = {0};
	struct levels levels = {0};
	bool unknown = false;

	for_each_item(const struct rank, rank, job->ranks) {
		add_rank(&counters, &levels, rank);
		unknown |= rank->unknown;
		if (detail == FULL)
			add_rails(object, rank);
	}
	if (unknown && !levels.processes)
		levels.wait.seconds = UNKNOWN;
	json_object_update_new(
		object,
		json_pack("{ss sb sb sb so sf so}", "launcher", job->launcher, "unknown", unknown,
			  "incomplete", job_is_incomplete(ledger, job), "partial", job->partial,
			  "size", json_index(job->size), "started", job->started, "ended",
			  json_measure(job->ended > 0 ? job->ended : UNKNOWN)));
	set_activity(object, &counters, &levels, detail);
	return object;
}
