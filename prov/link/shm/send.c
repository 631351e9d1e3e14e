/* The producer's side of a ring, and the cells that hold its longer frames. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "link/shm/private.h"

#define BURST_FRAMES 3
#define CELLS_PER_PEER 64
/*
 * With this few cells free, a peer gets no more than its share: one that has stopped reading must
 * not take the last cells from the others.
 */
#define CELLS_SHARED_LOW (OL_SHM_CELLS / 4)
#define RECLAIM_DELAY (2 * OL_MS)

/* Frees cells on a timer. Short frames start no keep-alive, so nothing else would. */
static void reclaim(struct ol_timer *timer)
{
	struct ol_shm_link *link = ol_container_of(timer, struct ol_shm_link, reclaim);

	for (unsigned bit = 0; bit < link->channel_limit && !link->free_count; bit++) {
		struct ol_shm_channel *channel = link->started[bit];

		if (!channel || !channel->cell_count)
			continue;
		if (ol_shm_alive(&channel->base))
			ol_shm_ring_doorbell(channel);
		else
			channel->base.fail(channel->base.owner, FI_ECONNRESET,
					   "its process has ended");
	}
}

void ol_shm_cells_init(struct ol_shm_link *link)
{
	ol_timer_init(&link->reclaim, reclaim);
	for (unsigned cell = 0; cell < OL_SHM_CELLS; cell++)
		link->cells[cell].next = cell + 1 < OL_SHM_CELLS ? cell + 1 : OL_SHM_NO_CELL;
	link->free_cell = 0;
	link->last_free_cell = OL_SHM_CELLS - 1;
	link->free_count = OL_SHM_CELLS;
}

/*
 * A busy ring's cells go last in the free list: a cell that has left both cores' own caches is
 * filled almost twice as fast as one that the peer has just read. Others go first, so that few
 * pages are touched.
 */
static void free_first_cell(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;
	const uint8_t cell = channel->first_cell;

	channel->first_cell = link->cells[cell].next;
	channel->cell_count--;
	if (!link->free_count++) {
		link->free_cell = link->last_free_cell = cell;
	} else if (atomic_load_explicit(&channel->out->polled, memory_order_relaxed)) {
		link->cells[link->last_free_cell].next = cell;
		link->last_free_cell = cell;
	} else {
		link->cells[cell].next = link->free_cell;
		link->free_cell = cell;
	}
}

/* Reads the consumer's head, and frees the cells before it. False if the peer has damaged it. */
static bool follow_head(struct ol_shm_channel *channel)
{
	/* Acquire: the consumer has finished reading all that lies before it. */
	const uint32_t head = atomic_load_explicit(&channel->out->head, memory_order_acquire);

	if (head - channel->seen_head > channel->tail - channel->seen_head)
		return false;
	channel->seen_head = head;
	while (channel->cell_count &&
	       (int32_t)(head - channel->link->cells[channel->first_cell].position) > 0)
		free_first_cell(channel);
	return true;
}

static void read_head(struct ol_shm_channel *channel)
{
	if (!follow_head(channel))
		channel->base.fail(channel->base.owner, FI_EIO, "it damaged a shared ring");
}

void ol_shm_release(struct ol_shm_channel *channel)
{
	if (atomic_exchange(&channel->shared, false))
		return;
	if (channel->out)
		munmap(channel->out, OL_SHM_RING_FILE_SIZE);
	if (channel->in)
		munmap(channel->in, OL_SHM_RING_FILE_SIZE);
	free(channel);
}

/*
 * Whether a draining channel's peer is done with its cells. A peer withdraws only after its last
 * read.
 */
static bool settle(struct ol_shm_channel *channel)
{
	if (follow_head(channel) && channel->cell_count && !atomic_load(&channel->in->withdrawn) &&
	    ol_shm_alive(&channel->base))
		return false;
	while (channel->cell_count)
		free_first_cell(channel);
	return true;
}

