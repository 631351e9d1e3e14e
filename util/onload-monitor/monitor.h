/* All that the monitor knows. Its threads gather without the lock, and take it to publish. */
#ifndef ONLOAD_MONITOR_MONITOR_H
#define ONLOAD_MONITOR_MONITOR_H

#include <pthread.h>

#include "util/onload-monitor/fabric/fabric.h"
#include "util/onload-monitor/jobs/sampler.h"
#include "util/onload-monitor/json.h"
#include "util/onload-monitor/options.h"

#define PROBLEM_MAX 256

enum fabric_kind {
	FABRIC_SUBNET,
	FABRIC_LOCAL,
	FABRICS,
};

/* What Prometheus last told of all the monitors that it scrapes. */
struct cluster {
	struct ledger ledger;
	json_t *alerts;
	double read_at;		   /* wall clock; 0: never */
	char problem[PROBLEM_MAX]; /* if not empty, the rest is from an earlier reading */
};

struct monitor {
	/* These do not change once the threads have started. */
	struct options options;
	char host[OL_STATS_HOST_MAX];
	int stop_fd; /* becomes readable, and stays so, when it is time to stop */

	pthread_mutex_t lock;
	struct sampler sampler;
	struct fabric *fabrics[FABRICS]; /* the subnet's is NULL until it has been swept */
	const char *sweep_problem;
	struct cluster cluster;
	json_t *alerts; /* those that are active, by kind and subject */
	struct history *history;
	unsigned saving_round; /* of checkpoints, in which each rank is saved once */
	bool round_is_over;
};

#endif
