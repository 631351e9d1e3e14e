#include "link/verbs/srq.h"

#include <errno.h>

#define RECEIVES_BASE 512
#define RECEIVES_PER_PEER 16

static int post(struct ol_srq *srq, struct ibv_recv_wr **refused)
{
	if (srq->mlx5.places) {
		ol_mlx5_srq_post(&srq->mlx5, srq->spent);
		return 0;
	}
	return srq->handle ? ibv_post_srq_recv(srq->handle, srq->spent, refused)
			   : ibv_post_recv(srq->qp, srq->spent, refused);
}

void ol_srq_repost(struct ol_srq *srq)
{
	struct ibv_recv_wr *refused = NULL;

	srq->until_repost = OL_REPOST_BATCH;
	if (!srq->spent || (!srq->handle && !srq->qp))
		return;
	const int error = post(srq, &refused);

	srq->spent = NULL;
	if (ol_unlikely(error)) {
		srq->spent = refused;
		srq->until_repost = 1;
		ol_fail_system(error, "post receive buffers");
	}
}

static void add_buffer(struct ol_bufpool *bufpool, void *record, char *buffer, uint32_t key)
{
	struct ol_srq *srq = ol_container_of(bufpool, struct ol_srq, bufpool);
	struct ol_recv_wr *receive = record;

	/* The limit is a share of the buffers. */
	if (srq->warns)
		ol_progress_defer(bufpool->host->progress, &srq->rearm);
	receive->buffer = (struct ibv_sge){(uintptr_t)buffer, OL_BUFFER_SIZE, key};
	receive->request = (struct ibv_recv_wr){
		.wr_id = (uintptr_t)receive, .sg_list = &receive->buffer, .num_sge = 1};
	ol_srq_recycle(srq, receive);
}

/* The event comes once for each arming. */
static bool arm_limit(struct ibv_srq *handle, unsigned buffers)
{
	struct ibv_srq_attr attributes = {.srq_limit = buffers / 4};

	return !ibv_modify_srq(handle, &attributes, IBV_SRQ_LIMIT);
}

/* Arming is a command to the adapter, and polling must go on while the queue is nearly empty. */
static void rearm(struct ol_work_item *work_item)
{
	struct ol_srq *srq = ol_container_of(work_item, struct ol_srq, rearm);
	struct ol_progress *progress = srq->bufpool.host->progress;
	const unsigned buffers = srq->bufpool.count;
	bool was_engine;

	ol_progress_unlock(progress, &was_engine);
	const bool armed = arm_limit(srq->handle, buffers);
	ol_progress_relock(progress, was_engine);
	srq->warns = armed;
}

static void grow(struct ol_srq *srq)
{
	ol_bufpool_grow(&srq->bufpool,
			(unsigned)ol_min(srq->capacity,
					 RECEIVES_BASE + (size_t)RECEIVES_PER_PEER * srq->peers));
}

void ol_srq_set_peers(struct ol_srq *srq, unsigned peers)
{
	srq->peers = peers;
	srq->bufpool.floor = RECEIVES_BASE;
	if (peers && srq->bufpool.count < RECEIVES_BASE)
		grow(srq);
}

void ol_srq_ran_low(struct ol_srq *srq)
{
	ol_progress_defer(srq->bufpool.host->progress, &srq->rearm);
	grow(srq);
}

int ol_srq_open(struct ol_srq *srq, struct ol_link_host *host, const struct ol_device *device,
		unsigned capacity)
{
	struct ibv_srq_init_attr attributes = {
		.srq_context = srq,
		.attr = {.max_wr = capacity, .max_sge = 1},
	};

	*srq = (struct ol_srq){
		.until_repost = OL_REPOST_BATCH,
		.capacity = capacity,
		.bufpool = {.host = host,
			    .pd = device->pd,
			    .access = device->relaxed,
			    .record_size = sizeof(struct ol_recv_wr),
			    .add = add_buffer},
	};
	ol_work_item_init(&srq->rearm, rearm);
	if (device->limits.max_srq && !(srq->handle = ibv_create_srq(device->pd, &attributes)))
		return errno ? errno : EIO;
	int error = device->mlx5 ? ol_mlx5_srq_open(&srq->mlx5, device->mlx5, srq->handle) : 0;

	if (!error)
		error = ol_bufpool_open(&srq->bufpool,
					(unsigned)ol_min(capacity, OL_RECEIVES_FIRST));
	if (!error && srq->handle)
		srq->warns = arm_limit(srq->handle, srq->bufpool.count);
	return error;
}

void ol_srq_close(struct ol_srq *srq)
{
	if (srq->handle) {
		ol_work_item_cancel(&srq->rearm);
		ibv_destroy_srq(srq->handle);
	}
	ol_mlx5_srq_close(&srq->mlx5);
	ol_bufpool_close(&srq->bufpool);
}
