#include "util/onload-monitor/jobs/source.h"

#include <unistd.h>

#include "base/clock.h"
#include "stats/sum.h"
#include "util/onload-monitor/jobs/waits.h"

#define ATTEMPTS 3
#define WAITING_VALID (3 * OL_SECOND)

/*
 * Files are copied and never mapped: a writer could then make a mapping fault, or fill its holes
 * with our memory, and could change a value between its check and its use.
 */
static struct ol_stats_area copy;

static bool read_part(const struct source *source, void *part, size_t size)
{
	return pread(source->file.fd, part, size, (char *)part - (char *)&copy) == (ssize_t)size;
}

/* Enters what has grown. A count that falls is ignored until it passes its old value. */
static void advance(void *total, void *entered, const void *current, size_t words)
{
	uint64_t *sum = total;
	uint64_t *before = entered;
	const uint64_t *now = current;

	for (size_t i = 0; i < words; i++) {
		if (now[i] > before[i]) {
			sum[i] += now[i] - before[i];
			before[i] = now[i];
		}
	}
}

static void read_profile(struct source *source, const struct reading *reading)
{
	struct rank *rank = source->rank;
	struct profile_area area;

	if (pread(source->file.fd, &area, sizeof(area), 0) != sizeof(area))
		return;
	advance(rank->counters.functions, source->entered.functions, area.functions,
		PROFILE_FUNCTION_COUNT * WORDS_OF(struct profile_counts));
	if (reading->running && area.entered < PROFILE_FUNCTION_COUNT) {
		rank->levels.call = (enum profile_function)area.entered;
		rank->levels.call_entered_at = area.entered_at;
		rank->levels.envelope = area.envelope;
	}
}

/* Fills `copy`, with its slot counts cut to what was read. */
static bool copy_area(const struct source *source, const struct reading *reading)
{
	struct ol_stats_process *process = &copy.process;

	for (unsigned attempt = 0; attempt < ATTEMPTS; attempt++) {
		if (!read_part(source, process, sizeof(*process)))
			return false;
		const uint64_t moves = process->moves;
		const uint64_t peers = ol_min(process->peer_slots, OL_STATS_PEERS);

		process->endpoint_slots = ol_min(process->endpoint_slots, OL_STATS_ENDPOINTS);
		process->peer_slots = ol_min(peers, source->slot_count + reading->records_left);
		if (process->peer_slots < peers || process->unpublished)
			source->rank->incomplete = true;
		if (!read_part(source, copy.endpoints,
			       process->endpoint_slots * sizeof(copy.endpoints[0])) ||
		    !read_part(source, copy.peers, process->peer_slots * sizeof(copy.peers[0])) ||
		    !read_part(source, &process->moves, sizeof(process->moves)))
			return false;
		if (!reading->running || (moves == process->moves && moves % 2 == 0))
			return true;
	}
	return false;
}

static void add_pace(struct pace *pace, const struct ol_stats_flow growth[OL_CLASSES],
		     double per_second)
{
	pace->pushed += (double)pushed_bytes(growth) * per_second;
	pace->pulled += (double)growth[OL_CLASS_READ].bytes * per_second;
}

static void enter_peer(struct rank *rank, struct slot *slot, const struct ol_stats_peer *peer,
		       struct reading *reading)
{
	struct ol_stats_totals current = {0};
	struct ol_stats_totals growth = {0};

	if (slot->serial != peer->serial)
		*slot = (struct slot){.serial = peer->serial};
	ol_stats_add_peer(&current, peer);
	if (!memcmp(&current, &slot->entered, sizeof(current)))
		return;

	struct flow_key key = {
		.peer = {.rank = peer->rank < 0 ? -1 : peer->rank, .lid = peer->lid},
		.local_lid = peer->local_lid,
		.link = peer->link,
	};
	clean_text(key.peer.host, sizeof(key.peer.host), peer->host, sizeof(peer->host));
	struct flow *flow = rank_find_flow(rank, &key);
	if (!flow && !reading->records_left) {
		rank->incomplete = true;
		return;
	}
	if (!flow) {
		reading->records_left--;
		flow = rank_flow(rank, &key);
	}
	flow->incarnation = peer->incarnation;
	advance(&growth, &slot->entered, &current, WORDS_OF(growth));
	ol_stats_add_totals(&flow->totals, &growth);
	add_pace(&flow->tx_pace, growth.tx, reading->per_second);
	add_pace(&flow->rx_pace, growth.rx, reading->per_second);
}

/* Adds an open peer's part to its endpoint's rail, in the copy. */
static void enter_path(struct rank *rank, const struct ol_stats_peer *peer,
		       const struct reading *reading)
{
	rank->levels.displaced_peers += reading->running && peer->displaced;
	for (uint32_t i = 0;
	     peer->rail && peer->rail <= OL_STATS_RAILS && i < copy.process.endpoint_slots; i++) {
		if (copy.endpoints[i].serial == peer->endpoint) {
			copy.endpoints[i].rails[peer->rail - 1].other_bytes +=
				ol_stats_unstriped(peer);
			return;
		}
	}
}

