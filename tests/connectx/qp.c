/* Queue pairs: their making, and the states and attributes that the kernel lets them have. */
#include <errno.h>
#include <stdlib.h>

#include "tests/connectx/adapter.h"

/*
 * Of the four BlueFlame registers in a page, the kernel gives out two. Register 0 is a plain one.
 */
static uint32_t next_bfreg(struct context *context)
{
	const unsigned number = 1 + context->next_bfreg++ % (2 * STATIC_UARS - 1);

	return number / 2 * 4 + number % 2;
}

int qp_create(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_create_qp *asked = command;
	const struct mlx5_ib_create_qp *queues = (const void *)(asked + 1);
	struct ib_uverbs_create_qp_resp *response = (void *)reply->body;
	struct device *device = context->device;
	struct object *pd = object_owned(context, asked->pd_handle, PD);
	struct cq *send_cq = object_owned(context, asked->send_cq_handle, CQ);
	struct cq *recv_cq = object_owned(context, asked->recv_cq_handle, CQ);
	struct srq *srq = asked->is_srq ? object_owned(context, asked->srq_handle, SRQ) : NULL;
	const uint64_t rq_bytes = (uint64_t)queues->rq_wqe_count << queues->rq_wqe_shift;
	const uint64_t bytes = rq_bytes + (uint64_t)queues->sq_wqe_count * MLX5_SEND_WQE_BB;

	if (asked->qp_type != IBV_QPT_RC && asked->qp_type != IBV_QPT_UD)
		return EOPNOTSUPP;
	if (!pd || !send_cq || !recv_cq || (asked->is_srq && !srq) ||
	    asked->max_send_wr > device->set.max_qp_wr)
		return EINVAL;
	struct qp *qp = device->count.queue_pairs < device->set.max_qp
				? object_new(context, QP, sizeof(*qp), queues->buf_addr, bytes)
				: NULL;
	if (!qp)
		return ENOMEM;
	qp->object.user_handle = asked->user_handle;
	object_use(&qp->object, pd);
	object_use(&qp->object, &send_cq->object);
	object_use(&qp->object, &recv_cq->object);
	if (srq)
		object_use(&qp->object, &srq->object);
	qp->type = asked->qp_type;
	qp->user_index = queues->uidx;
	qp->scatters = qp->type == IBV_QPT_RC && (queues->flags & MLX5_QP_FLAG_SCATTER_CQE);
	qp->send_cq = send_cq;
	qp->recv_cq = recv_cq;
	qp->srq = srq;
	qp->rq = (struct rq){.buffer = queues->buf_addr,
			     .record = queues->db_addr,
			     .size = queues->rq_wqe_count,
			     .stride = 1U << queues->rq_wqe_shift};
	qp->sq_buffer = queues->buf_addr + rq_bytes;
	qp->sq_blocks = queues->sq_wqe_count;
	qp->attr = (struct ib_uverbs_query_qp_resp){.max_send_wr = asked->max_send_wr,
						    .max_recv_wr = asked->max_recv_wr,
						    .max_send_sge = asked->max_send_sge,
						    .max_recv_sge = asked->max_recv_sge};
	ol_list_init(&qp->active);
	ol_list_init(&qp->requests);
	ol_list_append(&context->qps, &qp->node);
	device->count.queue_pairs++;
	if (qp->type == IBV_QPT_RC)
		device->count.queue_pair_bytes = qp->object.locked;
	*response = (struct ib_uverbs_create_qp_resp){.qp_handle = qp->object.handle,
						      .qpn = qp->object.handle,
						      .max_send_wr = asked->max_send_wr,
						      .max_recv_wr = asked->max_recv_wr,
						      .max_send_sge = asked->max_send_sge,
						      .max_recv_sge = asked->max_recv_sge,
						      .max_inline_data = asked->max_inline_data};
	((struct mlx5_ib_create_qp_resp *)(response + 1))->bfreg_index = next_bfreg(context);
	return 0;
}

void qp_reset(struct qp *qp)
{
	ol_list_for_each_safe(node, &qp->requests)
		free(ol_container_of(node, struct request, node));
	ol_list_init(&qp->requests);
	ol_list_remove(&qp->active);
	qp->fetched = qp->rq.taken = 0;
	qp->tries = qp->rnr_tries = 0;
	qp->wait_until = qp->flush_at = 0;
	qp->holds_receive = false;
}

