/*
 * CMA between two processes.
 *
 * A read needs nothing from the peer. A write needs a split copy that the destination's owner has
 * opened, since the owner must know when nothing can land in its buffer any more. The buffer is cut
 * in pieces: the writer claims them from the front, and the owner from the end.
 */
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/process.h"
#include "link/shm/private.h"

#define COUNT_BITS 20
#define SPLIT_ID_MASK ((1U << (64 - 2 * COUNT_BITS)) - 1)
#define CLOSE_PAUSE_US 50

_Static_assert(OL_PIECES_MAX < 1U << COUNT_BITS, "a count must fit its field");

static uint32_t claimed_of(uint64_t state)
{
	return state & ((1U << COUNT_BITS) - 1);
}

static uint32_t limit_of(uint64_t state)
{
	return claimed_of(state >> COUNT_BITS);
}

static uint64_t state_of(uint32_t split_id, uint32_t limit, uint32_t claimed)
{
	return ((uint64_t)split_id << COUNT_BITS | limit) << COUNT_BITS | claimed;
}

static struct ol_shm_split *split_of(struct ol_shm_ring *ring, uint32_t split_id)
{
	return &ring->splits[split_id % OL_SHM_SPLITS];
}

int ol_shm_cma_read(struct ol_channel *base, void *local, uint64_t remote, size_t length)
{
	const struct ol_shm_channel *channel = ol_shm_channel(base);
	uint64_t proof = 0;
	/* The proof is read in the same call, since a process id may be reused at any time. */
	const struct iovec to[] = {{&proof, sizeof(proof)}, {local, length}};
	const struct iovec from[] = {{(void *)channel->peer_proof_address, sizeof(proof)},
				     {(void *)remote, length}};

	if (!channel->peer_process)
		return -FI_EACCES;
	const ssize_t copied = process_vm_readv(channel->peer_process, to, 2, from, 2, 0);
	/*
	 * Whether the sender has withdrawn is checked after the copy, since it may get its buffer
	 * back in the middle.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&channel->in->withdrawn) || (copied < 0 && errno == ESRCH))
		return -FI_ECONNRESET;
	if (copied < 0 || proof != channel->peer_proof)
		return -FI_EACCES;
	return (size_t)copied == sizeof(proof) + length ? 0 : -FI_EFAULT;
}

/* The owner's side */

uint32_t ol_shm_split_open(struct ol_channel *base, void *local, uint32_t pieces)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	const unsigned vacant = __builtin_ctz(~(unsigned)channel->open_splits);

	if (vacant >= OL_SHM_SPLITS)
		return 0;
	channel->split_serial = channel->split_serial % (SPLIT_ID_MASK / OL_SHM_SPLITS) + 1;
	channel->open_splits |= 1U << vacant;

	const uint32_t split_id = channel->split_serial * OL_SHM_SPLITS + vacant;
	struct ol_shm_split *split = split_of(channel->out, split_id);

	split->buffer = (uintptr_t)local;
	split->written_address = (uintptr_t)&split->written;
	atomic_store_explicit(&split->written, 0, memory_order_relaxed);
	atomic_store_explicit(&split->state, state_of(split_id, pieces, 0), memory_order_release);
	return split_id;
}

static bool all_written(const struct ol_shm_split *split, uint64_t state)
{
	/* Acquire: the kernel stores this byte after the piece. */
	return atomic_load_explicit(&split->written, memory_order_acquire) ==
	       (uint8_t)claimed_of(state);
}

enum ol_piece_state ol_shm_split_claim(struct ol_channel *base, uint32_t split_id, uint32_t piece)
{
	struct ol_shm_split *split = split_of(ol_shm_channel(base)->out, split_id);
	uint64_t state = atomic_load(&split->state);

	if (claimed_of(state) > piece)
		return all_written(split, state) ? OL_PIECE_WRITTEN : OL_PIECE_CLAIMED;
	if (limit_of(state) <= piece ||
	    atomic_compare_exchange_strong(&split->state, &state,
					   state_of(split_id, piece, claimed_of(state))))
		return OL_PIECE_OURS;
	return OL_PIECE_CLAIMED;
}

/*
 * Whether a writer that has claimed a piece can no longer write it. A stopped one cannot: if it
 * stopped before its system call, that will fail on the spoiled target, and if after, the kernel
 * has counted the piece. A running one is waited for with no timeout, since a page fault can delay
 * its call for any time.
 */
