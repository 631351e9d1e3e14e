/*
 * Writes work requests into an mlx5 send queue, and rings its doorbell. Each byte is what libmlx5
 * would write; tests/verbs/direct_test.c compares the two.
 *
 * The queue is a ring of 64-byte blocks. A request starts at a block, and is a row of 16-byte
 * segments that may wrap. Its caller makes sure that there is room.
 */
#ifndef OL_LINK_VERBS_MLX5_SEND_H
#define OL_LINK_VERBS_MLX5_SEND_H

#include "base/copy.h"
#include "link/verbs/mlx5/barrier.h"
#include "link/verbs/mlx5/driver.h"

#define OL_MLX5_BLOCK ((size_t)MLX5_SEND_WQE_BB)
#define OL_MLX5_SEGMENT ((size_t)16)
#define OL_MLX5_BLOCKS_MAX 4 /* of any request here, which is also what BlueFlame takes */
/* Inline data follows its length. In a send on rc, it follows the first segment. */
#define OL_MLX5_INLINE_HEADER sizeof(struct mlx5_wqe_inl_data_seg)
#define OL_MLX5_SEND_HEADER (OL_MLX5_SEGMENT + OL_MLX5_INLINE_HEADER)

struct ol_mlx5_sq {
	char *ring; /* NULL: the queue is the driver's */
	volatile uint32_t *record;
	struct ol_mlx5_bf *bf;
	const struct ol_mlx5 *mlx5;
	uint64_t send_control; /* the first word of a send, but for its index and size */
	uint32_t qpn_field;    /* the queue pair's number, in its place above the request's size */
	uint16_t head;	       /* blocks written so far */
	uint16_t tail;	       /* the block after the latest request that had a completion */
	uint16_t mask;
	uint8_t fence; /* that the next request owes a change to a memory window */
	bool datagram;
};

/* Returns 0 or an errno value. From then on the driver must not post to the queue pair. */
int ol_mlx5_sq_open(struct ol_mlx5_sq *sq, struct ol_mlx5 *mlx5, struct ibv_qp *qp);

/* As ibv_post_send, for requests with at most one buffer. */
void ol_mlx5_post(struct ol_mlx5_sq *sq, const struct ibv_send_wr *work);

/* The number of requests that a completion ends: those from the tail to the one at `index`. */
unsigned ol_mlx5_sq_walk(struct ol_mlx5_sq *sq, uint16_t index);

/* The same. If the `posted` requests take a block each, there is no need to look at them. */
OL_INLINE unsigned ol_mlx5_sq_advance(struct ol_mlx5_sq *sq, uint16_t index, uint16_t posted)
{
	if ((uint16_t)(sq->head - sq->tail) != posted)
		return ol_mlx5_sq_walk(sq, index);
	const uint16_t count = (uint16_t)(index + 1 - sq->tail);

	sq->tail += count;
	return count;
}

/* For a queue pair that has been reset. */
static inline void ol_mlx5_sq_rewind(struct ol_mlx5_sq *sq)
{
	sq->head = sq->tail = 0;
}

/* The next request's first block. */
OL_INLINE char *ol_mlx5_next(const struct ol_mlx5_sq *sq)
{
	return sq->ring + (sq->head & sq->mask) * OL_MLX5_BLOCK;
}

OL_INLINE void ol_mlx5_store(char *place, uint64_t first, uint64_t second)
{
	first = htobe64(first);
	second = htobe64(second);
	ol_copy_word(place, &first);
	ol_copy_word(place + sizeof(first), &second);
}

OL_INLINE void ol_mlx5_set_remote(char *segment, uint64_t address, uint32_t key)
{
	ol_mlx5_store(segment, address, (uint64_t)key << 32);
}

OL_INLINE void ol_mlx5_set_buffer(char *segment, uint64_t address, uint32_t length, uint32_t key)
{
	ol_mlx5_store(segment, (uint64_t)length << 32 | key, address);
}

/* Returns the bytes that inline data of this length takes. */
OL_INLINE size_t ol_mlx5_set_inline(char *segment, size_t length)
{
	const uint32_t header = htobe32((uint32_t)length | MLX5_INLINE_SEG);

	memcpy(segment, &header, sizeof(header));
	return ol_round_up(sizeof(header) + length, OL_MLX5_SEGMENT);
}

/* Completes the next request with its first segment. `bytes` is a multiple of a segment. */
OL_INLINE void ol_mlx5_finish(struct ol_mlx5_sq *sq, char *request, unsigned opcode, unsigned flags,
			      uint32_t immediate, size_t bytes)
{
	const unsigned head = sq->head;
	const uint64_t second = (uint64_t)htobe32(immediate) << 32 |
				(flags & MLX5_WQE_CTRL_FENCE ? flags : flags | sq->fence) << 24;
	const uint64_t first = htobe64((uint64_t)(head << 8 | opcode) << 32 | sq->qpn_field |
				       bytes / OL_MLX5_SEGMENT);

	sq->head = (uint16_t)(head + (bytes + OL_MLX5_BLOCK - 1) / OL_MLX5_BLOCK);
	sq->fence = 0;
	ol_copy_word(request, &first);
	ol_copy_word(request + sizeof(first), &second);
}

