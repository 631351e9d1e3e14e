#include "stats/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/settings.h"
#include "stats/identity.h"

#define REPORT_LINE_MAX 256

static size_t format_line(char *line, const char *link, const struct fi_onload_traffic *traffic)
{
	return (size_t)snprintf(
		line, REPORT_LINE_MAX,
		"onload: rank=%d pid=%d link=%s tx_messages=%" PRIu64 " tx_bytes=%" PRIu64
		" rx_messages=%" PRIu64 " rx_bytes=%" PRIu64 " rdma_operations=%" PRIu64 "\n",
		ol_stats_identity()->rank, getpid(), link, traffic->tx_messages, traffic->tx_bytes,
		traffic->rx_messages, traffic->rx_bytes, traffic->rdma_operations);
}

/* Rails are shown if more than one was used, and moves if there were any. */
static size_t format_paths(char *text, const struct ol_stats_endpoint *sum)
{
	size_t length = 0;
	unsigned used = 0;

	for (const struct ol_stats_rail *rail = sum->rails; rail < sum->rails + OL_STATS_RAILS;
	     rail++) {
		if (!rail->connections && !rail->striped_bytes)
			continue;
		used++;
		length += (size_t)snprintf(text + length, REPORT_LINE_MAX,
					   "onload: rank=%d pid=%d rail=%s connections=%" PRIu64
					   " striped_bytes=%" PRIu64 "\n",
					   ol_stats_identity()->rank, getpid(), rail->name,
					   rail->connections, rail->striped_bytes);
	}
	if (used == 1)
		length = 0;
	if (sum->fallbacks[OL_FALLBACK_FAIL_OVER] || sum->fallbacks[OL_FALLBACK_RETURN])
		length += (size_t)snprintf(
			text + length, REPORT_LINE_MAX,
			"onload: rank=%d pid=%d fail_overs=%" PRIu64 " returns=%" PRIu64 "\n",
			ol_stats_identity()->rank, getpid(), sum->fallbacks[OL_FALLBACK_FAIL_OVER],
			sum->fallbacks[OL_FALLBACK_RETURN]);
	return length;
}

/* One write, so that the lines of ranks that share stderr do not mix. */
void ol_stats_report(const struct fi_onload_traffic traffic[OL_STATS_LINKS],
		     const struct ol_stats_endpoint *sum)
{
	char text[(OL_STATS_LINKS + OL_STATS_RAILS + 2) * REPORT_LINE_MAX];
	size_t length = 0;

	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		if (traffic[link].tx_messages || traffic[link].rx_messages)
			length += format_line(text + length, ol_link_names[link], &traffic[link]);
	if (!length)
		length = format_line(text, "none", &(struct fi_onload_traffic){0});
	length += format_paths(text + length, sum);
	if (sum->collectives)
		length += (size_t)snprintf(text + length, REPORT_LINE_MAX,
					   "onload: rank=%d pid=%d collectives=%" PRIu64
					   " failed=%" PRIu64 "\n",
					   ol_stats_identity()->rank, getpid(), sum->collectives,
					   sum->collective_failures);
	const ssize_t written = write(STDERR_FILENO, text, length);
	(void)written;
}
