/*
 * The shared receive queue of all an endpoint's queue pairs. Its limit event both grows it and
 * wakes the engine, so frames that were not urgent cannot fill it while the caller is away.
 */
#ifndef OL_LINK_VERBS_SRQ_H
#define OL_LINK_VERBS_SRQ_H

#include "link/verbs/bufpool.h"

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
	struct ibv_srq *handle;
	struct ol_bufpool bufpool;
	struct ol_work_item rearm;
};

/* Returns 0 or an errno value; close it in either case, after its queue pairs. */
int ol_srq_open(struct ol_srq *srq, struct ol_link_host *host, struct ibv_pd *pd,
		unsigned capacity);
void ol_srq_close(struct ol_srq *srq);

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