static bool writer_is_harmless(struct ol_shm_channel *channel, struct ol_shm_split *split)
{
	/*
	 * Spoils the target with one store, so that the kernel never sees half a change. The call
	 * then fails at its first byte.
	 */
	__atomic_store_n(&split->targets[0].iov_base, NULL, __ATOMIC_SEQ_CST);
	return !ol_shm_alive(&channel->base) || ol_process_is_stopped(channel->peer_process);
}

bool ol_shm_split_close(struct ol_channel *base, uint32_t split_id)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	struct ol_shm_split *split = split_of(channel->out, split_id);
	const unsigned bit = 1U << split_id % OL_SHM_SPLITS;

	if (!(channel->open_splits & ~channel->spoiled & bit))
		return true;
	const uint64_t state =
		atomic_fetch_and(&split->state, state_of(SPLIT_ID_MASK, 0, claimed_of(UINT64_MAX)));

	if (all_written(split, state))
		channel->open_splits &= ~bit;
	else if (writer_is_harmless(channel, split))
		channel->spoiled |= bit;
	else
		return false;
	return true;
}

static void pause_for_writer(struct ol_progress *progress)
{
	const bool in_item = progress->in_work_item;
	bool was_engine = false;

	if (in_item)
		ol_progress_unlock(progress, &was_engine);
	usleep(CLOSE_PAUSE_US);
	if (in_item)
		ol_progress_relock(progress, was_engine);
}

void ol_shm_split_close_all(struct ol_shm_channel *channel)
{
	for (unsigned slot = 0; slot < OL_SHM_SPLITS; slot++)
		while (!ol_shm_split_close(&channel->base, slot))
			pause_for_writer(channel->link->base.host->progress);
}

/* The writer's side */

static bool claim(struct ol_shm_split *split, uint32_t split_id, uint32_t piece)
{
	uint64_t state = atomic_load(&split->state);

	/*
	 * A failed swap is tried once more, because the owner may have moved the limit and still
	 * allow this piece.
	 */
	for (int tries = 2; tries--;)
		if (state == state_of(split_id, limit_of(state), piece) &&
		    piece < limit_of(state) &&
		    atomic_compare_exchange_strong(&split->state, &state, state + 1))
			return true;
	return false;
}

bool ol_shm_cma_write(struct ol_channel *base, uint32_t split_id, uint32_t piece, uint64_t offset,
		      const void *local, size_t length)
{
	struct ol_shm_channel *channel = ol_shm_channel(base);
	struct ol_shm_split *split = split_of(channel->in, split_id);
	const uint8_t count = (uint8_t)(piece + 1);
	const struct iovec from[] = {{(void *)local, length}, {(void *)&count, sizeof(count)}};

	if (channel->unwritable)
		return false;
	/* A write cannot check the proof in the same call, so that is done just before. */
	channel->unwritable = ol_shm_cma_read(base, NULL, 0, 0) != 0;
	if (channel->unwritable || !claim(split, split_id, piece))
		return false;
	split->targets[0] = (struct iovec){(void *)(split->buffer + offset), length};
	split->targets[1] = (struct iovec){(void *)split->written_address, sizeof(count)};
	/* Pairs with ol_shm_split_close: it spoils these targets, or we see that it has begun. */
	atomic_thread_fence(memory_order_seq_cst);
	if (limit_of(atomic_load(&split->state))) {
		const ssize_t copied =
			process_vm_writev(channel->peer_process, from, 2, split->targets, 2, 0);

		if (copied == (ssize_t)(length + sizeof(count)))
			return true;
		channel->unwritable = copied < 0 && errno != EFAULT;
	}
	atomic_fetch_sub(&split->state, 1);
	return false;
}

/*
 * Frames gain only while the peer copies one out as the next goes in. A peer that does not poll the
 * ring directly is idle or has many others, and would make a third copy. In an exchange each core
 * makes two copies of frames, which between distant cores cost more than one by CMA.
 */
size_t ol_shm_cma_worthwhile_above(struct ol_channel *base, bool exchange)
{
	const struct ol_shm_ring *ring = ol_shm_channel(base)->out;

	if (!atomic_load_explicit(&ring->polled, memory_order_relaxed))
		return 16 * OL_KIB;
	if (atomic_load_explicit(&ring->wants_streaming, memory_order_relaxed))
		return (exchange ? 16 : 48) * OL_KIB;
	return 64 * OL_KIB;
}