OL_INLINE void ol_mlx5_copy_block(uintptr_t to, const char *from)
{
	typedef uint64_t pair __attribute__((vector_size(16), may_alias));

#pragma GCC unroll 4
	for (size_t i = 0; i < OL_MLX5_BLOCK / sizeof(pair); i++)
		((volatile pair *)to)[i] = ((const pair *)(const void *)from)[i];
}

/*
 * Tells the adapter of all requests so far, of which `last` is the latest. `bytes` is its size if
 * it is the only new one, and else 0: a lone request goes by BlueFlame, which saves the adapter a
 * read.
 */
OL_INLINE void ol_mlx5_ring(struct ol_mlx5_sq *sq, const char *last, size_t bytes)
{
	struct ol_mlx5_bf *bf = sq->bf;
	const uintptr_t buffer = bf->buffer;
	const uintptr_t size = bf->size;

	bf->buffer = buffer ^ size;
	ol_dma_write_barrier();
	*sq->record = htobe32(sq->head);
	ol_mmio_flush();
	if (bytes > OL_MLX5_SEGMENT && ol_likely(bytes <= size)) {
		ol_mlx5_copy_block(buffer, last);
		for (size_t at = OL_MLX5_BLOCK; at < bytes; at += OL_MLX5_BLOCK)
			ol_mlx5_copy_block(buffer + at, sq->ring + ((size_t)(last - sq->ring + at) &
								    sq->mask * OL_MLX5_BLOCK));
	} else {
		uint64_t word;

		memcpy(&word, last, sizeof(word));
		*(volatile uint64_t *)buffer = word;
	}
	/* The baton may go to another CPU, whose doorbell must not overtake this one. */
	ol_mmio_flush();
}

/* The most that ol_mlx5_send_in_place takes: it fills one block. */
#define OL_MLX5_SHORT_SEND_MAX (OL_MLX5_BLOCK - OL_MLX5_SEND_HEADER)

/*
 * Posts an unsignalled send on rc, whose bytes are in place at OL_MLX5_SEND_HEADER of the next
 * request. The queue has a BlueFlame register, and owes no fence. This is ol_mlx5_finish and
 * ol_mlx5_ring for that one case.
 */
OL_INLINE void ol_mlx5_send_in_place(struct ol_mlx5_sq *sq, char *request, size_t length,
				     unsigned flags)
{
	const uint64_t head = sq->head;
	const uint64_t segments =
		(OL_MLX5_SEND_HEADER + length + OL_MLX5_SEGMENT - 1) / OL_MLX5_SEGMENT;
	const uint64_t first = htobe64((head << 40) + sq->send_control + segments);
	const uint64_t second = flags << 24;
	struct ol_mlx5_bf *bf = sq->bf;
	const uintptr_t buffer = bf->buffer;

	ol_mlx5_set_inline(request + OL_MLX5_SEGMENT, length);
	memcpy(request, &first, sizeof(first));
	memcpy(request + sizeof(first), &second, sizeof(second));
	sq->head = (uint16_t)(head + 1);
	bf->buffer = buffer ^ bf->size;
	ol_dma_write_barrier();
	*sq->record = htobe32((uint16_t)(head + 1));
	ol_mmio_flush();
	ol_mlx5_copy_block(buffer, request);
	ol_mmio_flush();
}

/* The most that ol_mlx5_add_write takes: it fills one block. */
#define OL_MLX5_SHORT_WRITE_MAX (OL_MLX5_BLOCK - 2 * OL_MLX5_SEGMENT - OL_MLX5_INLINE_HEADER)

/* These two return the request's size, and ring no doorbell. `request` is the next one's place. */
OL_INLINE size_t ol_mlx5_add_write(struct ol_mlx5_sq *sq, char *request, const void *data,
				   size_t length, uint64_t address, uint32_t key, unsigned flags)
{
	char *segment = request + 2 * OL_MLX5_SEGMENT;
	const size_t bytes = 2 * OL_MLX5_SEGMENT + ol_mlx5_set_inline(segment, length);

	ol_mlx5_set_remote(request + OL_MLX5_SEGMENT, address, key);
	ol_mlx5_finish(sq, request, MLX5_OPCODE_RDMA_WRITE, flags, 0, bytes);
	ol_copy_bytes(segment + OL_MLX5_INLINE_HEADER, data, length);
	return bytes;
}

OL_INLINE size_t ol_mlx5_add_read(struct ol_mlx5_sq *sq, char *request, struct ibv_sge buffer,
				  uint64_t address, uint32_t key, unsigned flags)
{
	ol_mlx5_set_remote(request + OL_MLX5_SEGMENT, address, key);
	ol_mlx5_set_buffer(request + 2 * OL_MLX5_SEGMENT, buffer.addr, buffer.length, buffer.lkey);
	ol_mlx5_finish(sq, request, MLX5_OPCODE_RDMA_READ, flags, 0, 3 * OL_MLX5_SEGMENT);
	return 3 * OL_MLX5_SEGMENT;
}

#endif
