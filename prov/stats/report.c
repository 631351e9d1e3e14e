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

/* One write, so that the lines of ranks that share stderr do not mix. */
void ol_stats_report(const struct fi_onload_traffic traffic[OL_STATS_LINKS])
{
	char text[OL_STATS_LINKS * REPORT_LINE_MAX];
	size_t length = 0;

	for (unsigned link = 0; link < OL_STATS_LINKS; link++)
		if (traffic[link].tx_messages || traffic[link].rx_messages)
			length += format_line(text + length, ol_link_names[link], &traffic[link]);
	if (!length)
		length = format_line(text, "none", &(struct fi_onload_traffic){0});
	const ssize_t written = write(STDERR_FILENO, text, length);
	(void)written;
}
