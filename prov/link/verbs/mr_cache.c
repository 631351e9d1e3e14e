/*
 * The index is an array sorted by protection domain, access and start. Among entries of one domain
 * and access none contains another, so the last that starts at or before an address also reaches
 * furthest. An entry that leaves the index lives on until its last user drops it.
 */
#include "link/verbs/mr_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "link/verbs/memlock.h"
#include "link/verbs/uffd.h"
#include "link/verbs/verbs.h"
#include "stats/stats.h"

#define UNWATCHABLE_MAX 16
#define MERGED_MAX (256 * OL_MIB) /* registering more would hold up one transfer too long */

struct entry {
	struct ol_reg reg;
	struct ibv_pd *pd;
	struct ol_interval interval;
	unsigned access;
	unsigned users;
	bool indexed;
	struct ibv_mr *region;
	struct ol_list node; /* on `idle`, `forming` or `doomed`, or on none while in use */
};

static struct cache {
	pthread_mutex_t lock; /* never held across a verbs call */
	/* Taken first, and held while doomed entries are deregistered, so that closing can wait. */
	pthread_mutex_t reaping;
	unsigned users;
	int news; /* uffd's descriptor; negative while it does not run */
	size_t idle_limit;
	size_t idle_bytes;
	struct ol_list idle;	/* oldest first */
	struct ol_list forming; /* being registered, and so far unchanged */
	struct ol_list doomed;
	size_t count;
	/* Memory that could not be watched lately. Finding that out takes longer than a copy. */
	struct {
		struct ol_interval interval;
		uint64_t until;
	} unwatchable[UNWATCHABLE_MAX];
	unsigned next_unwatchable;
} cache;

/* Apart from the rest, so that only its used part is ever touched. */
static struct entry *entries[OL_MR_CACHE_ENTRIES];

static void reset(void)
{
	cache = (struct cache){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.reaping = PTHREAD_MUTEX_INITIALIZER,
		.news = -1,
	};
	ol_list_init(&cache.idle);
	ol_list_init(&cache.forming);
	ol_list_init(&cache.doomed);
	ol_uffd_forget();
}

static void initialise(void)
{
	reset();
	/* A child inherits the entries but not the registrations. */
	pthread_atfork(NULL, NULL, reset);
}

static size_t bytes_of(const struct entry *entry)
{
	return entry->interval.end - entry->interval.start;
}

static bool same_kind(const struct entry *one, const struct entry *other)
{
	return one->pd == other->pd && one->access == other->access;
}

static bool contains(const struct entry *outer, const struct entry *inner)
{
	return same_kind(outer, inner) && outer->interval.start <= inner->interval.start &&
	       outer->interval.end >= inner->interval.end;
}

static bool sorts_after(const struct entry *one, const struct entry *other)
{
	if (one->pd != other->pd)
		return (uintptr_t)one->pd > (uintptr_t)other->pd;
	if (one->access != other->access)
		return one->access > other->access;
	return one->interval.start > other->interval.start;
}

