#include "proto/cm/notice.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/core/failure.h"

#define SAME_OUTAGE (5 * OL_SECOND) /* since a peer was last found silent */
#define SAME_MOVE (10 * OL_SECOND)  /* since a peer last made it */
#define LONG_PAUSE (2 * OL_SECOND)
#define PLACES (OL_LINK_KINDS * OL_RAILS_MAX)

static _Atomic uint64_t silent_at;
/* By the links and local rails that were left and reached. */
static _Atomic uint64_t moved_at[PLACES][PLACES];

static bool is_news(_Atomic uint64_t *last_at, uint64_t lasts)
{
	const uint64_t now = ol_now();
	const uint64_t last = atomic_exchange(last_at, now);

	return !last || now > last + lasts;
}

void ol_notice_wait(const struct ol_peer *peer, const char *cause, const char *remedy)
{
	if (!is_news(&silent_at, SAME_OUTAGE))
		return;
	struct ol_err_data *line = ol_failure_text(peer, cause, remedy);

	ol_notice("waiting for %s", line ? line->bytes : cause);
	free(line);
}

void ol_notice_outage(const struct ol_peer *peer, const char *cause, const char *remedy)
{
	char text[OL_LINE_MAX / 2];

	snprintf(text, sizeof(text), "%s, and it is given up after %.0f s", cause,
		 (double)peer->ep->domain->settings.peer_timeout / OL_SECOND);
	ol_notice_wait(peer, text, remedy);
}

static unsigned place_of(struct ol_path path)
{
	return path.kind * OL_RAILS_MAX + path.local;
}

static const char *rail_name(const struct ol_peer *peer, struct ol_path path)
{
	return ol_host_rail_stats(&peer->ep->host, ol_path_family(path), path.local)->name;
}

void ol_notice_resumed(const struct ol_peer *peer)
{
	const struct ol_recovery *recovery = peer->recovery;
	const struct ol_path from = recovery->last;
	const struct ol_path to = peer->conn.path;
	const uint64_t pause = ol_now() - recovery->broken_at;
	const bool moved = !ol_path_same(from, to);

	if (moved)
		peer->ep->stats->fallbacks[recovery->planned ? OL_FALLBACK_RETURN
							     : OL_FALLBACK_FAIL_OVER]++;
	if ((!moved && pause < LONG_PAUSE) ||
	    !is_news(&moved_at[place_of(from)][place_of(to)], SAME_MOVE))
		return;
	/* A move away from here is now news again. */
	for (unsigned place = 0; place < PLACES; place++)
		if (place != place_of(to))
			moved_at[place_of(to)][place] = 0;
	if (!moved)
		ol_notice("traffic has resumed over %s on %s, after %.1f s: %s",
			  ol_link_names[to.kind], rail_name(peer, to), (double)pause / OL_SECOND,
			  recovery->cause);
	else if (place_of(from) == place_of(to))
		ol_notice("traffic over %s on %s has moved to another port of %s: %s",
			  ol_link_names[to.kind], rail_name(peer, to), peer->conn.stats->host,
			  recovery->cause);
	else
		ol_notice("traffic has moved from %s on %s to %s on %s: %s",
			  ol_link_names[from.kind], rail_name(peer, from), ol_link_names[to.kind],
			  rail_name(peer, to), recovery->cause);
}
