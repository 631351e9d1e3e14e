/* An operation in progress: one that the application posted, or this side's part in a peer's. */
#ifndef OL_PROTO_CORE_OP_H
#define OL_PROTO_CORE_OP_H

#include "proto/core/failure.h"

/* An id is an index and, above it, a generation that is never 0. */
#define OL_OP_INDEX_BITS 21
#define OL_OPS_MAX (1U << OL_OP_INDEX_BITS)

/* From this length the engine takes over at once, and not just soon, when the caller leaves. */
#define OL_BULK_LENGTH (256 * OL_KIB)

/* The frames that an operation accepts. */
enum {
	OL_AWAITS_DONE = 1 << 0,
	OL_AWAITS_CTS = 1 << 1,
	OL_AWAITS_DATA = 1 << 2,
};

struct ol_op {
	struct ol_list held;   /* in peer->ops */
	struct ol_list queued; /* in one of the peer's outbox lists, or none */
	struct ol_peer *peer;
	uint32_t id;
	uint32_t remote_id;
	/*
	 * Called when it is first in an outbox list. Returns false if it could do nothing. It is
	 * called again until it leaves the list or finishes.
	 */
	bool (*send)(struct ol_op *op);
	/* Tells whoever waits for it, just before it is freed. May be NULL. */
	void (*report)(struct ol_op *op, int error);
	uint64_t length; /* bytes to move */
	uint64_t moved;	 /* bytes that have arrived, or that a copy has moved */
	uint64_t cursor; /* bytes sent; of a sink, where the tail that it read itself begins */
	int error;	 /* that it finishes with when it is no longer busy */
	uint32_t replies_owed;
	uint32_t split_id; /* of a sink that has invited its source to write */
	uint8_t awaits;
	uint8_t remote_count;
	uint8_t reg_count;
	uint8_t mw_count;
	uint8_t region_count;
	bool posted;	 /* by the application */
	bool short_path; /* posted by a short path: it is in no outbox list, and holds nothing */
	bool in_requests;
	bool no_reg;
	bool begun;   /* a posted one that has passed its fence */
	bool barrier; /* later requests wait for it */
	bool busy;    /* a copy, or a chore outside the baton, is using its memory */
	bool ended;   /* while it was busy */
	bool answers; /* when it finishes, the peer gets OL_DONE */
	bool lends;   /* the peer's pipe may be reading its memory */
	void *inject_copy;
	void *buffer; /* allocated, and freed with it */
	uint64_t serial;
	uint64_t backlog; /* its part of the task's */

	/* The fields from here on are set only by those who use them. */
	/* For a peer's operation: `local`, and what its completion needs. */
	struct ol_request request;
	struct ol_range remote_iov[OL_VECTOR_MAX];
	struct ol_reg *regs[OL_VECTOR_MAX];
	struct ol_mw *mws[OL_VECTOR_MAX]; /* for those pins that need one, in their order */
	unsigned reg_access;
	unsigned rdma_flags;
	size_t piece_max;
	struct ol_rdma_req rdma;
	struct ol_work_item work_item;
	struct ol_wire_control control;
	struct ol_receive *receive;
	struct ol_rx *rx;
	uint64_t message_length;
	uint64_t read_time; /* that a sink has spent reading */
	bool decided;	    /* whether to stream */
	bool streaming;	    /* a sink has asked for OL_DATA */
	struct ol_list region_node;
	struct ol_region *regions[OL_VECTOR_MAX];
};

void ol_op_pool_init(struct ol_pool *pool);

/* NULL if memory or ids have run out. */
struct ol_op *ol_op_new(struct ol_peer *peer);

/* The first half of that: only its id is set. A short path sends its frame between the two. */
OL_INLINE struct ol_op *ol_op_take(struct ol_proto_domain *domain)
{
	struct ol_op *op = domain->op_count < OL_OPS_MAX ? ol_pool_get(&domain->ops) : NULL;

	if (ol_unlikely(!op))
		return NULL;
	op->id += OL_OPS_MAX;
	if (ol_unlikely(op->id < OL_OPS_MAX))
		op->id += OL_OPS_MAX;
	domain->op_count++;
	return op;
}

OL_INLINE void ol_op_set_up(struct ol_op *op, struct ol_peer *peer)
{
	/* In two parts, or the compiler picks `rep stos`, which takes longer to start than this. */
	memset(&op->remote_id, 0,
	       offsetof(struct ol_op, error) - offsetof(struct ol_op, remote_id));
	__asm__ volatile("" ::: "memory");
	memset(&op->error, 0, offsetof(struct ol_op, request) - offsetof(struct ol_op, error));
	op->peer = peer;
	op->serial = ++peer->ep->domain->op_serial;
	ol_list_init(&op->queued);
	ol_list_init(&op->work_item.node);
	ol_list_append(&peer->ops, &op->held);
}

/* Whether a post may take another; the rest are kept for serving peers. */
OL_INLINE bool ol_op_may_post(const struct ol_proto_domain *domain)
{
	return domain->op_count < OL_OPS_MAX / 2;
}

/* For a peer's request that cannot be put off: without memory, the connection fails. */
struct ol_op *ol_op_new_for_peer(struct ol_peer *peer);

/* NULL if there is no such operation now, which a late frame may well find. */
static inline struct ol_op *ol_op_find(struct ol_peer *peer, uint32_t id, unsigned awaits)
{
	struct ol_op *op = ol_pool_at(&peer->ep->domain->ops, id % OL_OPS_MAX);

	return op && op->id == id && op->peer == peer && (op->awaits & awaits) ? op : NULL;
}

/* Reports, answers and frees it; not before its memory is out of everyone's reach. */
void ol_op_finish(struct ol_op *op, int error);

/* Clears `busy`. False if the operation had ended meanwhile, and is now gone. */
bool ol_op_resume(struct ol_op *op);

void ol_op_drop_regs(struct ol_op *op);

/* The same in its chore, outside the baton where that is slow. Returns as ol_op_resume. */
bool ol_op_drop_regs_slow(struct ol_op *op);

/* Ends its invitation, if it has one. False while the peer is still writing a piece. */
bool ol_op_close_split(struct ol_op *op);

/* The `report` of a posted operation. */
void ol_op_report(struct ol_op *op, int error);

/* A request's header, with the flags that every kind shares. */
static inline struct ol_wire_header ol_op_header(const struct ol_op *op, enum ol_frame_type type)
{
	return (struct ol_wire_header){
		.type = type,
		.flags = (op->request.kind & FI_TAGGED ? OL_WIRE_TAGGED : 0) |
			 (op->request.flags & FI_REMOTE_CQ_DATA ? OL_WIRE_DATA : 0),
		.context = op->request.receive_context,
		.ranges = op->request.range_count,
		.id = op->id,
	};
}

static inline enum ol_urgency ol_op_urgency(const struct ol_op *op)
{
	return op->length >= OL_BULK_LENGTH ? OL_URGENCY_BULK : OL_URGENCY_PROMPT;
}

static inline struct ol_progress *ol_op_progress(const struct ol_op *op)
{
	return &op->peer->ep->domain->progress;
}

#endif
