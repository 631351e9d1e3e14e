/*
 * Stands in for the protocols above prov/stats, to publish what no test bed can make them do, such
 * as traffic between LIDs. It obeys commands from its input, and answers each with its PID.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "stats/stats.h"

static struct ol_stats_endpoint *endpoint;
static struct ol_stats_peer *peer;

/* The next word of the command. */
static const char *word(void)
{
	const char *text = strtok(NULL, "\t\n");

	return text ? text : "";
}

static int64_t number(void)
{
	return strtoll(word(), NULL, 0);
}

/* LID DEVICE */
static void open_endpoint(void)
{
	endpoint = ol_stats_open_endpoint(1);
	endpoint->lid = (uint16_t)number();
	snprintf(endpoint->device, sizeof(endpoint->device), "%s", word());
	endpoint->device_port = *endpoint->device != '\0';
}

/* LINK RANK LID HOST */
static void open_peer(void)
{
	peer = ol_stats_open_peer(endpoint, (unsigned)number());
	peer->rank = (int32_t)number();
	peer->lid = (uint16_t)number();
	snprintf(peer->host, sizeof(peer->host), "%s", word());
}

/* CLASS BYTES */
static void transmit(void)
{
	struct ol_stats_flow *flow = &peer->tx[number()];
	const uint64_t bytes = (uint64_t)number();

	ol_stats_count(flow, bytes);
	ol_stats_count_size(endpoint, bytes);
}

static void receive(void)
{
	struct ol_stats_flow *flow = &peer->rx[number()];

	ol_stats_count(flow, (uint64_t)number());
}

/* COUNT CLOSE: that many peers over udp, each sent one byte. */
static void add_peers(void)
{
	const int64_t count = number();
	const bool closing = number();

	for (int64_t i = 0; i < count; i++) {
		peer = ol_stats_open_peer(endpoint, FI_ONLOAD_LINK_UDP);
		snprintf(peer->host, sizeof(peer->host), "host%" PRId64, i);
		ol_stats_count(&peer->tx[OL_CLASS_MSG], 1);
		if (closing)
			ol_stats_close_peer(endpoint, peer);
	}
}

/* RANK TAG */
static void await(void)
{
	struct ol_stats_waiting *waiting = &endpoint->waiting[0];

	*waiting = (struct ol_stats_waiting){.operation = OL_CLASS_TAGGED, .is_receive = true};
	waiting->address = waiting->rank = (int32_t)number();
	waiting->tag = (uint64_t)number();
	waiting->since = ol_now();
	endpoint->refreshed_at = OL_NEVER;
}

/* As if the application had last waited a minute ago. */
static void compute(void)
{
	endpoint->refreshed_at = ol_now() - ol_min(ol_now(), 60 * OL_SECOND);
}

static void meet_trouble(void)
{
	endpoint->resends += 3;
	endpoint->peer_failures++;
	endpoint->fallbacks[OL_FALLBACK_NO_REG]++;
	endpoint->frames_by_engine += 3;
	endpoint->frames_by_caller++;
	ol_stats_add_pinned(4096);
	ol_stats_engine_woke(5);
}

static void close_both(void)
{
	ol_stats_close_peer(endpoint, peer);
	ol_stats_close_endpoint(endpoint);
}

/* The child takes over the input, and the parent stays until it is killed. */
static void fork_child(void)
{
	if (fork())
		pause();
}

/* Prints what fi_getopt would give for udp. */
static void print_traffic(void)
{
	struct fi_onload_traffic traffic[OL_STATS_LINKS];

	ol_stats_traffic(endpoint, traffic);
	printf("%" PRIu64 " ", traffic[FI_ONLOAD_LINK_UDP].tx_bytes);
}

static const struct {
	const char *name;
	void (*obey)(void);
} commands[] = {
	{"endpoint", open_endpoint},
	{"peer", open_peer},
	{"tx", transmit},
	{"rx", receive},
	{"peers", add_peers},
	{"await", await},
	{"compute", compute},
	{"trouble", meet_trouble},
	{"close", close_both},
	{"fork", fork_child},
	{"traffic", print_traffic},
	{"report", ol_stats_request_report},
};

int main(void)
{
	char line[512];

	while (fgets(line, sizeof(line), stdin)) {
		const char *name = strtok(line, "\t\n");

		for (size_t i = 0; name && i < ol_count_of(commands); i++)
			if (!strcmp(name, commands[i].name))
				commands[i].obey();
		printf("%d\n", getpid());
		fflush(stdout);
	}
	ol_stats_print_report();
	return 0;
}
