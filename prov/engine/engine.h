/* The process's one engine thread. It runs while it has any domain. */
#ifndef OL_ENGINE_ENGINE_H
#define OL_ENGINE_ENGINE_H

#include "engine/progress.h"

#define OL_LEASE_SHORT (100 * OL_US)
#define OL_LEASE_LONG OL_MS

/* The engine's record of a domain. */
struct ol_engine_slot {
	/*
	 * The engine is serving the domain, so the caller needs no lease. Only the engine writes
	 * it.
	 */
	atomic_bool awake;
	/*
	 * The engine found the caller polling, stopped listening, and set the lease timer itself.
	 */
	atomic_bool summoned;

	char apart[OL_CACHE_LINE - 2];

	/* The rest is the engine's alone. */
	struct ol_progress *progress;
	uint64_t serial;
	struct ol_list listed;
	struct ol_list active;
	uint64_t polls_seen;
	uint64_t look_at;
	uint64_t refused_since;
	uint64_t worked_at;
	uint64_t serviced_at;
	uint64_t retry;
	bool lingering;
};

/* Both without the baton. The engine does not touch a domain again once it is removed. */
int ol_engine_add(struct ol_progress *progress, const struct ol_settings *settings);
void ol_engine_remove(struct ol_progress *progress);

/* Makes the engine sleep on the domain's descriptors again. */
void ol_engine_listen(struct ol_progress *progress);

/* What progress.c does for the engine. The first two need the baton. */
int ol_progress_service(struct ol_progress *progress, uint64_t now);
/* Arms the doorbells and the alarm. False if there was work, so that it is too early to sleep. */
bool ol_progress_prepare_sleep(struct ol_progress *progress);
void ol_progress_set_timer(int fd, uint64_t deadline);

#endif
