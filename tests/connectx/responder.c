/* What a queue pair does with the messages that reach it. */
#include "tests/connectx/adapter.h"

struct receive {
	uint16_t index;
	uint64_t room;
	unsigned piece_count;
	struct piece pieces[PIECES_MAX];
};

static bool take_receive(struct qp *qp, struct receive *receive)
{
	const struct context *context = qp->object.context;
	struct srq *srq = qp->srq;
	struct rq *rq = srq ? &srq->rq : &qp->rq;
	struct mlx5_wqe_data_seg segments[PIECES_MAX];
	uint32_t record;

	if (!rq->size || !dma_read(context, rq->record, &record, sizeof(record)))
		return false;
	const uint16_t posted = (uint16_t)(be32toh(record) - rq->taken);
	receive->index = srq ? rq->head : rq->taken;
	if (!posted ||
	    !dma_read(context, rq->buffer + (size_t)(receive->index % rq->size) * rq->stride,
		      segments, rq->stride))
		return false;
	rq->taken++;
	receive->room = 0;
	/* An entry of a shared queue starts with the link to the next. */
	receive->piece_count =
		pieces_parse(segments + !!srq, rq->stride / sizeof(*segments) - !!srq,
			     receive->pieces, &receive->room);
	if (!srq)
		return true;
	rq->head =
		be16toh(((const struct mlx5_wqe_srq_next_seg *)(void *)segments)->next_wqe_index);
	if (posted <= srq->limit) {
		srq->limit = 0;
		event_of_object(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	return true;
}

unsigned responder_refuse(struct qp *qp, uint8_t syndrome)
{
	event_of_object(&qp->object, syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR
					     ? IBV_EVENT_QP_ACCESS_ERR
					     : IBV_EVENT_QP_REQ_ERR);
	qp_fail(qp);
	return syndrome;
}

static unsigned fail_receive(struct qp *qp, const struct receive *receive, uint8_t syndrome)
{
	cq_push_error(qp->recv_cq, qp, MLX5_CQE_RESP_ERR, receive->index, syndrome);
	qp_fail(qp);
	return syndrome == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR
		       ? MLX5_CQE_SYNDROME_REMOTE_OP_ERR
		       : MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
}

static unsigned completion_opcode(const struct request *request)
{
	switch (request->opcode) {
	case MLX5_OPCODE_SEND_IMM:
		return MLX5_CQE_RESP_SEND_IMM;
	case MLX5_OPCODE_SEND_INVAL:
		return MLX5_CQE_RESP_SEND_INV;
	case MLX5_OPCODE_RDMA_WRITE_IMM:
		return MLX5_CQE_RESP_WR_IMM;
	default:
		return MLX5_CQE_RESP_SEND;
	}
}

unsigned responder_receive(struct qp *qp, const struct qp *from, const struct request *request,
			   char *data, const struct ibv_grh *header)
{
	struct device *device = qp->object.context->device;
	const size_t offset = qp->type == IBV_QPT_UD ? sizeof(*header) : 0;
	const bool scattered =
		data && qp->scatters && request->length <= qp->recv_cq->entry_size / 2;
	struct receive receive;

	if (!take_receive(qp, &receive))
		return NOT_READY;
	if (data && offset + request->length > receive.room)
		return fail_receive(qp, &receive, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
	if ((header && !pieces_copy(qp, receive.pieces, receive.piece_count, 0, (char *)header,
				    offset, true)) ||
	    (data && !scattered &&
	     !pieces_copy(qp, receive.pieces, receive.piece_count, offset, data, request->length,
			  true)))
		return fail_receive(qp, &receive, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
	if (request->opcode == MLX5_OPCODE_SEND_INVAL &&
	    !window_invalidate(qp, be32toh(request->immediate)))
		return fail_receive(qp, &receive, MLX5_CQE_SYNDROME_MW_BIND_ERR);
	if (scattered && request->length > 32 && device->set.scatter_fails)
		data[request->length - 1] ^= 1;
	device->count.receives++;
	device->count.scattered += scattered;

	const struct mlx5_cqe64 entry = {
		.slid = htobe16((uint16_t)from->object.context->device->set.lid),
		.flags_rqpn = htobe32((uint32_t) !!header << 28 | from->object.handle),
		.imm_inval_pkey = request->immediate,
		.byte_cnt = htobe32((uint32_t)(offset + request->length)),
		.wqe_counter = htobe16(receive.index),
		.op_own = (uint8_t)(completion_opcode(request) << 4),
	};
	cq_push(qp->recv_cq, qp, entry, scattered ? data : NULL,
		request->flags & MLX5_WQE_CTRL_SOLICITED);
	return ACKNOWLEDGED;
}

/* Of a shared queue, it holds only the receive that a message is arriving in. */
void responder_hold_receive(struct qp *qp)
{
	struct receive receive;

	qp->holds_receive = qp->srq && take_receive(qp, &receive);
	if (qp->holds_receive)
		qp->held_receive = receive.index;
}

void responder_flush(struct qp *qp)
{
	struct receive receive;

	if (qp->holds_receive)
		cq_push_error(qp->recv_cq, qp, MLX5_CQE_RESP_ERR, qp->held_receive,
			      MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	qp->holds_receive = false;
	while (!qp->srq && take_receive(qp, &receive))
		cq_push_error(qp->recv_cq, qp, MLX5_CQE_RESP_ERR, receive.index,
			      MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	if (qp->srq)
		event_of_object(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}
