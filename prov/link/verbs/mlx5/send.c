#include "link/verbs/mlx5/send.h"

#include <errno.h>

#define NO_QPN 0xffffff00U /* in a window that is bound to no queue pair */

int ol_mlx5_sq_open(struct ol_mlx5_sq *sq, struct ol_mlx5 *mlx5, struct ibv_qp *qp)
{
	struct mlx5dv_qp view = {0};
	const int error = mlx5->init_obj(&(struct mlx5dv_obj){.qp = {qp, &view}}, MLX5DV_OBJ_QP);

	if (error)
		return error;
	*sq = (struct ol_mlx5_sq){
		.ring = view.sq.buf,
		.record = &view.dbrec[MLX5_SND_DBR],
		.bf = ol_mlx5_register_of(mlx5, &view),
		.mlx5 = mlx5,
		.send_control = (uint64_t)MLX5_OPCODE_SEND << 32 | qp->qp_num << 8,
		.qpn_field = qp->qp_num << 8,
		.mask = (uint16_t)(view.sq.wqe_cnt - 1),
		.datagram = qp->qp_type == IBV_QPT_UD,
	};
	return sq->bf ? 0 : ENOMEM;
}

unsigned ol_mlx5_sq_walk(struct ol_mlx5_sq *sq, uint16_t index)
{
	unsigned count = 0;
	uint16_t at;

	do {
		const struct mlx5_wqe_ctrl_seg *request =
			(const void *)(sq->ring + (sq->tail & sq->mask) * OL_MLX5_BLOCK);

		at = sq->tail;
		sq->tail += ((be32toh(request->qpn_ds) & 0xff) + 3) / 4;
		count++;
	} while (at != index && sq->tail != sq->head);
	return count;
}

/* The place of a byte of the next request. */
OL_INLINE char *place_of(const struct ol_mlx5_sq *sq, size_t offset)
{
	return sq->ring +
	       ((sq->head * OL_MLX5_BLOCK + offset) & ((sq->mask + 1U) * OL_MLX5_BLOCK - 1));
}

/* Each of these adds segments to the next request, at `offset`, and returns their end. */

static size_t add_data(const struct ol_mlx5_sq *sq, size_t offset, const struct ibv_send_wr *work)
{
	const struct ibv_sge *buffer = work->sg_list;
	char *segment = place_of(sq, offset);

	if (!work->num_sge || !buffer->length)
		return offset;
	if (!(work->send_flags & IBV_SEND_INLINE)) {
		ol_mlx5_set_buffer(segment, buffer->addr, buffer->length, buffer->lkey);
		return offset + OL_MLX5_SEGMENT;
	}
	const char *data = (const char *)(uintptr_t)buffer->addr;
	const char *end = sq->ring + (sq->mask + 1U) * OL_MLX5_BLOCK;
	char *to = segment + OL_MLX5_INLINE_HEADER;
	const size_t before_end = ol_min(buffer->length, (size_t)(end - to));

	memcpy(to, data, before_end);
	if (before_end < buffer->length)
		memcpy(sq->ring, data + before_end, buffer->length - before_end);
	return offset + ol_mlx5_set_inline(segment, buffer->length);
}

static size_t add_destination(const struct ol_mlx5_sq *sq, size_t offset,
			      const struct ibv_send_wr *work)
{
	struct mlx5_wqe_av *vector = (void *)place_of(sq, offset);
	struct mlx5dv_ah handle;
	struct mlx5dv_obj object;

	handle.comp_mask = 0;
	object.ah.in = work->wr.ud.ah;
	object.ah.out = &handle;
	sq->mlx5->init_obj(&object, MLX5DV_OBJ_AH);
	*vector = *handle.av;
	vector->dqp_dct = htobe32(work->wr.ud.remote_qpn | MLX5_EXTENDED_UD_AV);
	vector->key.qkey.qkey = htobe32(work->wr.ud.remote_qkey);
	return offset + sizeof(*vector);
}

/* A binding and an invalidation both rewrite fields of the window's key: a UMR request. */
#define UMR_FLAGS (MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET)
#define UMR_FIELDS                                                                                 \
	(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY |                     \
	 MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN)
#define UMR_RANGE_FIELDS                                                                           \
	(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |                \
	 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |                                          \
	 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |                                          \
	 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |                                         \
	 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC)

