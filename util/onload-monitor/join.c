#include "util/onload-monitor/join.h"

#include <stdio.h>

#include "stats/sum.h"

#define HOSTS_NAMED_MAX 16

static void visit_direction(struct stream *stream, const struct place ends[2], bool outbound,
			    stream_visitor *visit, void *context)
{
	stream->outbound = outbound;
	stream->from = ends[!outbound];
	stream->to = ends[outbound];
	visit(context, stream);
}

static void visit_flow(const struct rank *rank, const struct flow *flow, stream_visitor *visit,
		       void *context)
{
	struct place ends[2] = {{.rank = rank->key.number, .lid = flow->key.local_lid},
				flow->key.peer};
	struct rank_key peer = {.number = flow->key.peer.rank};
	struct stream out = {
		.counted_by = rank,
		.link = flow->key.link,
		.bytes = pushed_bytes(flow->totals.tx),
		.rate = flow->tx_pace.pushed,
	};
	struct stream in = out;

	memcpy(ends[0].host, rank->key.host, sizeof(ends[0].host));
	memcpy(peer.host, flow->key.peer.host, sizeof(peer.host));
	in.bytes = flow->totals.tx[OL_CLASS_READ].bytes;
	in.rate = flow->tx_pace.pulled;
	/*
	 * Each operation is counted once: at the rank that started it if that is known, and else at
	 * its target.
	 */
	const bool peer_counts = job_find_rank(rank->job, &peer);
	if (!peer_counts) {
		in.bytes += pushed_bytes(flow->totals.rx);
		in.rate += flow->rx_pace.pushed;
		out.bytes += flow->totals.rx[OL_CLASS_READ].bytes;
		out.rate += flow->rx_pace.pulled;
	}
	if (out.bytes || ol_stats_all_classes(flow->totals.tx).messages)
		visit_direction(&out, ends, true, visit, context);
	if (in.bytes || (!peer_counts && ol_stats_all_classes(flow->totals.rx).messages))
		visit_direction(&in, ends, false, visit, context);
}

void visit_streams(const struct job *job, stream_visitor *visit, void *context)
{
	for_each_item(const struct rank, rank, job->ranks)
		for_each_item(const struct flow, flow, rank->flows)
			visit_flow(rank, flow, visit, context);
}

/* Called for each port that a stream leaves by (`out`) or enters by. */
struct walk {
	const struct join *join;
	void (*pass)(const struct walk *walk, const struct stream *stream, int port, bool out);
	void *result;
	int port;
};

static int locate(const struct fabric *fabric, const struct place *place, bool by_name)
{
	return by_name ? fabric_find_host(fabric, place->host)
		       : fabric_find_lid(fabric, place->lid);
}

static void walk_subnet(const struct walk *walk, const struct stream *stream)
{
	const struct fabric *fabric = walk->join->fabric;
	const bool by_name = stream->link == OL_LINK_UDP || stream->link == OL_LINK_TCP;
	struct route route;

	if (stream->link == OL_LINK_SHM || (by_name && !walk->join->ipoib))
		return;
	const int from = locate(fabric, &stream->from, by_name);
	const int to = locate(fabric, &stream->to, by_name);
	if (from == NONE || to == NONE)
		return;
	fabric_route(fabric, walk->join->routes, from,
		     by_name ? fabric->ports[to].lid : stream->to.lid, &route);
	for (int i = 0; i < route.length; i++) {
		walk->pass(walk, stream, route.exits[i], true);
		walk->pass(walk, stream, fabric->ports[route.exits[i]].peer, false);
	}
}

static void walk_adapters(const struct walk *walk, const struct stream *stream)
{
	const struct fabric *fabric = walk->join->fabric;
	const struct rank *rank = stream->counted_by;

	if (stream->link != OL_LINK_RC && stream->link != OL_LINK_UD)
		return;
	for (int i = 0; i < fabric->port_count; i++)
		if (fabric->ports[i].number == rank->device_port &&
		    !strcmp(fabric->nodes[fabric->ports[i].node].name, rank->device))
			walk->pass(walk, stream, i, stream->outbound);
}

static void walk_stream(void *context, const struct stream *stream)
{
	const struct walk *walk = context;

	if (walk->join->fabric->is_local)
		walk_adapters(walk, stream);
	else
		walk_subnet(walk, stream);
}

static void name_host(json_t *hosts, const char *host)
{
	size_t index;
	json_t *known;

	json_array_foreach(hosts, index, known)
		if (!strcmp(json_string_value(known), host))
			return;
	if (json_array_size(hosts) < HOSTS_NAMED_MAX)
		json_array_append_new(hosts, json_string(host));
}

static void add_crossing(const struct walk *walk, const struct stream *stream, int port, bool out)
{
	json_t *jobs = ((json_t **)walk->result)[port];
	const struct job *job = stream->counted_by->job;

	if (!jobs)
		return;
	json_t *entry = json_member(jobs, job->key, json_object);
	json_add_count(entry, "bytes", stream->bytes);
	json_add_count(entry, "out_bytes", out ? stream->bytes : 0);
	json_add_count(entry, "in_bytes", out ? 0 : stream->bytes);
	json_add_rate(entry, "out_rate", out ? stream->rate : 0);
	json_add_rate(entry, "in_rate", out ? 0 : stream->rate);
	name_host(json_member(entry, "hosts", json_array), stream->from.host);
	name_host(json_member(entry, "hosts", json_array), stream->to.host);
}

void join_jobs(const struct join *join, const struct ledger *ledger, json_t **crossings)
{
	struct walk walk = {join, add_crossing, crossings, NONE};

	for_each_item(const struct job, job, ledger->jobs)
		visit_streams(job, walk_stream, &walk);
}

static void add_pair(const struct walk *walk, const struct stream *stream, int port, bool out)
{
	const struct place *from = &stream->from;
	const struct place *to = &stream->to;
	char key[2 * OL_STATS_HOST_MAX + 32];

	if (port != walk->port)
		return;
	snprintf(key, sizeof(key), "%d %d %s\n%s", from->rank, to->rank, from->host, to->host);
	if (!json_object_get(walk->result, key))
		json_object_set_new(walk->result, key,
				    json_pack("{so ss so ss sb}", "from_rank",
					      json_index(from->rank), "from_host", from->host,
					      "to_rank", json_index(to->rank), "to_host", to->host,
					      "out", out));
	json_add_count(json_object_get(walk->result, key), "bytes", stream->bytes);
	json_add_rate(json_object_get(walk->result, key), "rate", stream->rate);
}

json_t *join_pairs(const struct join *join, const struct job *job, int port)
{
	struct walk walk = {join, add_pair, json_object(), port};

	visit_streams(job, walk_stream, &walk);
	return json_largest_first(walk.result, "bytes");
}

static void add_load(const struct walk *walk, const struct stream *stream, int port, bool out)
{
	struct load *load = (struct load *)walk->result + port;

	if (out)
		*load = (struct load){true, load->bytes + stream->bytes, load->rate + stream->rate};
}

struct load *join_ports(const struct join *join, const struct job *job)
{
	struct load *loads = allocate((size_t)join->fabric->port_count, sizeof(*loads));
	struct walk walk = {join, add_load, loads, NONE};

	visit_streams(job, walk_stream, &walk);
	return loads;
}
