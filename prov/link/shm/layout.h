/*
 * The shared memory of the shm link. An endpoint has one segment, which all its peers map, and one
 * ring towards each peer. Every word has one writer, or changes in one atomic step, so a process
 * that is killed or stopped at any instant holds up only its own frames.
 */
#ifndef OL_LINK_SHM_LAYOUT_H
#define OL_LINK_SHM_LAYOUT_H

#include <stdatomic.h>
#include <sys/uio.h>

#include "base/compiler.h"

#define OL_SHM_PEERS 4096
#define OL_SHM_CELLS 128
#define OL_SHM_FRAME_MAX (32 * OL_KIB + 88)
/* A frame starts this far into its cell, so that the payload after a usual header is aligned. */
#define OL_SHM_CELL_LEAD 40
#define OL_SHM_CELL_SIZE (OL_SHM_CELL_LEAD + OL_SHM_FRAME_MAX)
#define OL_SHM_SPARE_CELL OL_SHM_CELLS /* the number of a ring's own */
#define OL_SHM_SPLITS 8
#define OL_SHM_RING_SIZE (16 * OL_KIB)
#define OL_SHM_INLINE_MAX 1016 /* longer frames go in a cell */
/* Twice a cache line, because CPUs fetch lines in pairs. */
#define OL_SHM_APART _Alignas(2 * OL_CACHE_LINE)

enum ol_shm_doorbell {
	OL_SHM_DOORBELL_OFF,
	OL_SHM_DOORBELL_URGENT,
	OL_SHM_DOORBELL_ALL,
};

struct ol_shm_segment {
	/* The owner writes these two. While the doorbell is armed, a datagram wakes it. */
	OL_SHM_APART _Atomic uint32_t doorbell;
	_Atomic uint32_t sleeps; /* how often it has been armed */
	/* The common inbox: a bit for each ring that has news, and one for each word of those. */
	OL_SHM_APART _Atomic uint64_t inbox_summary;
	_Atomic uint64_t inbox[OL_SHM_PEERS / 64];
	/* The owner's longer outgoing frames. A cell is free once its ring's head has passed it. */
	OL_SHM_APART uint8_t cells[OL_SHM_CELLS][OL_SHM_CELL_SIZE];
};

/* Lets a ring's consumer write pieces of a buffer of its producer's; see cma.c. */
struct ol_shm_split {
	/* Bits 40-63: the split's id. 20-39: pieces that may be claimed. 0-19: those that are. */
	_Alignas(OL_CACHE_LINE) _Atomic uint64_t state;
	_Atomic uint8_t written; /* pieces, modulo 256 */
	/* These two are addresses in the producer. */
	uint64_t buffer;
	uint64_t written_address;
	struct iovec targets[2]; /* of the writer's system call, so that the owner can spoil them */
};

/*
 * A frame starts on a cache line with one word, which publishes it:
 *   bits 32-63  its position in the stream of bytes, plus one
 *   bits 24-31  the cell that holds it, plus one; 0 if it follows the word
 *   bits 0-23   its length
 * A frame may run past the ring's end, into the spare room, so none is ever split.
 */
struct ol_shm_ring {
	/* These two are the consumer's. */
	OL_SHM_APART _Atomic uint32_t head;
	OL_SHM_APART _Atomic uint32_t polled; /* directly, so the inbox need not be marked */
	/* The producer sets it when it finds no room; the consumer clears it and rings. */
	_Atomic uint32_t wants_room;
	/* The producer has ended the connection: the memory in its RTS frames must not be read. */
	_Atomic uint32_t withdrawn;
	_Atomic uint32_t wants_streaming; /* the consumer's choice of stores; see trial.h */
	OL_SHM_APART uint8_t bytes[OL_SHM_RING_SIZE + OL_SHM_INLINE_MAX + 8];
	OL_SHM_APART struct ol_shm_split splits[OL_SHM_SPLITS];
	/* A cell for when other peers hold all of the segment's; until then it is never touched. */
	OL_SHM_APART uint8_t spare[];
};

#define OL_SHM_RING_FILE_SIZE (sizeof(struct ol_shm_ring) + OL_SHM_CELL_SIZE)

struct ol_shm_conn_param {
	uint32_t inbox_bit;
	uint32_t listens; /* the sender may block on any frame, so each pays for the fence */
	/*
	 * Where the sender keeps `proof`: reading it back shows that a process id is
	 * the sender's.
	 */
	uint64_t proof_address;
	uint64_t proof;
};

#endif
