#include "link/verbs/srq.h"

#include <errno.h>

#define RECEIVES_BASE 256
#define RECEIVES_PER_PEER 16

void ol_receiver_repost(struct ol_receiver *receiver)
{
	struct ibv_recv_wr *refused = NULL;
	const int error = ibv_post_srq_recv(receiver->queue, receiver->spent, &refused);

	receiver->spent = NULL;
	receiver->until_repost = OL_REPOST_BATCH;
	if (ol_unlikely(error)) {
		receiver->spent = refused;
		receiver->until_repost = 1;
		ol_fail_system(error, "post receive buffers");
	}
}

static void add_buffer(struct ol_stock *stock, void *record, char *buffer, uint32_t key)
{
	struct ol_receive *receive = record;

	receive->buffer = (struct ibv_sge){(uintptr_t)buffer, OL_BUFFER_SIZE, key};
	receive->request = (struct ibv_recv_wr){
		.wr_id = (uintptr_t)receive, .sg_list = &receive->buffer, .num_sge = 1};
	ol_receiver_recycle(ol_container_of(stock, struct ol_receiver, stock), receive);
}

/* The event comes once for each arming. */
static bool arm_limit(struct ibv_srq *queue, unsigned buffers)
{
	struct ibv_srq_attr attributes = {.srq_limit = buffers / 4};

	return !ibv_modify_srq(queue, &attributes, IBV_SRQ_LIMIT);
}

/* Arming is a command to the adapter, and polling must go on while the queue is nearly empty. */
static void rearm(struct ol_chore *chore)
{
	struct ol_receiver *receiver = ol_container_of(chore, struct ol_receiver, rearm);
	struct ol_task *task = receiver->stock.host->task;
	const unsigned buffers = receiver->stock.count;
	bool was_engine;

	ol_task_step_out(task, &was_engine);
	const bool armed = arm_limit(receiver->queue, buffers);
	ol_task_step_in(task, was_engine);
	receiver->warns = armed;
}

void ol_receiver_ran_low(struct ol_receiver *receiver)
{
	ol_task_defer(receiver->stock.host->task, &receiver->rearm);
	ol_stock_grow(&receiver->stock, (unsigned)ol_min(receiver->capacity,
							 RECEIVES_BASE + (size_t)RECEIVES_PER_PEER *
										 receiver->peers));
}

int ol_receiver_open(struct ol_receiver *receiver, struct ol_link_host *host, struct ibv_pd *pd,
		     unsigned capacity)
{
	struct ibv_srq_init_attr attributes = {
		.srq_context = receiver,
		.attr = {.max_wr = capacity, .max_sge = 1},
	};

	*receiver = (struct ol_receiver){
		.until_repost = OL_REPOST_BATCH,
		.capacity = capacity,
		.stock = {.host = host,
			  .pd = pd,
			  .record_size = sizeof(struct ol_receive),
			  .add = add_buffer},
	};
	ol_chore_init(&receiver->rearm, rearm);
	receiver->queue = ibv_create_srq(pd, &attributes);
	if (!receiver->queue)
		return errno ? errno : EIO;
	const int error =
		ol_stock_open(&receiver->stock, (unsigned)ol_min(capacity, OL_RECEIVES_FIRST));
	if (!error)
		receiver->warns = arm_limit(receiver->queue, receiver->stock.count);
	return error;
}

void ol_receiver_close(struct ol_receiver *receiver)
{
	if (receiver->queue) {
		ol_chore_cancel(&receiver->rearm);
		ibv_destroy_srq(receiver->queue);
	}
	ol_stock_close(&receiver->stock);
}
