/*
 * The send side of an endpoint's queue pairs.
 *
 * Any request can end as a completion, if only by a flush, so each takes one unit of the sender's
 * `cq_credits` until a later completion on its queue proves it finished. Requests go unsignalled
 * only while half the room and half the buffers are free. So idle peers never hold more than half.
 */
#ifndef OL_LINK_VERBS_TX_H
#define OL_LINK_VERBS_TX_H

#include "base/pool.h"
#include "link/verbs/bufpool.h"
#include "link/verbs/mlx5/send.h"

#define OL_CQ_CREDITS 2032 /* with the receives and a batch, they fill a queue of 4,096 */
#define OL_INLINE_MAX 220  /* with a write's headers, the 256 bytes that BlueFlame takes */
#define OL_STAGED_MAX (64 * OL_KIB)
#define OL_CHAIN_MAX 16
#define OL_SIGNAL_EVERY 60 /* or twice in each turn of a shorter queue */

/* A send's wr_id: a serial number, above the address of its queue, with the lowest bit set. */
#define OL_SERIAL_SHIFT 48
#define OL_ID_SEND UINT64_C(1)

struct ol_device;

/* What a request holds until it has finished: a buffer, an RDMA request, or both. */
struct ol_wr_ctx {
	struct ol_wr_ctx *next;
	struct ol_rdma_req *rdma;
	char *buffer;
	uint32_t key;
	uint32_t offset; /* of the buffer's bytes in the RDMA request */
	uint16_t serial;
	bool partial;	  /* the RDMA request goes on in the next one */
	bool needs_flush; /* only a later read proves it finished */
};

/* A word of the peer's that may be read, to push earlier writes into its memory. */
struct ol_flush_word {
	uint64_t address;
	uint32_t key;
	uint32_t reserved;
};

/* One queue pair's send queue. It is the pair's qp_context. */
struct ol_sq {
	struct ol_verbs_tx *tx;
	struct ibv_qp *qp;
	uint16_t serial; /* of the latest request */
	uint16_t quiet;	 /* unsignalled requests that may follow without another look */
	uint16_t inline_max;
	uint16_t depth;
	uint16_t buffers;  /* held */
	uint16_t finished; /* this and the next two are serial numbers */
	uint16_t signalled;
	uint16_t flushing;
	bool probing;	 /* the oldest outstanding request only asks whether the peer lives */
	bool sends_only; /* the peer's queue pair may refuse even an empty write */
	bool owes_flush;
	bool broken;
	bool post_failed;
	bool took_last_receive; /* since it failed, its adapter has said so */
	uint8_t send_opcode;
	uint32_t remote_mw; /* the key that the next frame invalidates; 0: none */
	struct ol_mlx5_sq mlx5;
	char *place; /* the request in which the reserved frame lies, if it does */
	struct ol_wr_ctx *oldest;
	struct ol_wr_ctx **end;
	struct ol_flush_word flush_word;
	struct ol_list node; /* on the sender's `owing` */
	/* Called once when it breaks. */
	void (*fail)(struct ol_sq *sq, int error, const char *cause);
};

struct ol_send_wr {
	struct ibv_send_wr work;
	struct ibv_sge piece;
	_Alignas(16) char data[OL_INLINE_MAX];
};

struct ol_verbs_tx {
	unsigned cq_credits;
	/* The short path needs more room than this; during a chain there is never so much. */
	unsigned short_above;
	unsigned half_cq_credits;
	unsigned rdma_count;	  /* outstanding */
	bool owes;		  /* the next pass must call ol_verbs_tx_catch_up */
	bool awaited;		  /* someone waits for any send to finish */
	struct ol_poller *poller; /* that makes that call */
	struct ibv_send_wr *refused;
	/* The short path's request, for chain[0].data. ud keeps its destination here. */
	struct ibv_send_wr short_wr;
	struct ibv_sge short_piece;
	struct ol_send_wr flush; /* prebuilt, to follow a lone write */
	unsigned flush_fence;	 /* IBV_SEND_FENCE, or 0 */

