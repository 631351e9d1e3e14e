/*
 * The shared receive queue of all an endpoint's queue pairs. Its limit event both grows it and
 * wakes the engine, so frames that were not urgent cannot fill it while the caller is away. On an
 * adapter that has none, the UD queue pair's own receive queue stands in.
 */
#ifndef OL_LINK_VERBS_SRQ_H
#define OL_LINK_VERBS_SRQ_H

#include "link/verbs/bufpool.h"
#include "link/verbs/device.h"
#include "link/verbs/mlx5/receive.h"

#define OL_RECEIVES_FIRST 64
#define OL_RECEIVES_MAX 2047 /* drivers add one and round up to a power of two */
#define OL_REPOST_BATCH 16

/* A buffer's prebuilt work request. Its address is its wr_id. */
struct ol_recv_wr {
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
};

struct ol_srq {
	struct ibv_recv_wr *spent;
	unsigned until_repost;
	unsigned peers; /* more of them may have more buffers */
	unsigned capacity;
	bool warns; /* the limit event is armed */
	struct ol_mlx5_srq mlx5;
	struct ibv_srq *handle; /* NULL if the adapter has none */
	struct ibv_qp *qp;	/* the one that stands in, while it can receive */
	struct ol_bufpool bufpool;
	struct ol_work_item rearm;
};

/* Returns 0 or an errno value; close it in either case, after its queue pairs. */
int ol_srq_open(struct ol_srq *srq, struct ol_link_host *host, const struct ol_device *device,
		unsigned capacity);
void ol_srq_close(struct ol_srq *srq);

/*
 * Counts the peers. An adapter empties the first buffers in microseconds, so the first adds more.
 */
void ol_srq_set_peers(struct ol_srq *srq, unsigned peers);

void ol_srq_ran_low(struct ol_srq *srq);
void ol_srq_repost(struct ol_srq *srq);

OL_INLINE void ol_srq_recycle(struct ol_srq *srq, struct ol_recv_wr *receive)
{
	receive->request.next = srq->spent;
	srq->spent = &receive->request;
	if (ol_unlikely(!--srq->until_repost))
		ol_srq_repost(srq);
}

#endif
