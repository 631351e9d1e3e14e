/* What the files of the shm link share. */
#ifndef OL_LINK_SHM_PRIVATE_H
#define OL_LINK_SHM_PRIVATE_H

#include "link/shm/layout.h"
#include "link/shm/shm.h"
#include "link/shm/trial.h"

#define OL_SHM_HOT_MAX 8 /* rings that are polled directly */
#define OL_SHM_NO_CELL 0xff

struct ol_shm_channel {
	struct ol_channel base;
	struct ol_shm_link *link;
	struct ol_shm_ring *out;
	struct ol_shm_ring *in;
	struct ol_shm_segment *peer_segment;
	uint32_t tail;	    /* of `out` */
	uint32_t seen_head; /* of `out`, when last read */
	uint32_t head;	    /* of `in` */
	uint32_t activity;  /* frames received since the hot rings were last reviewed */
	/* Cells that the peer has not passed yet, oldest first, chained through link->cells. */
	uint8_t first_cell;
	uint8_t last_cell;
	uint8_t cell_count;
	bool peer_listens;
	bool started;
	bool ring_owed;
	bool unwritable;     /* the peer's memory; only work items use this */
	uint8_t open_splits; /* a bit for each split in `out` that is in use */
	uint8_t spoiled;     /* of those, the ones whose writer stopped before it finished */
	uint32_t split_serial;
	uint32_t burst;	      /* frames sent since one last came */
	uint32_t message_end; /* `tail` after the last frame with OL_FRAME_MESSAGE */
	uint32_t rung_sleep;
	uint32_t spare_end; /* `tail` after the last frame that used the spare cell */
	uint16_t inbox_bit;
	uint16_t peer_inbox_bit;
	uint16_t reviewed;   /* link->reviews when `activity` began */
	atomic_bool shared;  /* it is draining, and is yet to be destroyed */
	uint8_t long_frames; /* sent, of those that may be timed */
	struct ol_shm_trial trial;
	int ring_fd;
	pid_t peer_process; /* 0: its memory cannot be read */
	uint64_t peer_proof_address;
	uint64_t peer_proof;
	struct ol_name peer;
	struct ol_shm_channel *next_draining;
};

struct ol_shm_link {
	struct ol_link base;
	struct ol_poller poller;
	struct ol_shm_segment *segment;
	unsigned hot_count;
	unsigned until_review; /* polls */
	struct ol_shm_channel *hot[OL_SHM_HOT_MAX];
	uint16_t reviews;
	uint64_t reviewed_at;

	struct ol_shm_channel
		*draining_list;	     /* stopped, but their peers may still be reading cells */
	struct ol_shm_sample sample; /* of the cell that is being filled, with its start */
	uint8_t free_cell;
	uint8_t last_free_cell;
	uint8_t free_count;
	struct {
		uint8_t next;
		uint32_t position; /* of its frame */
	} cells[OL_SHM_CELLS];

	struct ol_fd_handler socket;
	int alive_fd;
	int reply_fd;
	struct ol_timer ring_again;
	struct ol_timer reclaim;
	int segment_fd;
	uint64_t proof;
	unsigned started_count;
	unsigned channel_limit; /* no channel has a higher inbox bit */
	/* By inbox bit. Work items fill a slot outside the baton, so `started` is a table apart. */
	bool bit_taken[OL_SHM_PEERS];
	struct ol_shm_channel *started[OL_SHM_PEERS];
};

static inline struct ol_shm_channel *ol_shm_channel(struct ol_channel *channel)
{
	return ol_container_of(channel, struct ol_shm_channel, base);
}

static inline struct ol_shm_link *ol_shm_link(struct ol_link *link)
{
	return ol_container_of(link, struct ol_shm_link, base);
}

/* socket.c */
int ol_shm_socket_open(struct ol_shm_link *link);
void ol_shm_socket_close(struct ol_shm_link *link);
int ol_shm_send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds);
bool ol_shm_alive(struct ol_channel *channel);
/* Wakes the peer if its doorbell is still armed. */
OL_COLD void ol_shm_ring_doorbell(struct ol_shm_channel *channel);

/* cma.c */
size_t ol_shm_cma_worthwhile_above(struct ol_channel *base, bool exchange);
int ol_shm_cma_read(struct ol_channel *base, void *local, uint64_t remote, size_t length);
uint32_t ol_shm_split_open(struct ol_channel *base, void *local, uint32_t pieces);
enum ol_piece_state ol_shm_split_claim(struct ol_channel *base, uint32_t split_id, uint32_t piece);
bool ol_shm_split_close(struct ol_channel *base, uint32_t split_id);
/* Waits until nothing can be written any more. In a work item it waits outside the baton. */
void ol_shm_split_close_all(struct ol_shm_channel *channel);
bool ol_shm_cma_write(struct ol_channel *base, uint32_t split_id, uint32_t piece, uint64_t offset,
		      const void *local, size_t length);

/* send.c */
void *ol_shm_reserve(struct ol_channel *base, size_t length);
void ol_shm_commit(struct ol_channel *base, size_t length, unsigned flags);
void ol_shm_cells_init(struct ol_shm_link *link);
/* For a channel that has stopped: its cells are used again once its peer cannot be reading them. */
void ol_shm_retrieve_cells(struct ol_shm_channel *channel);
/* Frees a channel and its rings, unless it is both draining and not yet destroyed. */
void ol_shm_release(struct ol_shm_channel *channel);

/* receive.c */
int ol_shm_poll(struct ol_poller *poller);
void ol_shm_arm(struct ol_poller *poller, enum ol_arm level);
bool ol_shm_park(struct ol_poller *poller);
void ol_shm_retire(struct ol_shm_channel *channel);

static inline _Atomic uint64_t *ol_shm_word(struct ol_shm_ring *ring, uint32_t position)
{
	return (_Atomic uint64_t *)(void *)&ring->bytes[position % OL_SHM_RING_SIZE];
}

static inline bool ol_shm_published(uint64_t word, uint32_t position)
{
	return (uint32_t)(word >> 32) == position + 1;
}

/* The ring bytes that a frame takes. */
static inline uint32_t ol_shm_frame_bytes(size_t length)
{
	return length > OL_SHM_INLINE_MAX ? OL_CACHE_LINE : ol_round_up(8 + length, OL_CACHE_LINE);
}

static inline void ol_shm_mark_inbox(struct ol_shm_segment *segment, unsigned bit)
{
	/*
	 * Both bits are always set, since a process that set only the first may have been killed.
	 */
	atomic_fetch_or(&segment->inbox[bit / 64], UINT64_C(1) << (bit % 64));
	atomic_fetch_or(&segment->inbox_summary, UINT64_C(1) << (bit / 64));
}

#endif