	/* Requests that wait for one doorbell; all for one queue. */
	struct ol_sq *chained;
	unsigned chain_length;
	bool chain_awaited;
	struct ol_send_wr chain[OL_CHAIN_MAX];

	struct ol_list owing; /* queues with a flush to post or a failed post to report */
	struct ol_wr_ctx *buffers;
	unsigned buffer_count; /* free */
	struct ol_pool wr_ctxs;
	struct ol_bufpool bufpool;
	struct ol_progress *progress;
	struct ol_mlx5 *mlx5; /* NULL: the generic path */
	/* Armed when room or buffers run low. Its owner forces signals on idle queues. */
	struct ol_timer sweep;
	/* Peers flush by reading this, and what this side reads of theirs lands here: always 0. */
	uint64_t word;
	struct ol_reg *word_reg;
};

/* Returns 0 or an errno value; close it in either case, after its queue pairs. */
int ol_verbs_tx_open(struct ol_verbs_tx *tx, struct ol_link_host *host,
		     const struct ol_device *device, unsigned cq_credits,
		     void (*sweep)(struct ol_timer *timer));
void ol_verbs_tx_close(struct ol_verbs_tx *tx);

/* Posts the chain, which is not empty. */
void ol_verbs_tx_post_chain(struct ol_verbs_tx *tx);

/* Posts what was put off until the next pass. */
void ol_verbs_tx_catch_up(struct ol_verbs_tx *tx);

/* Serves the completion of the request with this serial number. `read`: it was an RDMA read. */
void ol_sq_complete(struct ol_sq *sq, uint16_t serial, bool read);
OL_COLD void ol_sq_complete_in_error(struct ol_sq *sq, uint16_t serial, enum ibv_wc_status status);

/*
 * Slow, and needs no baton. Makes a queue pair with as much inline data as the device takes, up to
 * what `attributes` ask. Returns 0 or an errno value.
 */
int ol_sq_open(struct ol_sq *sq, struct ol_verbs_tx *tx, const struct ibv_qp_init_attr *attributes,
	       void (*fail)(struct ol_sq *sq, int error, const char *cause));

/* Slow, and needs no baton. Destroys the queue pair. */
void ol_sq_close(struct ol_sq *sq);

/*
 * Calls `fail`, unless it is broken already. It then takes no requests. The adapter may still be
 * running its RDMA requests, so they are not reported: they end when the queue pair is destroyed.
 */
void ol_sq_break(struct ol_sq *sq, int error, const char *cause);

/* Breaks it without a call, and forgets its RDMA requests. */
void ol_sq_silence(struct ol_sq *sq);

/* Takes back all that a broken queue holds, once no completion of its can come. */
void ol_sq_reclaim(struct ol_sq *sq);

/* Sees to it that a completion will cover all requests so far. */
void ol_sq_force_signal(struct ol_sq *sq);

/* Posts a signalled request that does nothing, if there is room. */
void ol_sq_probe(struct ol_sq *sq);

/* Whether the request with this serial number has finished. If not, a wake-up will come. */
bool ol_sq_passed(struct ol_sq *sq, uint16_t serial);

int ol_sq_rdma(struct ol_sq *sq, struct ol_rdma_req *rdma);

/* As invalidate_remote_mw of a link. */
static inline void ol_sq_invalidate_remote(struct ol_sq *sq, uint32_t key)
{
	if (!sq->remote_mw)
		sq->remote_mw = key;
	sq->quiet = 0;
}

/* These give 0 or -FI_EAGAIN. A binding shares the next request's doorbell. */
int ol_sq_bind(struct ol_sq *sq, struct ibv_mw *window, uint32_t key,
	       const struct ibv_mw_bind_info *range);
int ol_sq_invalidate(struct ol_sq *sq, uint32_t key, struct ol_rdma_req *notice);

void *ol_sq_reserve_slow(struct ol_sq *sq, size_t length);
void ol_sq_commit_slow(struct ol_sq *sq, size_t length, unsigned flags, uint32_t token);
void ol_sq_commit_aside(struct ol_sq *sq, size_t length, unsigned flags);
OL_COLD void ol_sq_post_failed(struct ol_sq *sq, int error);

