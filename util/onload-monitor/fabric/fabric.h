/*
 * Nodes, ports, cables and routes: of an InfiniBand subnet, or of this machine's own adapters,
 * which have neither cables nor routes. Items refer to each other by index, so a copy is cheap.
 */
#ifndef ONLOAD_MONITOR_FABRIC_H
#define ONLOAD_MONITOR_FABRIC_H

#include "stats/layout.h"
#include "util/onload-monitor/fabric/counter.h"

#define NONE (-1)
#define PORT_ID_MAX 144
#define PORT_NAME_MAX (2 * PORT_ID_MAX)
#define LID_LIMIT 0xc000 /* multicast starts here */
#define ROUTE_CABLES_MAX 64
#define REMEMBERED_SECONDS (24 * 3600) /* for a node or a cable that has gone */

enum port_state {
	PORT_UNKNOWN,
	PORT_DOWN,
	PORT_TRAINED, /* has a signal, but the subnet manager has not made it active */
	PORT_ACTIVE,
};

struct port {
	int node;
	int peer;	  /* the other end of its cable, even if that is down now; or NONE */
	double cabled_at; /* steady seconds when it last had a link; 0: never */
	uint8_t number;
	uint8_t lmc;
	uint16_t lid;
	enum port_state state;
	uint8_t lanes; /* 0: unknown */
	uint8_t expected_lanes;
	double capacity; /* bytes a second */
	struct port_counters counters;
};

/* The latest cut is blamed on the routes from before the subnet manager went around it. */
enum routes {
	ROUTES_NOW,
	ROUTES_BEFORE,
	ROUTE_SETS,
};

struct forwarding {
	uint8_t *ports; /* by destination LID */
	unsigned size;
};

struct node {
	uint64_t guid;
	char name[65];
	char host[OL_STATS_HOST_MAX]; /* empty for a switch */
	bool is_switch;
	bool discovered; /* the latest discovery reached it */
	bool silent;	 /* it did not answer the latest sweep */
	double seen_at;
	int first_port; /* the index of port 1; the others follow */
	int port_count;
	bool knows_features;
	uint32_t features; /* of its performance agent */
	struct forwarding forwarding[ROUTE_SETS];
};

struct fabric {
	bool is_local;
	struct node *nodes;
	int node_count;
	struct port *ports;
	int port_count;
	double routes_read_at[ROUTE_SETS]; /* steady seconds of their discoveries */
	double swept_at;		   /* wall clock */
	double sweep_seconds;

	/* Made by fabric_index. */
	int *port_by_lid;
	int *hosts; /* the cabled ports of hosts, sorted by name */
	int host_count;
};

extern const char *const port_state_names[];

/* Appends a node and its blank ports, for which the arrays must have room. */
struct node *fabric_add_node(struct fabric *fabric, int port_count);

void fabric_index(struct fabric *fabric);
struct fabric *fabric_copy(const struct fabric *fabric);
void fabric_free(struct fabric *fabric);

/* Stable and unique: GUID/3 in a subnet, host/mlx5_0/1 for an adapter of this machine. */
const char *port_id(const struct fabric *fabric, int port, char id[PORT_ID_MAX]);

/* For people: "leaf2 port 3". */
const char *port_name(const struct fabric *fabric, int port, char name[PORT_NAME_MAX]);

/* These return a port's index, or NONE. */
int fabric_find_port(const struct fabric *fabric, const char *id);
int fabric_find_lid(const struct fabric *fabric, unsigned lid);
int fabric_find_host(const struct fabric *fabric, const char *host);

/* Host names are compared without their domains, in any case. */
int compare_hosts(const char *a, const char *b);

/* Whether a port is worth watching: it has or had a link, or is this machine's. */
bool port_is_watched(const struct fabric *fabric, int port);
bool port_is_narrow(const struct port *port);

/* The ports by which a packet leaves each node on its way. */
struct route {
	int exits[ROUTE_CABLES_MAX];
	int length;
	bool arrives; /* by the tables; a cable on the way may still be down */
};

/* Whether a table still sends a live host's packets to a port that is down. */
bool fabric_awaits_rerouting(const struct fabric *fabric);

/* Follows the forwarding tables from a host's port to a LID. */
void fabric_route(const struct fabric *fabric, enum routes set, int from, unsigned lid,
		  struct route *route);

#endif