/* The number of entries that do not sort after `key`. */
static size_t rank_of(const struct entry *key)
{
	size_t low = 0;

	for (size_t high = cache.count; low < high;) {
		const size_t middle = (low + high) / 2;

		if (sorts_after(entries[middle], key))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static struct entry *look_up(const struct entry *key)
{
	const size_t rank = rank_of(key);

	return rank && contains(entries[rank - 1], key) ? entries[rank - 1] : NULL;
}

static void unindex(size_t at)
{
	struct entry *entry = entries[at];

	memmove(&entries[at], &entries[at + 1], (--cache.count - at) * sizeof(struct entry *));
	entry->indexed = false;
	if (entry->users)
		return;
	cache.idle_bytes -= bytes_of(entry);
	ol_list_unlink(&entry->node);
	ol_list_append(&cache.doomed, &entry->node);
}

static void doom_oldest(void)
{
	unindex(rank_of(ol_list_first(&cache.idle, struct entry, node)) - 1);
}

static void insert(struct entry *entry)
{
	if (look_up(entry))
		return;
	size_t first = rank_of(entry);

	first -= first && contains(entry, entries[first - 1]);
	while (first < cache.count && contains(entry, entries[first]))
		unindex(first);
	if (cache.count == OL_MR_CACHE_ENTRIES) {
		if (ol_list_empty(&cache.idle))
			return;
		doom_oldest();
	}
	const size_t at = rank_of(entry);
	memmove(&entries[at + 1], &entries[at], (cache.count++ - at) * sizeof(struct entry *));
	entries[at] = entry;
	entry->indexed = true;
}

static bool overlap(struct ol_interval one, struct ol_interval other)
{
	return one.start < other.end && other.start < one.end;
}

static void apply_changes(void)
{
	struct ol_interval changed;

	while (ol_uffd_take(&changed)) {
		for (size_t at = cache.count; at-- > 0;)
			if (overlap(entries[at]->interval, changed))
				unindex(at);
		ol_list_for_each_safe(node, &cache.forming)
			if (overlap(ol_container_of(node, struct entry, node)->interval, changed))
				ol_list_remove(node);
	}
}

static int64_t pinned_by(const struct entry *entry)
{
	return entry->access & OL_REG_ON_DEMAND ? 0 : (int64_t)bytes_of(entry);
}

static void destroy(struct entry *entry)
{
	const int error = ibv_dereg_mr(entry->region);

	if (error)
		ol_fail_system(error, "deregister memory");
	ol_stats_add_pinned(-pinned_by(entry));
	free(entry);
}

/* Called without the lock. True if anything was deregistered. */
static bool reap(void)
{
	struct ol_list doomed;

	ol_list_init(&doomed);
	pthread_mutex_lock(&cache.reaping);
	pthread_mutex_lock(&cache.lock);
	ol_list_splice(&doomed, &cache.doomed);
	pthread_mutex_unlock(&cache.lock);
	const bool any = !ol_list_empty(&doomed);
	ol_list_for_each_safe(node, &doomed)
		destroy(ol_container_of(node, struct entry, node));
	pthread_mutex_unlock(&cache.reaping);
	return any;
}

void ol_mr_cache_purge(void)
{
	pthread_mutex_lock(&cache.lock);
	apply_changes();
	pthread_mutex_unlock(&cache.lock);
	reap();
}

bool ol_mr_cache_evict(size_t bytes)
{
	pthread_mutex_lock(&cache.lock);
	const size_t keep = cache.idle_bytes - ol_min(bytes, cache.idle_bytes);
	apply_changes();
	while (cache.idle_bytes > keep)
		doom_oldest();
	const bool any = !ol_list_empty(&cache.doomed);
	pthread_mutex_unlock(&cache.lock);
	return reap() || any;
}

static unsigned verbs_access(unsigned access)
{
	return (access & OL_REG_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (access & OL_REG_RELAXED ? IBV_ACCESS_RELAXED_ORDERING : 0) |
	       (access & OL_REG_ON_DEMAND ? IBV_ACCESS_ON_DEMAND : 0) |
	       (access & OL_REG_MW_BIND ? IBV_ACCESS_MW_BIND : 0) |
	       (access & OL_REG_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (access & OL_REG_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE
					     : 0);
}

/* The iova keeps the memory's offset in the largest page, so that the adapter can use such pages.
 */
uint64_t ol_fresh_iova(uintptr_t memory, size_t length)
{
	static _Atomic uint64_t next = UINT64_C(1) << 62;
	const uint64_t page = 1024 * OL_MIB;

	return atomic_fetch_add(&next, ol_round_up(memory % page + length, page)) + memory % page;
}

/* Returns 0 or an errno value. */
static int enrol(struct entry *entry)
{
	entry->reg.iova = entry->access & OL_REG_ON_DEMAND
				  ? ol_fresh_iova(entry->interval.start, bytes_of(entry))
				  : entry->interval.start;
	for (;;) {
		entry->region =
			ibv_reg_mr_iova2(entry->pd, (void *)entry->interval.start, bytes_of(entry),
					 entry->reg.iova, verbs_access(entry->access));
		if (entry->region)
			break;
		const int error = errno ? errno : EIO;
		if (error != ENOMEM || !ol_mr_cache_evict(bytes_of(entry)))
			return error;
	}
	entry->reg.local_key = entry->region->lkey;
	entry->reg.remote_key = entry->region->rkey;
	entry->reg.needs_mw = entry->access & OL_REG_MW_BIND;
	ol_stats_add_pinned(pinned_by(entry));
	return 0;
}

static struct entry key_of(struct ibv_pd *pd, const void *memory, size_t length, unsigned access)
{
	return (struct entry){
		.pd = pd,
		.interval = {(uintptr_t)memory, (uintptr_t)memory + length},
		.access = access & ~(OL_REG_IF_KEPT | OL_REG_OWNED),
		.users = 1,
	};
}

struct ol_reg *ol_reg_exact(struct ibv_pd *pd, const void *memory, size_t length, unsigned access)
{
	struct entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return NULL;
	*entry = key_of(pd, memory, length, access);
	entry->reg.exclusive = true;
	const int error = enrol(entry);
	if (!error)
		return &entry->reg;
	free(entry);
	errno = error;
	return NULL;
}

void ol_reg_release(struct ol_reg *reg)
{
	destroy(ol_container_of(reg, struct entry, reg));
}

struct ibv_mr *ol_reg_mr(const struct ol_reg *reg)
{
	return ol_container_of(reg, struct entry, reg)->region;
}

struct ol_reg *ol_mr_cache_find(struct ibv_pd *pd, const void *memory, size_t length,
				unsigned access)
{
	const struct entry key = key_of(pd, memory, length, access);
	struct entry *entry = NULL;

	pthread_mutex_lock(&cache.lock);
	if (look_up(&key) && ol_uffd_settled()) {
		apply_changes();
		entry = look_up(&key);
	}
	if (entry && !entry->users++) {
		cache.idle_bytes -= bytes_of(entry);
		ol_list_remove(&entry->node);
	}
	pthread_mutex_unlock(&cache.lock);
	return entry ? &entry->reg : NULL;
}

static bool was_unwatchable(const struct entry *entry)
{
	const uint64_t now = ol_now();

	for (size_t i = 0; i < UNWATCHABLE_MAX; i++)
		if (now < cache.unwatchable[i].until &&
		    overlap(cache.unwatchable[i].interval, entry->interval))
			return true;
	return false;
}

static void note_unwatchable(struct ol_interval interval)
{
	const unsigned slot = cache.next_unwatchable++ % UNWATCHABLE_MAX;

	cache.unwatchable[slot].interval = interval;
	cache.unwatchable[slot].until = ol_now() + 100 * OL_MS;
}

/* Takes a neighbour in if the two touch, and it is less than twice as long. */
static bool absorb(struct entry *entry, const struct entry *neighbour, size_t limit)
{
	if (!same_kind(entry, neighbour) || neighbour->interval.start > entry->interval.end ||
	    neighbour->interval.end < entry->interval.start ||
	    bytes_of(neighbour) / 2 >= bytes_of(entry) ||
	    bytes_of(entry) + bytes_of(neighbour) > limit)
		return false;
	entry->interval.start = ol_min(entry->interval.start, neighbour->interval.start);
	entry->interval.end = ol_max(entry->interval.end, neighbour->interval.end);
	return true;
}

/*
 * Widens an entry over its neighbours, which it will replace. A byte is registered again
 * only when its entry grows by half: a buffer of n blocks ends up as about
 * log n entries, for log n times the work.
 */
static void merge(struct entry *entry, size_t limit)
{
	size_t left = rank_of(entry);
	size_t right = left;

	for (;;) {
		if (left && absorb(entry, entries[left - 1], limit))
			left--;
		else if (right < cache.count && absorb(entry, entries[right], limit))
			right++;
		else
			return;
	}
}

/*
 * Registers an entry, and indexes it if it can be watched and its pages did not change meanwhile.
 * Returns 0 or an errno value; or -1 if it would not be kept and `must_keep` is set.
 */
static int form(struct entry *entry, size_t merge_limit, bool must_keep)
{
	pthread_mutex_lock(&cache.lock);
	apply_changes();
	const bool wanted = cache.news >= 0 && bytes_of(entry) <= cache.idle_limit &&
			    !(must_keep && was_unwatchable(entry));
	if (wanted)
		merge(entry, ol_min(merge_limit, cache.idle_limit / 4));
	/* From here on, a change to its pages takes it off this list. */
	ol_list_append(&cache.forming, &entry->node);
	pthread_mutex_unlock(&cache.lock);

	const bool watched = wanted && ol_uffd_cover(entry->interval);
	const int error = must_keep && !watched ? -1 : enrol(entry);

	pthread_mutex_lock(&cache.lock);
	const bool unchanged = !ol_list_empty(&entry->node);
	ol_list_remove(&entry->node);
	if (wanted && !watched && unchanged)
		note_unwatchable(entry->interval);
	if (!error && watched && unchanged)
		insert(entry);
	pthread_mutex_unlock(&cache.lock);
	reap();
	return error;
}

struct ol_reg *ol_mr_cache_make(struct ibv_pd *pd, const void *memory, size_t length,
				unsigned access)
{
	struct ol_reg *found =
		access & OL_REG_OWNED ? NULL : ol_mr_cache_find(pd, memory, length, access);
	struct entry *entry = found ? NULL : malloc(sizeof(*entry));
	size_t merge_limit = 0;

	if (!entry)
		return found;
	*entry = key_of(pd, memory, length, access);
	/*
	 * Whole pages serve more transfers, but a peer's key must not reach a buffer's neighbours.
	 */
	if (!(access & (OL_REG_REMOTE_READ | OL_REG_REMOTE_WRITE))) {
		const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);

		entry->interval.start &= ~(page - 1);
		entry->interval.end = ol_round_up(entry->interval.end, page);
		merge_limit = ol_min(MERGED_MAX, ol_memlock_limit() / 8);
	}
	const struct ol_interval own = entry->interval;
	int error = access & OL_REG_OWNED ? enrol(entry)
					  : form(entry, merge_limit, access & OL_REG_IF_KEPT);

	/* A neighbour may be what cannot be registered any more. */
	if (error > 0 && bytes_of(entry) > own.end - own.start) {
		entry->interval = own;
		error = form(entry, 0, access & OL_REG_IF_KEPT);
	}
	if (!error)
		return &entry->reg;
	free(entry);
	errno = error < 0 ? 0 : error;
	return NULL;
}

void ol_mr_cache_share(struct ol_reg *reg)
{
	pthread_mutex_lock(&cache.lock);
	ol_container_of(reg, struct entry, reg)->users++;
	pthread_mutex_unlock(&cache.lock);
}

bool ol_mr_cache_drop(struct ol_reg *reg)
{
	struct entry *entry = ol_container_of(reg, struct entry, reg);

	pthread_mutex_lock(&cache.lock);
	if (!--entry->users) {
		ol_list_append(entry->indexed ? &cache.idle : &cache.doomed, &entry->node);
		cache.idle_bytes += entry->indexed ? bytes_of(entry) : 0;
	}
	while (cache.idle_bytes > cache.idle_limit)
		doom_oldest();
	const bool doomed = !ol_list_empty(&cache.doomed);
	pthread_mutex_unlock(&cache.lock);
	return doomed;
}

int ol_mr_cache_open(size_t bytes)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ol_reason reason;

	pthread_once(&once, initialise);
	pthread_mutex_lock(&cache.lock);
	cache.users++;
	cache.idle_limit = bytes;
	if (bytes && cache.news < 0) {
		cache.news = ol_uffd_start(&reason);
		if (cache.news < 0)
			ol_warn("%s", reason.text);
	}
	const int news = cache.news < 0 ? -1 : cache.news;
	pthread_mutex_unlock(&cache.lock);
	return news;
}

static void stop_watching(void)
{
	while (cache.count)
		unindex(cache.count - 1);
	if (cache.news >= 0)
		ol_uffd_stop();
	cache.news = -1;
}

void ol_mr_cache_close(struct ibv_pd *pd)
{
	pthread_mutex_lock(&cache.lock);
	for (size_t at = cache.count; at-- > 0;)
		if (entries[at]->pd == pd)
			unindex(at);
	if (!--cache.users)
		stop_watching();
	pthread_mutex_unlock(&cache.lock);
	reap();
}
