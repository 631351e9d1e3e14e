/* Reads an mlx5 completion queue, and keeps a shared receive queue filled, as libmlx5 would. */
#ifndef OL_LINK_VERBS_MLX5_RECEIVE_H
#define OL_LINK_VERBS_MLX5_RECEIVE_H

#include "link/verbs/mlx5/send.h"

/* In a completion of this size, the adapter puts a message of up to 64 bytes beside the fields. */
struct ol_mlx5_cqe {
	char data[64];
	struct mlx5_cqe64 fields;
};

struct ol_mlx5_cq {
	struct ol_mlx5_cqe *ring;
	uint32_t taken; /* entries so far */
	uint32_t size;
	volatile uint32_t *records; /* for `taken`, and for the arming */
	volatile uint64_t *doorbell;
	uint32_t number;
	uint32_t events; /* the owner counts those that it has read */
};

/* A receive's place in the queue. The free ones and the posted ones form one list. */
struct ol_mlx5_rwqe {
	struct mlx5_wqe_srq_next_seg link;
	struct mlx5_wqe_data_seg buffer;
};

struct ol_mlx5_srq {
	struct ol_mlx5_rwqe *places; /* NULL: the queue is the driver's */
	uint64_t *ids;		     /* the wr_id in each */
	volatile uint32_t *record;
	uint16_t head; /* the first free place */
	uint16_t tail;
	uint16_t posted;
};

/* As ibv_create_cq. The driver must not poll or arm it. */
struct ibv_cq *ol_mlx5_cq_create(struct ol_mlx5_cq *cq, const struct ol_mlx5 *mlx5,
				 struct ibv_context *context,
				 struct ibv_cq_init_attr_ex attributes);
void ol_mlx5_cq_arm(struct ol_mlx5_cq *cq, bool solicited_only);

/* Of an entry with the opcode MLX5_CQE_REQ_ERR or MLX5_CQE_RESP_ERR. */
enum ibv_wc_status ol_mlx5_status(const struct mlx5_cqe64 *fields);

/* For a queue that is still empty, and takes one buffer for each receive. 0 or an errno value. */
int ol_mlx5_srq_open(struct ol_mlx5_srq *srq, const struct ol_mlx5 *mlx5, struct ibv_srq *handle);
void ol_mlx5_srq_close(struct ol_mlx5_srq *srq);

/* As ibv_post_srq_recv. The queue has room. */
void ol_mlx5_srq_post(struct ol_mlx5_srq *srq, const struct ibv_recv_wr *work);

/* The next entry, or NULL. The adapter flips an entry's owner bit at each turn round the ring. */
OL_INLINE const struct ol_mlx5_cqe *ol_mlx5_cq_take(struct ol_mlx5_cq *cq)
{
	const struct ol_mlx5_cqe *entry = &cq->ring[cq->taken & (cq->size - 1)];
	const uint8_t owner =
		*(const volatile uint8_t *)&entry->fields.op_own & MLX5_CQE_OWNER_MASK;

	if (owner != !!(cq->taken & cq->size))
		return NULL;
	cq->taken++;
	ol_dma_read_barrier();
	return entry;
}

/* Lets the adapter overwrite the entries that were taken. */
OL_INLINE void ol_mlx5_cq_release(struct ol_mlx5_cq *cq)
{
	/*
	 * Messages were read from the entries, so on aarch64 this store must wait for those reads.
	 */
	ol_dma_read_barrier();
	cq->records[0] = htobe32(cq->taken & 0xffffff);
}

OL_INLINE unsigned ol_mlx5_opcode(const struct ol_mlx5_cqe *entry)
{
	return entry->fields.op_own >> 4;
}

OL_INLINE uint32_t ol_mlx5_qpn(const struct ol_mlx5_cqe *entry)
{
	return be32toh(entry->fields.sop_drop_qpn) & 0xffffff;
}

OL_INLINE bool ol_mlx5_was_read(const struct ol_mlx5_cqe *entry)
{
	return be32toh(entry->fields.sop_drop_qpn) >> 24 == MLX5_OPCODE_RDMA_READ;
}

/* Where a received message is: in its entry, or else in its receive's `buffer`. */
OL_INLINE const char *ol_mlx5_message(const struct ol_mlx5_cqe *entry, const char *buffer)
{
	if (entry->fields.op_own & MLX5_INLINE_SCATTER_64)
		return entry->data;
	return entry->fields.op_own & MLX5_INLINE_SCATTER_32 ? (const char *)&entry->fields
							     : buffer;
}

/* Frees the place of the receive that an entry completes, and returns its wr_id. */
OL_INLINE uint64_t ol_mlx5_srq_complete(struct ol_mlx5_srq *srq, const struct ol_mlx5_cqe *entry)
{
	const uint16_t index = be16toh(entry->fields.wqe_counter);

	srq->places[srq->tail].link.next_wqe_index = entry->fields.wqe_counter;
	srq->tail = index;
	return srq->ids[index];
}

#endif
