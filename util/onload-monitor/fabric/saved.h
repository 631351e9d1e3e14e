/* What cannot be read from a fabric again: what it has lost, its lanes and its recent errors. */
#ifndef ONLOAD_MONITOR_FABRIC_SAVED_H
#define ONLOAD_MONITOR_FABRIC_SAVED_H

#include "util/onload-monitor/fabric/fabric.h"
#include "util/onload-monitor/json.h"

/* The same from one sweep to the next, while nothing happens. */
json_t *save_fabric(const struct fabric *fabric);

/* Fit only to be the fabric before a reading. NULL if there is none, or it is damaged. */
struct fabric *load_fabric(const json_t *saved);

#endif
