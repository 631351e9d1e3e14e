/* A udp or tcp link with a task of its own, driven by hand, and one channel. */
#ifndef TESTS_STAGE_STATION_H
#define TESTS_STAGE_STATION_H

#include "link/tcp/tcp.h"
#include "link/udp/udp.h"

struct station {
	struct ol_progress progress;
	struct ol_settings settings; /* this and the next are set before it is opened */
	bool over_tcp;
	struct ol_stats_endpoint stats;
	struct ol_link_host host;
	struct ol_link *link;
	struct ol_channel *channel;
	unsigned cm_targets;
	unsigned frames;
	unsigned sent;
	unsigned wrong; /* frames that were not the next one that station_send makes */
	size_t last_length;
	int failure;
};

/* No engine runs, and the clock stands still. `ip` is in text. Returns a negative code or 0. */
int station_open(struct station *station, const char *ip);
void station_close(struct station *station);

/* Makes, joins and starts a channel at each. */
int stations_connect(struct station *a, struct station *b, uint32_t token);

/* The next frame of the station's series. */
void station_fill(struct station *station, uint8_t *frame, size_t length);
void station_send(struct station *station, size_t length, unsigned flags);

#endif
