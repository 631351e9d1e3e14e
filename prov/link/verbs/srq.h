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
struct ol_receive {
	struct ibv_recv_wr request;
	struct ibv_sge buffer;
};

struct ol_receiver {
	struct ibv_recv_wr *spent;
	unsigned until_repost;
	unsigned peers; /* more of them may have more buffers */
	unsigned capacity;
	bool warns; /* the limit event is armed */
	struct ibv_srq *queue;
	struct ol_stock stock;
	struct ol_chore rearm;
};

/* Returns 0 or an errno value; close it in either case, after its queue pairs. */
int ol_receiver_open(struct ol_receiver *receiver, struct ol_link_host *host, struct ibv_pd *pd,
		     unsigned capacity);
void ol_receiver_close(struct ol_receiver *receiver);

void ol_receiver_ran_low(struct ol_receiver *receiver);
void ol_receiver_repost(struct ol_receiver *receiver);

OL_INLINE void ol_receiver_recycle(struct ol_receiver *receiver, struct ol_receive *receive)
{
	receive->request.next = receiver->spent;
	receiver->spent = &receive->request;
	if (ol_unlikely(!--receiver->until_repost))
		ol_receiver_repost(receiver);
}

#endif
