/* Lays the traffic of jobs on the routes of a fabric. */
#ifndef ONLOAD_MONITOR_JOIN_H
#define ONLOAD_MONITOR_JOIN_H

#include "util/onload-monitor/fabric/fabric.h"
#include "util/onload-monitor/jobs/ledger.h"
#include "util/onload-monitor/json.h"

/* Data that went one way between two ranks or, in a ledger by node, two hosts. */
struct stream {
	const struct rank *counted_by;
	bool outbound; /* from that rank */
	struct place from;
	struct place to;
	enum ol_link_kind link;
	uint64_t bytes;
	double rate;
};

typedef void stream_visitor(void *context, const struct stream *stream);

/* Each byte is visited once, although both ends may have counted it. */
void visit_streams(const struct job *job, stream_visitor *visit, void *context);

struct join {
	const struct fabric *fabric;
	enum routes routes;
	bool ipoib;
};

/*
 * `crossings` has an entry for each port, and those that are not NULL are filled in: by key, each
 * job whose data leaves or enters the port, with its bytes and rates and the hosts it talks to.
 */
void join_jobs(const struct join *join, const struct ledger *ledger, json_t **crossings);

/* The pairs of a job's ranks whose data leaves or enters the port, the busiest first. */
json_t *join_pairs(const struct join *join, const struct job *job, int port);

struct load {
	bool used;
	uint64_t bytes;
	double rate;
};

/* What the job sends out of each port. The caller frees the array. */
struct load *join_ports(const struct join *join, const struct job *job);

#endif