static void enter_peers(struct source *source, struct reading *reading, struct counters *current)
{
	const uint32_t count = copy.process.peer_slots;

	if (count > source->slot_count) {
		struct slot *slots = allocate(count, sizeof(*slots));

		if (source->slots)
			memcpy(slots, source->slots, source->slot_count * sizeof(*slots));
		free(source->slots);
		reading->records_left -= count - source->slot_count;
		source->slots = slots;
		source->slot_count = count;
	}
	memcpy(current->links, copy.process.forgotten_peers, sizeof(current->links));
	for (uint32_t i = 0; i < count; i++) {
		const struct ol_stats_peer *peer = &copy.peers[i];

		if (peer->serial && peer->link < OL_STATS_LINKS) {
			ol_stats_add_peer(&current->links[peer->link], peer);
			enter_peer(source->rank, &source->slots[i], peer, reading);
			if (peer->endpoint)
				enter_path(source->rank, peer, reading);
		}
	}
}

/* An application that has stopped waiting leaves its last entries behind. */
static bool is_recent(uint64_t refreshed_at, uint64_t now)
{
	return now - ol_min(refreshed_at, now) < WAITING_VALID;
}

static void enter_levels(struct levels *levels, const struct ol_stats_endpoint *endpoint,
			 uint64_t now)
{
	levels->buffer_bytes += endpoint->buffer_bytes;
	levels->posted_receives += endpoint->posted_receives;
	levels->unexpected_messages += endpoint->unexpected_messages;
	levels->unexpected_bytes += endpoint->unexpected_bytes;
	levels->pending_operations += endpoint->pending_operations;
	for (unsigned i = 0; is_recent(endpoint->refreshed_at, now) && i < OL_STATS_WAITING; i++)
		waits_add(levels, &endpoint->waiting[i]);
	if (is_recent(endpoint->probed_at, now))
		waits_add(levels, &endpoint->probe);
	if (levels->endpoint_count < ol_count_of(levels->endpoints))
		levels->endpoints[levels->endpoint_count++] = endpoint->incarnation;
}

static void enter_endpoints(struct rank *rank, const struct reading *reading,
			    struct counters *current)
{
	struct ol_stats_endpoint *sum = &copy.process.closed_endpoints;

	for (uint32_t i = 0; i < copy.process.endpoint_slots; i++) {
		if (!copy.endpoints[i].serial)
			continue;
		ol_stats_add_endpoint(sum, &copy.endpoints[i]);
		if (reading->running)
			enter_levels(&rank->levels, &copy.endpoints[i], reading->now);
	}
	memcpy(current->sizes, sum->sizes, sizeof(current->sizes));
	memcpy(current->fallbacks, sum->fallbacks, sizeof(current->fallbacks));
	current->resends = sum->resends;
	current->stalls = sum->stalls;
	current->peer_failures = sum->peer_failures;
	current->frames_by_engine = sum->frames_by_engine;
	current->frames_by_caller = sum->frames_by_caller;
	current->collectives = sum->collectives;
	current->collective_failures = sum->collective_failures;
	if (sum->device_port) {
		rank->device_port = sum->device_port;
		clean_text(rank->device, sizeof(rank->device), sum->device, sizeof(sum->device));
	}
}

static void enter_rails(struct source *source, const struct ol_stats_rail rails[OL_STATS_RAILS])
{
	for (const struct ol_stats_rail *rail = rails; rail < rails + OL_STATS_RAILS; rail++) {
		const uint64_t bytes = rail->striped_bytes + rail->other_bytes;
		uint64_t *entered = bytes ? rail_bytes(&source->entered_rails, rail->name) : NULL;
		uint64_t *total = entered ? rail_bytes(&source->rank->rails, rail->name) : NULL;

		if (total)
			advance(total, entered, &bytes, 1);
	}
}

static void read_provider(struct source *source, struct reading *reading)
{
	struct rank *rank = source->rank;
	struct counters current = {0};

	if (!copy_area(source, reading))
		return;
	enter_peers(source, reading, &current);
	enter_endpoints(rank, reading, &current);
	enter_rails(source, copy.process.closed_endpoints.rails);
	current.engine_wakeups = copy.process.engine_wakeups;
	rank->engine_cpu = copy.process.engine_cpu;
	if (reading->running)
		rank->levels.pinned_bytes += copy.process.pinned_bytes;
	if (current.peer_failures > source->entered.peer_failures)
		rank->lost_peer_at = reading->now;

	const struct ol_stats_totals before = total_traffic(&rank->counters);
	advance(&rank->counters, &source->entered, &current, WORDS_OF(current));
	const struct ol_stats_totals after = total_traffic(&rank->counters);
	const uint64_t tx =
		ol_stats_all_classes(after.tx).bytes - ol_stats_all_classes(before.tx).bytes;
	const uint64_t rx =
		ol_stats_all_classes(after.rx).bytes - ol_stats_all_classes(before.rx).bytes;

	rank->levels.tx_rate += (double)tx * reading->per_second;
	rank->levels.rx_rate += (double)rx * reading->per_second;
	/* The first reading cannot tell when the counts grew. */
	if (source->read_at && memcmp(&before, &after, sizeof(before)) != 0)
		rank->moved_at = reading->now;
}

void source_read(struct source *source, struct reading *reading)
{
	const struct counters before = source->entered;

	if (source->is_profile)
		read_profile(source, reading);
	else
		read_provider(source, reading);
	if (memcmp(&before, &source->entered, sizeof(before)) != 0)
		source->rank->changed = true;
	source->read_at = reading->now;
}