void qp_fail(struct qp *qp)
{
	const uint64_t delay = qp->object.context->device->set.flush_ms * OL_MS;

	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	/* A slow flush pretends that a message was arriving. */
	if (delay && qp->attr.qp_state >= IBV_QPS_RTR)
		responder_hold_receive(qp);
	qp->attr.qp_state = IBV_QPS_ERR;
	qp->flush_at = ol_now() + delay;
	requester_wake(qp);
}

#define TO_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define RC_TO_RTR                                                                                  \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |                           \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_TO_RTS                                                                                  \
	(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |                    \
	 IBV_QP_MAX_QP_RD_ATOMIC)
#define RC_RUNNING (IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)

/* The attributes that each change of state must have, and those that it may have besides. */
static const struct transition {
	enum ibv_qp_type type;
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	uint32_t required;
	uint32_t optional;
} transitions[] = {
	{IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS, 0},
	{IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, TO_INIT | IBV_QP_ACCESS_FLAGS},
	{IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RC_TO_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
	{IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RC_TO_RTS, RC_RUNNING},
	{IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_RUNNING},
	{IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT | IBV_QP_QKEY, 0},
	{IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, TO_INIT | IBV_QP_QKEY},
	{IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
	{IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_QKEY},
	{IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_QKEY},
};

static bool is_allowed(const struct qp *qp, enum ibv_qp_state to, uint32_t mask)
{
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return !mask;
	for (const struct transition *step = transitions;
	     step < transitions + ol_count_of(transitions); step++)
		if (step->type == qp->type && step->from == qp->attr.qp_state && step->to == to)
			return (mask & ~step->optional) == step->required;
	return false;
}

static bool is_within_limits(const struct device *device, const struct ib_uverbs_modify_qp *asked)
{
	const uint32_t mask = asked->attr_mask;

	return (!(mask & IBV_QP_PORT) || asked->port_num == 1) &&
	       (!(mask & IBV_QP_PKEY_INDEX) || asked->pkey_index < PKEYS_MAX) &&
	       (!(mask & IBV_QP_PATH_MTU) ||
		(asked->path_mtu >= IBV_MTU_256 && 128U << asked->path_mtu <= device->set.mtu)) &&
	       (!(mask & IBV_QP_MAX_QP_RD_ATOMIC) ||
		asked->max_rd_atomic <= device->set.max_reads) &&
	       (!(mask & IBV_QP_MAX_DEST_RD_ATOMIC) || asked->max_dest_rd_atomic <= 16);
}

int qp_modify(struct context *context, const void *command, struct cx_reply *reply)
{
	const struct ib_uverbs_modify_qp *asked = command;
	struct qp *qp = object_owned(context, asked->qp_handle, QP);
	const uint32_t mask = asked->attr_mask;

	if (!qp)
		return EINVAL;
	const enum ibv_qp_state to = mask & IBV_QP_STATE ? asked->qp_state : qp->attr.qp_state;
	if (!is_allowed(qp, to, mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE)) ||
	    !is_within_limits(context->device, asked))
		return EINVAL;
	const struct path path = path_of(&asked->dest);
	const int error = mask & IBV_QP_AV ? command_resolve(context->device, &path, reply) : 0;
	if (error)
		return error;

#define TAKE(bit, field) (qp->attr.field = mask & (bit) ? asked->field : qp->attr.field)
	TAKE(IBV_QP_AV, dest);
	TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	TAKE(IBV_QP_PKEY_INDEX, pkey_index);
	TAKE(IBV_QP_PORT, port_num);
	TAKE(IBV_QP_QKEY, qkey);
	TAKE(IBV_QP_PATH_MTU, path_mtu);
	TAKE(IBV_QP_DEST_QPN, dest_qp_num);
	TAKE(IBV_QP_RQ_PSN, rq_psn);
	TAKE(IBV_QP_SQ_PSN, sq_psn);
	TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	TAKE(IBV_QP_TIMEOUT, timeout);
	TAKE(IBV_QP_RETRY_CNT, retry_cnt);
	TAKE(IBV_QP_RNR_RETRY, rnr_retry);
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;
	if (to == IBV_QPS_ERR)
		qp_fail(qp);
	else if (to == IBV_QPS_RESET)
		qp_reset(qp);
	qp->attr.qp_state = (uint8_t)to;
	return 0;
}
