#include "stats/stats.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/list.h"
#include "base/settings.h"
#include "base/system.h"
#include "stats/identity.h"
#include "stats/publish.h"
#include "stats/report.h"
#include "stats/sum.h"

/* A closed peer's record stays readable until this many others have closed after it. */
#define CLOSED_PEERS_KEPT 1024

/* A peer's record that found no slot. */
struct private_peer {
	struct ol_stats_peer record;
	struct ol_list node;
};

/* Guards the slots and the process's header; a record's counts belong to its baton holder. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ol_stats_area *_Atomic area;
static int area_fd = -1;
static struct ol_list private_peers = {&private_peers, &private_peers};
static uint64_t last_serial;
static uint64_t last_inherited_serial;
static uint64_t pinned_bytes;
static bool report_requested;
static bool is_forked_child;

/* The slots of closed peers, oldest first. */
static uint16_t closed_slots[OL_STATS_PEERS];
static uint32_t closed_head;
static uint32_t closed_tail;
_Static_assert(OL_STATS_PEERS - 1 <= UINT16_MAX, "a slot's number must fit closed_slots");

static struct ol_identity identity;

static void read_identity(void)
{
	ol_identity_read(&identity);
}

const struct ol_identity *ol_stats_identity(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_identity);
	return &identity;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static void *map_private_area(void *address)
{
	void *memory = mmap(address, sizeof(*area), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static void start_child(void)
{
	/*
	 * A forked child does not inherit the mapping. It gets blank memory there, so that old
	 * pointers stay valid.
	 */
	if (area_fd >= 0)
		map_private_area(area);
	area = NULL;
	area_fd = -1;
	closed_head = closed_tail = 0;
	ol_list_init(&private_peers);
	last_inherited_serial = last_serial;
	pinned_bytes = 0;
	is_forked_child = true;
	drop_lock();
}

static void handle_forks(void)
{
	pthread_atfork(take_lock, drop_lock, start_child);
}

static void enter(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, handle_forks);
	take_lock();
}

/* Without a descriptor the area is private, so that counting never fails. */
static void create_area(void)
{
	const int fd = ol_memfd_create(OL_STATS_FILE_NAME, sizeof(*area));
	struct ol_stats_area *created = fd < 0 ? NULL : ol_memfd_map(fd, sizeof(*area));

	area_fd = fd;
	if (created) {
		/* A core dump would fill in every hole. */
		madvise(created, sizeof(*area), MADV_DONTDUMP);
	} else {
		ol_fd_close(&area_fd);
		created = map_private_area(NULL);
		if (!created)
			return;
	}
	created->process.engine_cpu = -1;
	created->process.pinned_bytes = pinned_bytes;
	if (area_fd >= 0)
		ol_stats_publish(area_fd, &created->process.preamble, OL_STATS_MAGIC,
				 ol_stats_identity());
	area = created;
}

/* Called before and after a move. A full barrier, paired with the reader's two looks at `moves`. */
static void mark_move(void)
{
	__atomic_fetch_add(&area->process.moves, 1, __ATOMIC_SEQ_CST);
}

static bool is_published(const void *record)
{
	return (uintptr_t)record - (uintptr_t)area < sizeof(*area);
}

static void *allocate_private(size_t size)
{
	void *record = aligned_alloc(OL_CACHE_LINE, size);

	if (!record)
		return NULL;
	area->process.unpublished++;
	return memset(record, 0, size);
}

static void free_private(void *record)
{
	area->process.unpublished--;
	free(record);
}

static struct ol_stats_endpoint *take_endpoint(void)
{
	for (uint32_t slot = 0; slot < OL_STATS_ENDPOINTS; slot++) {
		if (!area->endpoints[slot].serial) {
			area->process.endpoint_slots =
				ol_max(area->process.endpoint_slots, slot + 1);
			return &area->endpoints[slot];
		}
	}
	return allocate_private(sizeof(struct ol_stats_endpoint));
}

struct ol_stats_endpoint *ol_stats_open_endpoint(uint64_t incarnation)
{
	enter();
	if (!area)
		create_area();
	struct ol_stats_endpoint *endpoint = area ? take_endpoint() : NULL;
	if (endpoint) {
		endpoint->incarnation = incarnation;
		endpoint->serial = ++last_serial;
	}
	drop_lock();
	return endpoint;
}

static struct ol_stats_peer *take_peer(void)
{
	struct ol_stats_process *process = &area->process;
	const bool full = process->peer_slots == OL_STATS_PEERS;

	if (closed_tail - closed_head > (full ? 0 : CLOSED_PEERS_KEPT)) {
		struct ol_stats_peer *peer =
			&area->peers[closed_slots[closed_head++ % OL_STATS_PEERS]];

		mark_move();
		ol_stats_add_peer(&process->forgotten_peers[peer->link], peer);
		memset(peer, 0, sizeof(*peer));
		mark_move();
		return peer;
	}
	if (!full)
		return &area->peers[process->peer_slots++];
	struct private_peer *peer = allocate_private(sizeof(*peer));
	if (!peer)
		return NULL;
	ol_list_append(&private_peers, &peer->node);
	return &peer->record;
}

static bool is_inherited(const struct ol_stats_endpoint *endpoint)
{
	return endpoint->serial <= last_inherited_serial;
}

struct ol_stats_peer *ol_stats_open_peer(struct ol_stats_endpoint *endpoint, unsigned link)
{
	enter();
	struct ol_stats_peer *peer = is_inherited(endpoint) ? NULL : take_peer();
	if (peer) {
		peer->link = (uint8_t)link;
		peer->rank = -1;
		peer->endpoint = endpoint->serial;
		peer->local_lid = endpoint->lid;
		memcpy(peer->local_gid, endpoint->gid, sizeof(peer->local_gid));
		__atomic_store_n(&peer->serial, ++last_serial, __ATOMIC_RELEASE);
	}
	drop_lock();
	return peer;
}

void ol_stats_close_peer(struct ol_stats_endpoint *endpoint, struct ol_stats_peer *peer)
{
	if (is_inherited(endpoint))
		return;
	enter();
	ol_stats_add_peer(&endpoint->closed_peers[peer->link], peer);
	mark_move();
	if (peer->rail)
		endpoint->rails[peer->rail - 1].other_bytes += ol_stats_unstriped(peer);
	peer->endpoint = 0;
	mark_move();
	if (is_published(peer)) {
		closed_slots[closed_tail++ % OL_STATS_PEERS] = (uint16_t)(peer - area->peers);
	} else {
		struct private_peer *private = ol_container_of(peer, struct private_peer, record);

		ol_stats_add_peer(&area->process.forgotten_peers[peer->link], peer);
		ol_list_unlink(&private->node);
		free_private(private);
	}
	drop_lock();
}

void ol_stats_close_endpoint(struct ol_stats_endpoint *endpoint)
{
	if (is_inherited(endpoint))
		return;
	enter();
	mark_move();
	ol_stats_add_endpoint(&area->process.closed_endpoints, endpoint);
	if (is_published(endpoint))
		memset(endpoint, 0, sizeof(*endpoint));
	else
		free_private(endpoint);
	mark_move();
	drop_lock();
}

static void add_if_of(const struct ol_stats_endpoint *endpoint, const struct ol_stats_peer *peer,
		      struct ol_stats_totals totals[OL_STATS_LINKS])
{
	if (!endpoint || peer->endpoint == endpoint->serial)
		ol_stats_add_peer(&totals[peer->link], peer);
}

/* Of one endpoint or, with NULL, of the process. */
static void sum_traffic(const struct ol_stats_endpoint *endpoint,
			struct fi_onload_traffic traffic[OL_STATS_LINKS])
{
	struct ol_stats_totals totals[OL_STATS_LINKS] = {0};

	if (area) {
		memcpy(totals, endpoint ? endpoint->closed_peers : area->process.forgotten_peers,
		       sizeof(totals));
		for (uint32_t slot = 0; slot < area->process.peer_slots; slot++)
			add_if_of(endpoint, &area->peers[slot], totals);
	}
	ol_list_for_each(node, &private_peers)
		add_if_of(endpoint, &ol_container_of(node, struct private_peer, node)->record,
			  totals);
	for (unsigned link = 0; link < OL_STATS_LINKS; link++) {
		const struct ol_stats_flow tx = ol_stats_all_classes(totals[link].tx);
		const struct ol_stats_flow rx = ol_stats_all_classes(totals[link].rx);

		traffic[link] = (struct fi_onload_traffic){
			tx.messages, tx.bytes, rx.messages, rx.bytes, totals[link].rdma_operations,
		};
	}
}

void ol_stats_traffic(const struct ol_stats_endpoint *endpoint,
		      struct fi_onload_traffic traffic[OL_STATS_LINKS])
{
	enter();
	sum_traffic(endpoint, traffic);
	drop_lock();
}

void ol_stats_add_pinned(int64_t bytes)
{
	enter();
	pinned_bytes += (uint64_t)bytes;
	if (area)
		area->process.pinned_bytes = pinned_bytes;
	drop_lock();
}

/* Takes no lock: a process has one engine, and the area outlives it. */
void ol_stats_engine_woke(int cpu)
{
	struct ol_stats_area *current = area;

	if (current) {
		current->process.engine_cpu = cpu;
		current->process.engine_wakeups++;
	}
}

void ol_stats_request_report(void)
{
	enter();
	report_requested = true;
	drop_lock();
}

void ol_stats_print_report(void)
{
	take_lock();
	if (report_requested && (area || !is_forked_child)) {
		struct fi_onload_traffic traffic[OL_STATS_LINKS];
		struct ol_stats_endpoint sum = {0};

		sum_traffic(NULL, traffic);
		if (area)
			sum = area->process.closed_endpoints;
		for (uint32_t slot = 0; area && slot < area->process.endpoint_slots; slot++)
			ol_stats_add_endpoint(&sum, &area->endpoints[slot]);
		ol_stats_report(traffic, &sum);
	}
	report_requested = false;
	drop_lock();
}
