/* Address handles, one for each remote port, shared by all the peers behind it. Any thread. */
#ifndef OL_LINK_VERBS_AH_H
#define OL_LINK_VERBS_AH_H

#include "base/hash.h"
#include "link/verbs/device.h"

#define OL_ROUTES_IDLE_MAX 4096

struct ol_route {
	struct ol_route_key {
		uint8_t gid[16];
		uint16_t lid;
	} key;
	unsigned users;
	struct ibv_ah *handle; /* NULL: making it failed */
	uint64_t failed_at;
	struct ol_route *next_retired;
	UT_hash_handle hh;
};

struct ol_routes {
	const struct ol_device *device;
	pthread_mutex_t lock;
	struct ol_route *table;
	size_t idle;
	struct ol_route *retired; /* guarded by the baton */
};

void ol_routes_open(struct ol_routes *routes, const struct ol_device *device);
void ol_routes_close(struct ol_routes *routes);

/*
 * The handle lasts until the next ol_routes_retire. -FI_ENOENT: there is none yet.
 * -FI_EHOSTUNREACH: making one has just failed.
 */
int ol_routes_find(struct ol_routes *routes, const struct ol_name *peer, struct ibv_ah **handle);

/* Slow: on Ethernet the kernel resolves the neighbour. One call at a time. NULL on failure. */
struct ol_route *ol_routes_get(struct ol_routes *routes, const struct ol_name *peer);
void ol_routes_put(struct ol_routes *routes, struct ol_route *route);

/* If too many are unused, takes the older half out of use and returns true. */
bool ol_routes_retire(struct ol_routes *routes);

/* Destroys the retired handles. No outstanding send may have one. */
void ol_routes_trim(struct ol_routes *routes);

#endif
