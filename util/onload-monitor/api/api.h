/* The routes under /api/v1/; docs/monitoring.md describes them. */
#ifndef ONLOAD_MONITOR_API_H
#define ONLOAD_MONITOR_API_H

#include <microhttpd.h>

#include "util/onload-monitor/history/history.h"
#include "util/onload-monitor/monitor.h"
#include "util/onload-monitor/viewer.h"

#define TYPED_MAX 256

struct request {
	struct monitor *monitor;
	struct MHD_Connection *connection;
	const struct ledger *ledger; /* of the scope that was asked for */
	struct viewer viewer;
	struct selection selection; /* of the route's paged list, if it has one */
	char find[TYPED_MAX];
	double at; /* which run of a job is meant: the one under way then, or else the nearest */
	unsigned status;
};

/* Takes the lock itself. Returns JSON text for the caller to free, and sets the status. */
char *api_answer(struct request *request, const char *route);

/* A job's whole view, as it is served and as it is kept when it ends. Needs the lock. */
json_t *view_job(const struct monitor *monitor, const struct ledger *ledger, const struct job *job);

/* The rest is shared by the routes, which run under the lock and return a new reference. */

/* "" if it is absent. */
const char *parameter(const struct request *request, const char *name);

/* A parameter that people type, without the spaces around it. It lies in `text`. */
const char *typed_parameter(const struct request *request, const char *name, char text[TYPED_MAX]);

/* Says which part of a paged list an answer holds. */
json_t *view_page(const struct request *request, size_t total);

/* Sets the status, and returns the body. */
json_t *refuse(struct request *request, unsigned status, const char *reason);

/* When the run of a job that was under way at `time` began; 0 if none is known. */
double job_start(const struct request *request, const char *key, double time);

json_t *route_jobs(struct request *request);
json_t *route_job(struct request *request);
json_t *route_rank(struct request *request);
json_t *route_nodes(struct request *request);
json_t *route_node(struct request *request);
json_t *route_topology(struct request *request);
json_t *route_link(struct request *request);
json_t *route_route(struct request *request);

/* What /node takes: a host's name, or a switch's GUID. */
json_t *node_id(const struct node *node);

/* A port's names, state and rates, without its counters. */
json_t *view_port(const struct fabric *fabric, int index);

/* Who sent how much to whom, in at most 128 rows and columns. */
json_t *view_matrix(const struct ledger *ledger, const struct job *job);

#endif
