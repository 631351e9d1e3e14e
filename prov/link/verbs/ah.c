#include "link/verbs/ah.h"

#include <errno.h>

/*
 * A failure may block the work items for a second, so each lasts twice as long as the one before.
 */
#define FAILURE_LASTS OL_SECOND
#define FAILURE_DOUBLINGS 3
#define SILENCE_LASTS (60 * OL_SECOND)
#define SILENCES_NEEDED 2 /* one may be the peer's own fault */

void ol_ah_cache_open(struct ol_ah_cache *ah_cache, const struct ol_device *device)
{
	*ah_cache = (struct ol_ah_cache){.device = device, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static struct ol_ah_key key_of(const struct ol_ah_cache *ah_cache, const struct ol_name *peer)
{
	struct ol_ah_key key = {.lid = peer->lid,
				.own_gid_index = ah_cache->device->port.gid_index};

	memcpy(key.gid, peer->gid, sizeof(key.gid));
	return key;
}

static struct ol_ah *look_up(const struct ol_ah_cache *ah_cache, const struct ol_name *peer)
{
	const struct ol_ah_key key = key_of(ah_cache, peer);
	struct ol_ah *ah;

	HASH_FIND(hh, ah_cache->table, &key, sizeof(key), ah);
	return ah;
}

int ol_ah_cache_find(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
		     struct ibv_ah **handle)
{
	int error = -FI_ENOENT;

	pthread_mutex_lock(&ah_cache->lock);
	const struct ol_ah *ah = look_up(ah_cache, peer);
	if (ah && ah->handle) {
		*handle = ah->handle;
		error = 0;
	} else if (ah && ah->failures &&
		   ol_now() - ah->failed_at <
			   FAILURE_LASTS << ol_min(ah->failures - 1, FAILURE_DOUBLINGS)) {
		error = -FI_EHOSTUNREACH;
	}
	pthread_mutex_unlock(&ah_cache->lock);
	return error;
}

static struct ol_ah *add(struct ol_ah_cache *ah_cache, const struct ol_name *peer)
{
	struct ol_ah *ah = calloc(1, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->key = key_of(ah_cache, peer);
	HASH_ADD(hh, ah_cache->table, key, sizeof(ah->key), ah);
	if (!ol_hash_added(ah)) {
		free(ah);
		return NULL;
	}
	ah_cache->idle++;
	return ah;
}

static void resolve(struct ol_ah_cache *ah_cache, struct ol_ah *ah, const struct ol_name *peer)
{
	struct ibv_ah_attr path = ol_hca_port_path(&ah_cache->device->port, peer);
	struct ibv_ah *handle = NULL;
	char text[OL_NAME_TEXT_MAX];
	int error = ETIMEDOUT;

	for (unsigned left = ah->failures ? 1 : OL_ARP_TRIES; !handle && error == ETIMEDOUT && left;
	     left--) {
		handle = ibv_create_ah(ah_cache->device->pd, &path);
		error = errno;
	}
	if (!handle)
		ol_warn("%s has no path to %s: %s; FI_ONLOAD_DEVICE selects another port or GID",
			ah_cache->device->port.device, ol_name_text(peer, text), strerror(error));
	pthread_mutex_lock(&ah_cache->lock);
	ah->handle = handle;
	ah->failed_at = ol_now();
	ah->failures = handle ? 0 : ah->failures + (!ah->failures || error == ETIMEDOUT);
	pthread_mutex_unlock(&ah_cache->lock);
}

struct ol_ah *ol_ah_cache_get(struct ol_ah_cache *ah_cache, const struct ol_name *peer)
{
	pthread_mutex_lock(&ah_cache->lock);
	struct ol_ah *ah = look_up(ah_cache, peer);
	if (!ah)
		ah = add(ah_cache, peer);
	if (ah && !ah->users++)
		ah_cache->idle--;
	pthread_mutex_unlock(&ah_cache->lock);
	if (!ah) {
		ol_fail_system(ENOMEM, "remember a path");
		return NULL;
	}
	if (!ah->handle)
		resolve(ah_cache, ah, peer);
	if (ah->handle)
		return ah;
	ol_ah_cache_put(ah_cache, ah);
	return NULL;
}

void ol_ah_cache_put(struct ol_ah_cache *ah_cache, struct ol_ah *ah)
{
	pthread_mutex_lock(&ah_cache->lock);
	if (!--ah->users)
		ah_cache->idle++;
	pthread_mutex_unlock(&ah_cache->lock);
}

void ol_ah_cache_note_failure(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
			      enum ol_link_kind link)
{
	const uint64_t now = ol_now();

	pthread_mutex_lock(&ah_cache->lock);
	struct ol_ah *ah = look_up(ah_cache, peer);
	if (ah || (ah = add(ah_cache, peer))) {
		__typeof__(*ah->silences) *silence = &ah->silences[link == OL_LINK_UD];

		silence->count = now - silence->at < SILENCE_LASTS ? silence->count + 1 : 1;
		silence->at = now;
	}
	pthread_mutex_unlock(&ah_cache->lock);
}

bool ol_ah_cache_has_failed(struct ol_ah_cache *ah_cache, const struct ol_name *peer,
			    enum ol_link_kind link)
{
	pthread_mutex_lock(&ah_cache->lock);
	const struct ol_ah *ah = look_up(ah_cache, peer);
	const bool failed = ah && ah->silences[link == OL_LINK_UD].count >= SILENCES_NEEDED &&
			    ol_now() - ah->silences[link == OL_LINK_UD].at < SILENCE_LASTS;
	pthread_mutex_unlock(&ah_cache->lock);
	return failed;
}

static void retire_to(struct ol_ah_cache *ah_cache, size_t keep)
{
	struct ol_ah *ah;
	struct ol_ah *next;

	HASH_ITER(hh, ah_cache->table, ah, next) {
		if (ah->users || ah_cache->idle <= keep)
			continue;
		HASH_DEL(ah_cache->table, ah);
		ah_cache->idle--;
		ah->next_retired = ah_cache->retired;
		ah_cache->retired = ah;
	}
}

bool ol_ah_cache_retire(struct ol_ah_cache *ah_cache)
{
	const size_t most = ol_min(OL_AH_IDLE_MAX, (size_t)ah_cache->device->limits.max_ah / 4);

	pthread_mutex_lock(&ah_cache->lock);
	const bool crowded = ah_cache->idle > most;
	if (crowded)
		retire_to(ah_cache, most / 2);
	pthread_mutex_unlock(&ah_cache->lock);
	return crowded;
}

void ol_ah_cache_trim(struct ol_ah_cache *ah_cache)
{
	while (ah_cache->retired) {
		struct ol_ah *ah = ah_cache->retired;

		ah_cache->retired = ah->next_retired;
		if (ah->handle)
			ibv_destroy_ah(ah->handle);
		free(ah);
	}
}

void ol_ah_cache_close(struct ol_ah_cache *ah_cache)
{
	retire_to(ah_cache, 0);
	ol_ah_cache_trim(ah_cache);
	pthread_mutex_destroy(&ah_cache->lock);
}
