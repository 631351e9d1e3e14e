/*
 * A link's optional CMA (cross-memory attach): the kernel copies straight between two processes.
 *
 * In a split copy both processes work at once. The owner of the destination cuts it in pieces, and
 * reads them from the back, while the peer writes them from the front.
 */
#ifndef OL_LINK_CMA_H
#define OL_LINK_CMA_H

#include "link/channel.h"

#define OL_PIECES_MAX 1000000

/* Who copies a piece of a split copy. */
enum ol_piece_state {
	OL_PIECE_OURS,	  /* the peer will write neither it nor a later one */
	OL_PIECE_CLAIMED, /* the peer is writing it; ask again */
	OL_PIECE_WRITTEN, /* the peer has written it, and all before it */
};

/* "Slow" means what it does in struct ol_link_ops. */
struct ol_cma_ops {
	/* The length up to which frames now reach this peer sooner than CMA would. */
	size_t (*worthwhile_above)(struct ol_channel *channel, bool exchange);
	/*
	 * Slow. -FI_EACCES means that CMA will never work with this peer, and -FI_EFAULT that the
	 * kernel cannot reach all these bytes.
	 */
	int (*read)(struct ol_channel *channel, void *local, uint64_t remote, size_t length);

	/* Lets the peer write the first `pieces` of a buffer. Returns the split's id, or 0. */
	uint32_t (*split_open)(struct ol_channel *channel, void *local, uint32_t pieces);
	/* Tries to take a piece, and all after it, for this side to read. */
	enum ol_piece_state (*split_claim)(struct ol_channel *channel, uint32_t id, uint32_t piece);
	/*
	 * True once the peer can write nothing more. False while it is writing a piece: ask again.
	 */
	bool (*split_close)(struct ol_channel *channel, uint32_t id);
	/* Slow. Writes the next piece of a peer's split. False if it is not wanted, or failed. */
	bool (*split_write)(struct ol_channel *channel, uint32_t id, uint32_t piece,
			    uint64_t offset, const void *local, size_t length);
};

#endif
