#include "link/verbs/mlx5/receive.h"

#include <errno.h>
#include <stdlib.h>

struct ibv_cq *ol_mlx5_cq_create(struct ol_mlx5_cq *cq, const struct ol_mlx5 *mlx5,
				 struct ibv_context *context, struct ibv_cq_init_attr_ex attributes)
{
	struct mlx5dv_cq_init_attr shape = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					    .cqe_size = sizeof(struct ol_mlx5_cqe)};
	struct ibv_cq *handle = ibv_cq_ex_to_cq(mlx5->create_cq(context, &attributes, &shape));
	struct mlx5dv_cq view = {0};

	if (!handle)
		return NULL;
	mlx5->init_obj(&(struct mlx5dv_obj){.cq = {handle, &view}}, MLX5DV_OBJ_CQ);
	*cq = (struct ol_mlx5_cq){
		.ring = view.buf,
		.size = view.cqe_cnt,
		.records = view.dbrec,
		.doorbell = (void *)((char *)view.cq_uar + MLX5_CQ_DOORBELL),
		.number = view.cqn,
	};
	/* With this, the owner bit alone tells new entries, in the first turn too. */
	for (uint32_t i = 0; i < cq->size; i++)
		cq->ring[i].fields.op_own |= MLX5_CQE_OWNER_MASK;
	return handle;
}

void ol_mlx5_cq_arm(struct ol_mlx5_cq *cq, bool solicited_only)
{
	const uint32_t command = cq->events % 4 << 28 | (cq->taken & 0xffffff) |
				 (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);

	cq->records[1] = htobe32(command);
	ol_mmio_flush();
	*cq->doorbell = htobe64((uint64_t)command << 32 | cq->number);
	ol_mmio_flush();
}

enum ibv_wc_status ol_mlx5_status(const struct mlx5_cqe64 *fields)
{
	static const uint8_t statuses[UINT8_MAX + 1] = {
		[MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
		[MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
		[MLX5_CQE_SYNDROME_MW_BIND_ERR] = IBV_WC_MW_BIND_ERR,
		[MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
		[MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
	};
	const uint8_t status =
		statuses[((const uint8_t *)fields)[offsetof(struct mlx5_err_cqe, syndrome)]];

	return status ? status : IBV_WC_GENERAL_ERR;
}

int ol_mlx5_srq_open(struct ol_mlx5_srq *srq, const struct ol_mlx5 *mlx5, struct ibv_srq *handle)
{
	struct mlx5dv_srq view = {0};
	const int error =
		mlx5->init_obj(&(struct mlx5dv_obj){.srq = {handle, &view}}, MLX5DV_OBJ_SRQ);

	if (error || view.stride != sizeof(*srq->places))
		return error ? error : EINVAL;
	*srq = (struct ol_mlx5_srq){
		.places = view.buf,
		.ids = calloc(view.tail + 1, sizeof(*srq->ids)),
		.record = view.dbrec,
		.head = (uint16_t)view.head,
		.tail = (uint16_t)view.tail,
	};
	return srq->ids ? 0 : ENOMEM;
}

void ol_mlx5_srq_close(struct ol_mlx5_srq *srq)
{
	free(srq->ids);
}

void ol_mlx5_srq_post(struct ol_mlx5_srq *srq, const struct ibv_recv_wr *work)
{
	struct ol_mlx5_rwqe *const places = srq->places;
	uint64_t *const ids = srq->ids;
	uint16_t head = srq->head;
	uint16_t posted = srq->posted;

	for (; work; work = work->next, posted++) {
		const struct ibv_sge *buffer = work->sg_list;

		ids[head] = work->wr_id;
		places[head].buffer = (struct mlx5_wqe_data_seg){
			htobe32(buffer->length), htobe32(buffer->lkey), htobe64(buffer->addr)};
		head = be16toh(places[head].link.next_wqe_index);
	}
	srq->head = head;
	srq->posted = posted;
	ol_dma_write_barrier();
	*srq->record = htobe32(posted);
}