static size_t add_invalidation(const struct ol_mlx5_sq *sq, size_t offset)
{
	*(struct mlx5_wqe_umr_ctrl_seg *)(void *)place_of(sq, offset) =
		(struct mlx5_wqe_umr_ctrl_seg){.flags =
						       UMR_FLAGS | MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN,
					       .mkey_mask = htobe64(UMR_FIELDS)};
	*(struct mlx5_wqe_mkey_context_seg *)(void *)place_of(sq, OL_MLX5_BLOCK) =
		(struct mlx5_wqe_mkey_context_seg){.free = MLX5_WQE_MKEY_CONTEXT_FREE,
						   .qpn_mkey = htobe32(NO_QPN)};
	return 2 * OL_MLX5_BLOCK;
}

static size_t add_binding(const struct ol_mlx5_sq *sq, size_t offset,
			  const struct ibv_send_wr *work)
{
	const struct ibv_mw_bind_info *range = &work->bind_mw.bind_info;
	char *list = place_of(sq, 2 * OL_MLX5_BLOCK);

	*(struct mlx5_wqe_umr_ctrl_seg *)(void *)place_of(sq, offset) =
		(struct mlx5_wqe_umr_ctrl_seg){
			.flags = UMR_FLAGS | MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE,
			.klm_octowords = htobe16(OL_MLX5_BLOCK / OL_MLX5_SEGMENT),
			.mkey_mask = htobe64(UMR_FIELDS | UMR_RANGE_FIELDS)};
	*(struct mlx5_wqe_mkey_context_seg *)(void *)place_of(sq, OL_MLX5_BLOCK) =
		(struct mlx5_wqe_mkey_context_seg){
			.access_flags = range->mw_access_flags & IBV_ACCESS_REMOTE_WRITE
						? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE
						: MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ,
			.qpn_mkey = htobe32(sq->qpn_field | (work->bind_mw.rkey & 0xff)),
			.start_addr = htobe64(range->addr),
			.len = htobe64(range->length)};
	memset(list, 0, OL_MLX5_BLOCK);
	ol_mlx5_set_buffer(list, range->addr, (uint32_t)range->length, range->mr->lkey);
	return 3 * OL_MLX5_BLOCK;
}

static const uint8_t opcodes[] = {
	[IBV_WR_SEND] = MLX5_OPCODE_SEND,
	[IBV_WR_SEND_WITH_IMM] = MLX5_OPCODE_SEND_IMM,
	[IBV_WR_SEND_WITH_INV] = MLX5_OPCODE_SEND_INVAL,
	[IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
	[IBV_WR_BIND_MW] = MLX5_OPCODE_UMR,
	[IBV_WR_LOCAL_INV] = MLX5_OPCODE_UMR,
};

static unsigned flags_of(unsigned send_flags)
{
	return (send_flags & IBV_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
	       (send_flags & IBV_SEND_SOLICITED ? MLX5_WQE_CTRL_SOLICITED : 0) |
	       (send_flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0);
}

/* Returns the request's size. */
static size_t add_request(struct ol_mlx5_sq *sq, char *request, const struct ibv_send_wr *work)
{
	size_t bytes = OL_MLX5_SEGMENT;
	uint32_t immediate = 0;

	switch (work->opcode) {
	case IBV_WR_BIND_MW:
		immediate = work->bind_mw.mw->rkey;
		bytes = add_binding(sq, bytes, work);
		break;
	case IBV_WR_LOCAL_INV:
		immediate = work->invalidate_rkey;
		bytes = add_invalidation(sq, bytes);
		break;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_READ:
		ol_mlx5_set_remote(request + bytes, work->wr.rdma.remote_addr, work->wr.rdma.rkey);
		bytes = add_data(sq, bytes + OL_MLX5_SEGMENT, work);
		break;
	default:
		if (work->opcode != IBV_WR_SEND)
			immediate = work->opcode == IBV_WR_SEND_WITH_IMM ? be32toh(work->imm_data)
									 : work->invalidate_rkey;
		bytes = add_data(sq, sq->datagram ? add_destination(sq, bytes, work) : bytes, work);
	}
	ol_mlx5_finish(sq, request, opcodes[work->opcode], flags_of(work->send_flags), immediate,
		       bytes);
	if (opcodes[work->opcode] == MLX5_OPCODE_UMR)
		sq->fence = MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
	return bytes;
}

void ol_mlx5_post(struct ol_mlx5_sq *sq, const struct ibv_send_wr *work)
{
	const bool lone = !work->next;
	char *request;
	size_t bytes;

	do {
		request = ol_mlx5_next(sq);
		bytes = add_request(sq, request, work);
	} while ((work = work->next));
	ol_mlx5_ring(sq, request, lone ? bytes : 0);
}
