/*
 * The consumer's side. Busy rings are polled directly; the rest announce themselves in
 * the inbox.
 */
#include <string.h>

#include "link/shm/private.h"

#define BATCH_FRAMES 32
#define BATCH_BYTES (64 * OL_KIB) /* bounds the time for which the baton is held */
#define HOT_FRAMES 8		  /* between two reviews, to earn direct polling */
#define PREFETCH_BYTES OL_KIB
#define REVIEW_POLLS 4096
#define REVIEW_INTERVAL (10 * OL_MS)

static bool has_frame(const struct ol_shm_channel *channel)
{
	return ol_shm_published(
		atomic_load_explicit(ol_shm_word(channel->in, channel->head), memory_order_relaxed),
		channel->head);
}

/* False if the peer has broken the rules. */
static OL_NOINLINE bool deliver_cell(struct ol_shm_channel *channel, uint64_t word, size_t length)
{
	const unsigned cell = (uint8_t)(word >> 24) - 1;
	struct ol_shm_sample sample;

	if (length > OL_SHM_FRAME_MAX || cell > OL_SHM_SPARE_CELL)
		return false;
	const uint8_t *frame =
		(cell < OL_SHM_CELLS ? channel->peer_segment->cells[cell] : channel->in->spare) +
		OL_SHM_CELL_LEAD;

	/* The payload's first misses overlap with the header's. */
	for (size_t at = OL_CACHE_LINE; at < ol_min(length, PREFETCH_BYTES); at += OL_CACHE_LINE)
		__builtin_prefetch(frame + at);
	memcpy(&sample, frame - sizeof(sample), sizeof(sample));
	const uint64_t began = sample.stores ? ol_now() : 0;

	channel->base.deliver(channel->base.owner, frame, length);
	if (began)
		atomic_store_explicit(&channel->in->wants_streaming,
				      ol_shm_trial_record(&channel->trial, sample.stores, length,
							  ol_now() - began + sample.nanoseconds),
				      memory_order_relaxed);
	return true;
}

static OL_NOINLINE int consume(struct ol_shm_channel *channel)
{
	struct ol_shm_ring *ring = channel->in;
	size_t bytes = 0;
	int frames = 0;

	for (; frames < BATCH_FRAMES && bytes < BATCH_BYTES; frames++) {
		const uint64_t word = atomic_load_explicit(ol_shm_word(ring, channel->head),
							   memory_order_acquire);
		const size_t length = word & 0xffffff;

		if (!ol_shm_published(word, channel->head))
			break;
		if (ol_likely(length <= OL_SHM_INLINE_MAX)) {
			channel->base.deliver(channel->base.owner,
					      &ring->bytes[channel->head % OL_SHM_RING_SIZE + 8],
					      length);
		} else if (!deliver_cell(channel, word, length)) {
			channel->base.fail(channel->base.owner, FI_ECONNRESET,
					   "it damaged a shared ring");
			break;
		}
		channel->head += ol_shm_frame_bytes(length);
		atomic_store_explicit(&ring->head, channel->head, memory_order_release);
		bytes += length;
	}
	channel->activity += frames;
	channel->burst = 0;
	/* There is no fence, so the request can be missed; the producer also retries on a timer. */
	if (ol_unlikely(atomic_load_explicit(&ring->wants_room, memory_order_relaxed))) {
		atomic_store_explicit(&ring->wants_room, 0, memory_order_relaxed);
		ol_shm_ring_doorbell(channel);
	}
	return frames;
}

static unsigned hot_index(const struct ol_shm_channel *channel)
{
	unsigned index = 0;

	while (index < channel->link->hot_count && channel->link->hot[index] != channel)
		index++;
	return index;
}

static void consider_for_hot(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;
	const unsigned index = hot_index(channel);

	if (channel->reviewed != link->reviews) {
		channel->reviewed = link->reviews;
		channel->activity = 1;
	}
	if (channel->activity < HOT_FRAMES || index == OL_SHM_HOT_MAX)
		return;
	if (index == link->hot_count)
		link->hot[link->hot_count++] = channel;
	atomic_store_explicit(&channel->in->polled, 1, memory_order_relaxed);
}

/*
 * An idle ring is told to use the inbox at one review and dropped only at the next: its producer
 * reads `polled` without a fence, so a frame may still be on its way out of a store buffer.
 */
static OL_NOINLINE void review_hot(struct ol_shm_link *link)
{
	const uint64_t now = ol_now();

	link->until_review = REVIEW_POLLS;
	if (now < link->reviewed_at + REVIEW_INTERVAL)
		return;
	link->reviewed_at = now;
	link->reviews++;
	for (unsigned index = link->hot_count; index-- > 0;) {
		struct ol_shm_channel *channel = link->hot[index];

		if (channel->activity || has_frame(channel))
			channel->activity = 0;
		else if (!atomic_exchange(&channel->in->polled, 0))
			link->hot[index] = link->hot[--link->hot_count];
	}
}

static OL_NOINLINE int read_inbox(struct ol_shm_link *link)
{
	struct ol_shm_segment *segment = link->segment;
	int frames = 0;

	for (uint64_t words = atomic_exchange(&segment->inbox_summary, 0); words;
	     words &= words - 1) {
		const unsigned word = __builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&segment->inbox[word], 0); bits;
		     bits &= bits - 1) {
			const unsigned bit = word * 64 + __builtin_ctzll(bits);
			struct ol_shm_channel *channel = link->started[bit];
			const int found = channel ? consume(channel) : 0;

			if (!found)
				continue;
			frames += found;
			consider_for_hot(channel);
			if (has_frame(channel))
				ol_shm_mark_inbox(segment, bit);
		}
	}
	return frames;
}

int ol_shm_poll(struct ol_poller *poller)
{
	struct ol_shm_link *link = ol_container_of(poller, struct ol_shm_link, poller);
	int frames = 0;

	for (unsigned index = 0; index < link->hot_count; index++)
		if (has_frame(link->hot[index]))
			frames += consume(link->hot[index]);
	if (ol_unlikely(atomic_load_explicit(&link->segment->inbox_summary, memory_order_relaxed)))
		frames += read_inbox(link);
	if (ol_unlikely(!--link->until_review))
		review_hot(link);
	return frames;
}

void ol_shm_arm(struct ol_poller *poller, enum ol_arm level)
{
	struct ol_shm_link *link = ol_container_of(poller, struct ol_shm_link, poller);

	atomic_fetch_add(&link->segment->sleeps, 1);
	atomic_store(&link->segment->doorbell,
		     level == OL_ARM_ALL ? OL_SHM_DOORBELL_ALL : OL_SHM_DOORBELL_URGENT);
	atomic_thread_fence(memory_order_seq_cst);
}

/*
 * Only a sender that marks the inbox is sure to see the doorbell, so no ring may be polled
 * directly.
 */
bool ol_shm_park(struct ol_poller *poller)
{
	struct ol_shm_link *link = ol_container_of(poller, struct ol_shm_link, poller);

	review_hot(link);
	if (!link->hot_count)
		ol_shm_arm(poller, OL_ARM_ALL);
	return !link->hot_count;
}

void ol_shm_retire(struct ol_shm_channel *channel)
{
	struct ol_shm_link *link = channel->link;
	const unsigned index = hot_index(channel);

	/*
	 * At most one lap of the ring is read, so that a peer that keeps sending cannot prolong
	 * this.
	 */
	for (const uint32_t start = channel->head; channel->head - start < OL_SHM_RING_SIZE;)
		if (!consume(channel))
			break;
	if (index < link->hot_count)
		link->hot[index] = link->hot[--link->hot_count];
}