static void collect_debts(struct ol_shm_link *link)
{
	for (struct ol_shm_channel **at = &link->draining_list, *draining; (draining = *at);) {
		if (settle(draining)) {
			*at = draining->next_draining;
			ol_shm_release(draining);
		} else {
			at = &draining->next_draining;
		}
	}
}

void ol_shm_retrieve_cells(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;

	collect_debts(link);
	/* A closing endpoint sends nothing more, so its cells are not reused anyway. */
	if (link->base.host->closing || settle(channel))
		return;
	atomic_store(&channel->shared, true);
	channel->next_draining = link->draining_list;
	link->draining_list = channel;
}

OL_INLINE bool spare_is_free(const struct ol_shm_channel *channel)
{
	return channel->tail - channel->spare_end >= channel->tail - channel->seen_head;
}

OL_INLINE bool has_room(const struct ol_shm_channel *channel, size_t length)
{
	if (channel->tail + ol_shm_frame_bytes(length) - channel->seen_head > OL_SHM_RING_SIZE)
		return false;
	if (length <= OL_SHM_INLINE_MAX)
		return true;
	if (channel->link->free_count > CELLS_SHARED_LOW)
		return channel->cell_count < CELLS_PER_PEER;
	return channel->link->free_count ? !channel->cell_count : spare_is_free(channel);
}

static bool find_room(struct ol_shm_channel *channel, size_t length)
{
	struct ol_shm_link *link = channel->link;

	read_head(channel);
	if (length > OL_SHM_INLINE_MAX && link->free_count <= CELLS_SHARED_LOW) {
		collect_debts(link);
		for (unsigned bit = 0; bit < link->channel_limit; bit++)
			if (link->started[bit] && link->started[bit]->cell_count)
				read_head(link->started[bit]);
	}
	if (has_room(channel, length))
		return true;
	if (!link->free_count && !ol_timer_armed(&link->reclaim))
		ol_timer_arm(&link->base.host->progress->timers, &link->reclaim,
			     ol_now() + RECLAIM_DELAY);
	/*
	 * `wants_room` is set only for a sleeper, since the consumer reads that cache line often.
	 */
	if (atomic_load_explicit(&link->segment->doorbell, memory_order_relaxed) ==
	    OL_SHM_DOORBELL_ALL)
		atomic_store(&channel->out->wants_room, 1);
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&channel->peer_segment->doorbell, memory_order_relaxed))
		ol_shm_ring_doorbell(channel);
	return false;
}

static uint8_t *next_cell(const struct ol_shm_channel *channel)
{
	const struct ol_shm_link *link = channel->link;

	return (link->free_count ? link->segment->cells[link->free_cell] : channel->out->spare) +
	       OL_SHM_CELL_LEAD;
}

static OL_NOINLINE void *reserve_cell(struct ol_shm_channel *channel, size_t length)
{
	const enum ol_shm_stores stores = length >= OL_SHM_TRIAL_MIN
						  ? ol_shm_trial_stores(channel->long_frames++)
						  : OL_SHM_UNTIMED;

	channel->base.streaming =
		stores ? stores == OL_SHM_STREAMING
		       : atomic_load_explicit(&channel->out->wants_streaming, memory_order_relaxed);
	channel->link->sample = (struct ol_shm_sample){stores, stores ? (uint32_t)ol_now() : 0};
	return next_cell(channel);
}

OL_INLINE void *next_room(struct ol_shm_channel *channel, size_t length)
{
	if (ol_likely(length <= OL_SHM_INLINE_MAX))
		return &channel->out->bytes[channel->tail % OL_SHM_RING_SIZE + 8];
	return reserve_cell(channel, length);
}

static OL_NOINLINE void *reserve_slow(struct ol_shm_channel *channel, size_t length)
{
	return find_room(channel, length) ? next_room(channel, length) : NULL;
}

void *ol_shm_reserve(struct ol_channel *base, size_t length)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);

	if (ol_unlikely(!has_room(channel, length)))
		return reserve_slow(channel, length);
	return next_room(channel, length);
}

