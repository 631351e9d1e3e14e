/* Who asks, and whose jobs they may see. The fabric is the same for everybody. */
#ifndef ONLOAD_MONITOR_VIEWER_H
#define ONLOAD_MONITOR_VIEWER_H

#include "util/onload-monitor/jobs/ledger.h"
#include "util/onload-monitor/json.h"

struct viewer {
	bool sees_all;	   /* root, or a client with the token */
	bool runs_monitor; /* so all local jobs are this user's */
	char user[USER_NAME_MAX];
};

/* Asks the kernel who owns the other end of a loopback connection. False if nobody does. */
bool viewer_identify(struct viewer *viewer, int connection);

bool viewer_sees(const struct viewer *viewer, const char *user);

/* For a job's key, or anything else that starts with USER/. */
bool viewer_sees_key(const struct viewer *viewer, const char *key);

/* Appends an alert to an array without other users' jobs, unless it is about one of them. */
void viewer_add_alert(const struct viewer *viewer, json_t *alerts, json_t *alert);

#endif
