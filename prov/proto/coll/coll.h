/*
 * An endpoint's collectives. They are tagged messages between receive contexts that no application
 * can name, so they have the flow control, rendezvous and fail-over of any message. Their
 * completions come to a queue of their own, which a poller reads. Used with the baton.
 */
#ifndef OL_PROTO_COLL_COLL_H
#define OL_PROTO_COLL_COLL_H

#include "proto/coll/plan.h"
#include "proto/msg/receive.h"

struct ol_coll {
	struct ol_proto_ep *ep;
	struct ol_receive_queue queue;
	struct ol_rx rx;
	struct ol_tx tx;
	struct ol_cq cq;
	struct ol_poller poller;
	struct ol_timer retry;
	struct ol_list running; /* collectives */
	struct ol_list ready;	/* slices whose next step can be taken */
	struct ol_list spare;	/* slices that keep their memory for later collectives */
	unsigned spare_count;
	struct ol_pool collectives;
	struct ol_table joins; /* how often each set of members has been joined */
};

struct ol_group {
	struct ol_coll *coll;
	struct ol_layout layout;
	uint64_t next_tag; /* it starts from a hash, which keeps the groups' messages apart */
	unsigned holds;	   /* its handle's, and one for each collective */
	int error;	   /* once a member has failed, every later collective does */
	uint32_t addresses[];
};

/* A collective as the application asked for it, after api/ has checked it. */
struct ol_coll_request {
	struct ol_plan plan;
	uint8_t datatype;
	uint8_t operation;
	bool confirms; /* it ends with a barrier, so that it fails everywhere or nowhere */
	uint64_t flags;
	void *context;
	void *owner;
	/* `error` is a positive FI_E* code, or 0. The callee owns `cause`, which may be NULL. */
	void (*report)(const struct ol_coll_request *request, int error, struct ol_err_data *cause);
};

/* group.c */

/*
 * Makes a group of these addresses, among which is the endpoint's own. Members must agree on the
 * key. Without one, they must join equal sets in the same order.
 */
int ol_group_open(struct ol_coll *coll, const uint32_t *addresses, uint32_t size, struct iovec key,
		  struct ol_group **opened);
void ol_group_release(struct ol_group *group);
void ol_group_forget_joins(struct ol_coll *coll);

/* run.c */

/* Before the endpoint is started. */
int ol_coll_open(struct ol_coll *coll, struct ol_proto_ep *ep);
/* Before the endpoint closes: its collectives take no further step. */
void ol_coll_stop(struct ol_coll *coll);
/* After it has closed. Collectives that had not ended are dropped. */
void ol_coll_close(struct ol_coll *coll);

int ol_coll_post(struct ol_group *group, const struct ol_coll_request *request);

/* The collectives of this owner report nothing. */
void ol_coll_silence(struct ol_coll *coll, const void *owner);

#endif