static uint8_t take_cell(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;
	const uint8_t cell = link->free_cell;
	struct ol_shm_sample sample = link->sample;

	if (ol_unlikely(sample.stores)) {
		/* The time includes the stores that are still on their way. */
		atomic_thread_fence(memory_order_seq_cst);
		sample.nanoseconds = (uint32_t)ol_now() - sample.nanoseconds;
	}
	memcpy(next_cell(channel) - sizeof(sample), &sample, sizeof(sample));
	if (ol_unlikely(!link->free_count)) {
		channel->spare_end = channel->tail + OL_CACHE_LINE;
		return OL_SHM_SPARE_CELL;
	}
	link->free_cell = link->cells[cell].next;
	link->free_count--;
	link->cells[cell].position = channel->tail;
	if (channel->cell_count++)
		link->cells[channel->last_cell].next = cell;
	else
		channel->first_cell = cell;
	channel->last_cell = cell;
	return cell;
}

/* `cell` is one more than the number of the cell that holds the frame, or 0. */
OL_INLINE void publish(struct ol_shm_channel *channel, size_t length, unsigned flags, uint64_t cell)
{
	struct ol_shm_ring *ring = channel->out;
	const uint32_t position = channel->tail;
	const uint32_t next = position + ol_shm_frame_bytes(length);
	const uint64_t word = (uint64_t)(position + 1) << 32 | cell << 24 | length;

	channel->tail = next;
	if (flags & OL_FRAME_MESSAGE)
		channel->message_end = next;
	/* Clears the next frame's word if payload from an earlier lap could pass for it. */
	if (ol_unlikely(ol_shm_published(
		    atomic_load_explicit(ol_shm_word(ring, next), memory_order_relaxed), next)))
		atomic_store_explicit(ol_shm_word(ring, next), 0, memory_order_relaxed);
	/* Pairs with the acquire in receive.c. */
	atomic_store_explicit(ol_shm_word(ring, position), word, memory_order_release);
	/*
	 * Prefetches the next line only in a burst, where later stores would otherwise wait for
	 * each miss. Outside one, it would make the consumer miss when it looks past the frame.
	 */
	if (++channel->burst > BURST_FRAMES)
		ol_prefetch_for_writing(ol_shm_word(ring, next + 3 * OL_CACHE_LINE));

	if (ol_unlikely(!atomic_load_explicit(&ring->polled, memory_order_relaxed))) {
		ol_shm_mark_inbox(channel->peer_segment, channel->peer_inbox_bit);
		/* The peer's link may be parked. */
		atomic_thread_fence(memory_order_seq_cst);
	}
	/*
	 * Pairs with the fence in ol_shm_arm: the sleeper sees the frame, or we see its doorbell.
	 */
	if ((flags & (OL_FRAME_URGENT | OL_FRAME_REPLY)) || channel->peer_listens)
		atomic_thread_fence(memory_order_seq_cst);
	const uint32_t doorbell =
		atomic_load_explicit(&channel->peer_segment->doorbell, memory_order_relaxed);
	if (ol_unlikely(doorbell + (flags & OL_FRAME_URGENT) >= OL_SHM_DOORBELL_ALL))
		ol_shm_ring_doorbell(channel);
}

static OL_NOINLINE void commit_cell(struct ol_shm_channel *channel, size_t length, unsigned flags)
{
	publish(channel, length, flags, take_cell(channel) + 1U);
}

void ol_shm_commit(struct ol_channel *base, size_t length, unsigned flags)
{
	if (ol_unlikely(length > OL_SHM_INLINE_MAX))
		commit_cell(ol_shm_channel(base), length, flags);
	else
		publish(ol_shm_channel(base), length, flags, 0);
}

_Static_assert(OL_FRAME_URGENT + OL_SHM_DOORBELL_URGENT == OL_SHM_DOORBELL_ALL,
	       "see the sum above");
