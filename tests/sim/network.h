/*
 * Two nodes on a simulated network, under a virtual clock. The provider's protocols and stages are
 * real; its rc, ud and udp links are replaced when the program is linked. All follows from the
 * seed.
 */
#ifndef TESTS_SIM_NETWORK_H
#define TESTS_SIM_NETWORK_H

#include "base/copy.h"
#include "link/links.h"
#include "tests/stage/unit.h"

/* A channel has a member of that name. */
#undef fail

#define NODES 2
#define RAILS 2

struct port {
	unsigned node;
	enum ol_rail_family family;
	unsigned rail;
	uint16_t number; /* its LID or UDP port, which no other has */
	/* Until these times. */
	uint64_t loses_out;
	uint64_t loses_in;
	uint64_t down;
	uint64_t dead;

	/* For links.c. */
	struct ol_link_host *host; /* NULL while it has no links */
	struct ol_link datagrams;
	struct ol_link rc;
	struct ol_poller poller;
	struct ol_list inbox; /* of struct packet, by time */
	struct ol_list channels;
	bool announced_down;
	bool failed;
};

struct layout {
	unsigned rails[OL_RAIL_FAMILIES];
	bool two_planes; /* a fabric rail reaches only the peer's of the same number */
	unsigned loss;	 /* percent of the datagrams */
};

extern struct network {
	struct layout layout;
	struct port ports[NODES][OL_RAIL_FAMILIES][RAILS];
	uint64_t now;
	uint64_t events; /* packets and work requests so far */
	uint64_t notices;
	uint16_t last_number;
	bool verbose;
} network;

void network_open(uint64_t seed, const struct layout *layout);

/* Asserts that no channel or key is left. */
void network_close(void);

/* Less than `limit`. */
uint64_t draw(uint64_t limit);

/* Lets the adapters work. Returns when something will next happen by itself. */
uint64_t network_step(void);

bool network_carries(const struct port *from, const struct port *to);

#define PORTS (NODES * OL_RAIL_FAMILIES * RAILS)

static inline struct port *port_at(unsigned index)
{
	return &network.ports[index / RAILS / OL_RAIL_FAMILIES][index / RAILS % OL_RAIL_FAMILIES]
			     [index % RAILS];
}

#define for_each_port(item)                                                                        \
	for (struct port * (item) = port_at(0); (item) <= port_at(PORTS - 1); (item)++)

/* links.c */

struct packet {
	struct ol_list node;
	uint64_t due;
	uint32_t token; /* 0: a CM message */
	uint32_t length;
	_Alignas(8) uint8_t bytes[];
};

struct channel {
	struct ol_channel base;
	struct ol_list node; /* in its port's */
	struct port *port;
	uint16_t remote_number;
	uint32_t token;
	uint32_t remote_token;
	bool started;
	bool stopped;
	struct packet *reserved;

	/* For adapter.c. */
	struct ol_list requests;
	uint64_t failing_at; /* if its oldest request is still unanswered */
	bool broken;
	bool told;
};

void port_send(struct port *from, uint16_t number, struct packet *packet);
struct port *port_numbered(uint16_t number);
struct channel *channel_on(struct port *port, uint32_t token);

/* Tells the endpoint of the port's state and address. */
void port_announce(struct port *port, const char *cause);

/* adapter.c: the rc link's queue pairs and keys. */

extern const struct ol_rdma_ops adapter_rdma_ops;

void adapter_open_channel(struct channel *channel);
void adapter_close_channel(struct channel *channel);
bool adapter_alive(struct ol_channel *base);

/* Runs and completes requests. Returns when it next has something to do. */
uint64_t adapter_run(struct channel *channel);

/* Reports the channel's completions and its failure. */
int adapter_poll(struct channel *channel);

/* Whether a peer could still reach any of this memory. */
bool adapter_exposes(const void *memory, size_t length);
unsigned adapter_key_count(void);
/* A test that fails leaves some. */
void adapter_forget_keys(void);

#endif