static inline uint16_t ol_sq_serial(const struct ol_sq *sq)
{
	return sq->serial;
}

static inline uint16_t ol_sq_outstanding(const struct ol_sq *sq)
{
	return (uint16_t)(ol_sq_serial(sq) - sq->finished);
}

/* Whether the request with this serial number is outstanding. */
static inline bool ol_sq_awaits(const struct ol_sq *sq, uint16_t serial)
{
	return (uint16_t)(ol_sq_serial(sq) - serial) < ol_sq_outstanding(sq);
}

static inline void ol_verbs_tx_put_buffer(struct ol_verbs_tx *tx, struct ol_wr_ctx *wr_ctx)
{
	wr_ctx->next = tx->buffers;
	tx->buffers = wr_ctx;
	tx->buffer_count++;
}

OL_INLINE uint64_t ol_sq_next_id(struct ol_sq *sq)
{
	sq->tx->cq_credits--;
	return (uint64_t)++sq->serial << OL_SERIAL_SHIFT | (uintptr_t)sq | OL_ID_SEND;
}

OL_INLINE void ol_sq_post(struct ol_sq *sq, struct ibv_send_wr *work)
{
	if (sq->mlx5.ring) {
		ol_mlx5_post(&sq->mlx5, work);
		return;
	}
	const int error = ibv_post_send(sq->qp, work, &sq->tx->refused);

	if (ol_unlikely(error))
		ol_sq_post_failed(sq, error);
}

OL_INLINE bool ol_sq_is_short(const struct ol_sq *sq, size_t length)
{
	return ol_likely(length <= sq->inline_max && sq->quiet &&
			 sq->tx->cq_credits > sq->tx->short_above);
}

/* As a channel's reserve and commit. On ud the token travels as immediate data. */
OL_INLINE void *ol_sq_reserve(struct ol_sq *sq, size_t length)
{
	if (ol_sq_is_short(sq, length))
		return sq->tx->chain[0].data;
	return ol_sq_reserve_slow(sq, length);
}

OL_INLINE unsigned ol_solicited(unsigned frame_flags)
{
	return frame_flags & OL_FRAME_URGENT ? IBV_SEND_SOLICITED : 0;
}

OL_INLINE void ol_sq_commit(struct ol_sq *sq, size_t length, unsigned flags, uint32_t token)
{
	struct ol_verbs_tx *tx = sq->tx;

	if (ol_unlikely(flags & OL_FRAME_MORE) || !ol_sq_is_short(sq, length)) {
		ol_sq_commit_slow(sq, length, flags, token);
		return;
	}
	sq->quiet--;
	tx->short_wr.wr_id = ol_sq_next_id(sq);
	tx->short_wr.send_flags = IBV_SEND_INLINE | ol_solicited(flags);
	tx->short_wr.opcode = sq->send_opcode;
	tx->short_wr.imm_data = token;
	tx->short_piece.length = (uint32_t)length;
	ol_sq_post(sq, &tx->short_wr);
}

/*
 * The same two for rc on the direct path with a BlueFlame register. A frame that fits one block is
 * written straight into the send queue.
 */
OL_INLINE void *ol_sq_reserve_direct(struct ol_sq *sq, size_t length)
{
	if (ol_likely(length <= OL_MLX5_SHORT_SEND_MAX && sq->quiet &&
		      sq->tx->cq_credits > sq->tx->short_above))
		return (sq->place = ol_mlx5_next(&sq->mlx5)) + OL_MLX5_SEND_HEADER;
	sq->place = NULL;
	return ol_sq_reserve(sq, length);
}

OL_INLINE void ol_sq_commit_direct(struct ol_sq *sq, size_t length, unsigned flags)
{
	if (ol_unlikely(!sq->place || (flags & OL_FRAME_MORE))) {
		ol_sq_commit_aside(sq, length, flags);
		return;
	}
	sq->quiet--;
	ol_sq_next_id(sq);
	ol_mlx5_send_in_place(&sq->mlx5, sq->place, length,
			      flags & OL_FRAME_URGENT ? MLX5_WQE_CTRL_SOLICITED : 0);
}

#endif
