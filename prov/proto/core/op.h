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
	OL_AWAITS_FRAGMENT = 1 << 3,
	OL_AWAITS_RTS = 1 << 4,
};

struct ol_op {
	struct ol_list held;   /* in peer->ops */
	struct ol_list queued; /* in one of the send queue's lists, in the CMA queue, or in none */
	struct ol_peer *peer;
	uint32_t id;

	/* The fields from here to `request` start out as zero. */
	uint32_t remote_id; /* of the peer's half of the same transfer */
	/*
	 * Called while the operation is first in a list of the send queue, until it leaves the list
	 * or finishes. Returns false if it could do nothing.
	 */
	bool (*send)(struct ol_op *op);
	/* Reports its end, just before it is freed. May be NULL. */
	void (*report)(struct ol_op *op, int error);

	/* Its progress, in bytes. */
	uint64_t length;
	uint64_t moved; /* arrived in frames, or moved by RDMA */
	uint64_t sent;	/* in frames */

	/* Its state. */
	int error;	       /* that it will finish with, once `ended` */
	uint32_t replies_owed; /* to the pieces of an atomic */
	uint8_t awaits;	       /* OL_AWAITS_* */
	bool posted;	       /* by the application */
	bool short_path;       /* so it is in no list of the send queue, and holds nothing */
	bool in_requests;      /* `queued` is in the send queue's requests */
	bool begun;	       /* it has passed its fence, and counts as an open request */
	bool barrier;	       /* later requests wait for it */
	bool busy;	       /* RDMA, or a work item outside the baton, is using its memory */
	bool ended;	       /* ol_op_finish has been called, and has had to wait */
	bool answers;	       /* when it finishes, the peer gets OL_DONE */
	bool invalidates;  /* and the frame that brings it ends this side's access to `remote` */
	bool no_reg;	   /* its memory could not be registered */
	bool writes_split; /* `split_write` is in use */
	bool by_rdma;	   /* this side's adapter moves its data */
	bool restarted;	   /* after a break, so it keeps off the adapter */
	bool counted;	   /* a write by RDMA that its target is to count; see written.h */
	bool written_sent; /* and its OL_WRITTEN has been sent */
	uint16_t pieces;   /* that use its memory on lanes, and that it must outlast */

	/* What it holds, and gives back when it finishes. */
	bool lends; /* the pipe may be reading its memory */
	uint8_t reg_count;
	uint8_t mw_count;
	uint8_t region_count;
	uint32_t split_id; /* of a split copy into its memory; 0: none */
	void *inject_copy; /* from its pool, unless it is `buffer` */
	void *buffer;	   /* from malloc */
	uint64_t backlog;  /* its part of the domain's */
	uint64_t serial;   /* its age among the domain's operations */

	/* The fields from here on are set only by those who use them. */
	struct ol_request
		request; /* when serving a peer, only `local` and the completion's fields */
	struct ol_work_item work_item;

	/* Registrations of the parts of `request.local`. */
	struct {
		struct ol_reg *regs[OL_VECTOR_MAX];
		struct ol_mw *mws[OL_VECTOR_MAX]; /* for those that need one, in their order */
		unsigned access;
	} memory;

	/* The peer's memory, for RDMA or CMA. */
	struct {
		struct ol_range iov[OL_VECTOR_MAX];
		unsigned count;
	} remote;

	struct {
		struct ol_rdma_req request; /* for the piece in flight */
		unsigned flags;		    /* for the last piece */
		size_t piece_max;
	} rdma;

	/* A striped receive. It has given out the bytes before `next`. */
	struct {
		uint64_t next;
		uint64_t lost; /* the offset of the first piece that failed; UINT64_MAX: none did */
		bool refused;  /* the peer has failed a piece, so no other is asked for */
	} stripe;

	/* A piece, at either end. */
	struct {
		struct ol_op *whole;
		uint64_t offset;
	} piece;

	/* A message or access of the peer's: where it is reported. */
	struct {
		struct ol_rx *rx;
		struct ol_receive *receive;
		uint64_t length; /* of the whole message, which may be more than fits */
	} incoming;

	/* The receiver of a rendezvous. */
	struct {
		uint64_t tail;	    /* the bytes from here on have been read by CMA */
		uint64_t read_time; /* spent on that */
		bool decided;	    /* between CMA and a CTS */
		bool streaming;	    /* a CTS has been sent */
	} fetch;

	/* The sender of a rendezvous, writing its part of the receiver's split copy. */
	struct {
		uint64_t length;
		uint64_t offset;
		uint32_t id;
	} split_write;

	/* The regions that a peer's access is using. */
	struct {
		struct ol_list node; /* in the domain's region users */
		struct ol_region *regions[OL_VECTOR_MAX];
	} target;

	/* A reply that waits for room. */
	union {
		struct ol_wire_control control;
		struct ol_wire_region query; /* the OL_RKEY_QUERY that it answers */
		uint32_t result_offset; /* of the fetched values in `buffer`, within their atomic */
	};

	/* The data of a short RDMA write, in case it has to be sent again. */
	char written[OL_SHORT_ACCESS_MAX];
};

void ol_op_pool_init(struct ol_pool *pool);

/* NULL if memory or ids have run out. */
struct ol_op *ol_op_new(struct ol_peer *peer);

/*
 * ol_op_new in two halves, for a short path that sends its frame between them. This one sets only
 * the id.
 */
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
	/*
	 * Two memsets, because for one the compiler picks `rep stos`, which is slower at this
	 * length.
	 */
	memset(&op->remote_id, 0,
	       offsetof(struct ol_op, error) - offsetof(struct ol_op, remote_id));
	__asm__ volatile("" ::: "memory");
	memset(&op->error, 0, offsetof(struct ol_op, request) - offsetof(struct ol_op, error));
	ol_assert_baton(&peer->ep->domain->progress.baton);
	op->peer = peer;
	op->serial = ++peer->ep->domain->op_serial;
	ol_list_init(&op->queued);
	ol_list_init(&op->work_item.node);
	ol_list_append(&peer->ops, &op->held);
}

/* Whether a post may take another operation. Half of them are kept for serving peers. */
OL_INLINE bool ol_op_may_post(const struct ol_proto_domain *domain)
{
	return domain->op_count < OL_OPS_MAX / 2;
}

/* ol_op_new for a peer's request, which cannot be refused: without memory, the connection fails. */
struct ol_op *ol_op_new_for_peer(struct ol_peer *peer);

/* NULL if there is no such operation now, which is normal for a late frame. */
static inline struct ol_op *ol_op_with_id(const struct ol_peer *peer, uint32_t id)
{
	struct ol_op *op = ol_pool_at(&peer->ep->domain->ops, id % OL_OPS_MAX);

	return op && op->id == id && op->peer == peer ? op : NULL;
}

/* Likewise, for an operation that awaits one of these frames. */
static inline struct ol_op *ol_op_find(struct ol_peer *peer, uint32_t id, unsigned awaits)
{
	struct ol_op *op = ol_op_with_id(peer, id);

	return op && (op->awaits & awaits) ? op : NULL;
}

/* Frees an operation that holds nothing and is in no queue. Others need ol_op_finish. */
OL_INLINE void ol_op_release(struct ol_op *op, struct ol_proto_domain *domain)
{
	ol_list_unlink(&op->held);
	op->peer = NULL;
	domain->op_count--;
	ol_pool_put(&domain->ops, op);
}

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
