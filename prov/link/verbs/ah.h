/* Address handles, one for each remote port, shared by all the peers behind it. Any thread. */
#ifndef OL_LINK_VERBS_AH_H
#define OL_LINK_VERBS_AH_H

#include "base/hash.h"
#include "link/verbs/device.h"

#define OL_AH_IDLE_MAX 4096

struct ol_ah {
	struct ol_ah_key {
		uint8_t gid[16];
		uint16_t lid;
		uint16_t own_gid_index; /* a handle is of no use once that has changed */
	} key;
	unsigned users;
	struct ibv_ah *handle; /* NULL: making it failed */
	uint64_t failed_at;
	unsigned failures; /* in a row */
	/* For rc and for ud: the peers behind the port that the link has failed, and when last. */
	struct {
		unsigned count;
		uint64_t at;
	} silences[2];
	struct ol_ah *next_retired;
	UT_hash_handle hh;
};

struct ol_ah_cache {
	const struct ol_device *device;
	pthread_mutex_t lock;
	struct ol_ah *table;
	size_t idle;
	struct ol_ah *retired; /* guarded by the baton */
};

void ol_ah_cache_open(struct ol_ah_cache *ah_cache, const struct ol_device *device);
void ol_ah_cache_close(struct ol_ah_cache *ah_cache);

/*
 * The handle lasts until the next ol_ah_cache_retire. -FI_ENOENT: there is none yet.
 * -FI_EHOSTUNREACH: making one has just failed.
 */
int ol_ah_cache_find(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
		     struct ibv_ah **handle);

/* Slow: on Ethernet the kernel resolves the neighbour. One call at a time. NULL on failure. */
struct ol_ah *ol_ah_cache_get(struct ol_ah_cache *ah_cache, const struct ol_name *peer);
void ol_ah_cache_put(struct ol_ah_cache *ah_cache, struct ol_ah *ah);

/*
 * Remembers that a link does not lead to a peer, so that its neighbours need not wait to find out.
 */
void ol_ah_cache_note_failure(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
			      enum ol_link_kind link);
bool ol_ah_cache_has_failed(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
			    enum ol_link_kind link);

/* If too many are unused, takes the older half out of use and returns true. */
bool ol_ah_cache_retire(struct ol_ah_cache *ah_cache);

/* Destroys the retired handles. No outstanding send may have one. */
void ol_ah_cache_trim(struct ol_ah_cache *ah_cache);

#endif
