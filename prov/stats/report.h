/* What FI_ONLOAD_REPORT prints when a process ends. */
#ifndef OL_STATS_REPORT_H
#define OL_STATS_REPORT_H

#include "stats/stats.h"

void ol_stats_report(const struct fi_onload_traffic traffic[OL_STATS_LINKS],
		     const struct ol_stats_endpoint *sum);

#endif
