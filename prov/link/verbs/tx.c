#include "link/verbs/tx.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "link/verbs/device.h"
#include "link/verbs/mr_cache.h"
#include "link/verbs/mw.h"

#define BUFFERS_FIRST 32
#define BUFFERS_MAX 1024
#define SPARE 2 /* entries of a queue that are kept for a forced signal and a flush */
#define SWEEP_DELAY (50 * OL_MS)
#define BULK_RDMA (64 * OL_KIB)

/* Chains */

static void mark_signalled(struct ol_sq *sq, struct ibv_send_wr *latest)
{
	latest->send_flags |= IBV_SEND_SIGNALED;
	sq->signalled = ol_sq_serial(sq);
}

OL_INLINE unsigned unsignalled(const struct ol_sq *sq)
{
	return (uint16_t)(ol_sq_serial(sq) - sq->signalled);
}

OL_INLINE unsigned signal_every(const struct ol_sq *sq)
{
	return (unsigned)ol_min((sq->depth - SPARE) / 2U, OL_SIGNAL_EVERY);
}

OL_INLINE int space(const struct ol_sq *sq)
{
	return sq->depth - SPARE - ol_sq_outstanding(sq);
}

void ol_verbs_tx_post_chain(struct ol_verbs_tx *tx)
{
	struct ol_sq *sq = tx->chained;
	struct ibv_send_wr *last = &tx->chain[tx->chain_length - 1].work;

	if (tx->chain_awaited)
		mark_signalled(sq, last);
	last->next = NULL;
	tx->chained = NULL;
	tx->chain_length = 0;
	tx->chain_awaited = false;
	tx->short_above = tx->half_cq_credits;

	const int until_signal = (int)signal_every(sq) - 1 - (int)unsignalled(sq);
	sq->quiet = space(sq) > 0 ? (uint16_t)ol_min(until_signal, space(sq)) : 0;
	ol_sq_post(sq, &tx->chain[0].work);
	/* The short paths neither invalidate nor fence. */
	if (sq->remote_mw || sq->mlx5.fence)
		sq->quiet = 0;
}

/* The place of the queue's next request, which is not yet taken. */
OL_INLINE struct ol_send_wr *next_request(struct ol_sq *sq)
{
	struct ol_verbs_tx *tx = sq->tx;

	if (tx->chained && tx->chained != sq)
		ol_verbs_tx_post_chain(tx);
	return &tx->chain[tx->chain_length];
}

static void put_off(struct ol_verbs_tx *tx)
{
	tx->owes = true;
	ol_progress_wake_poller(tx->progress, tx->poller);
	ol_progress_request(tx->progress, OL_URGENCY_PROMPT);
}

static void run_low(struct ol_verbs_tx *tx)
{
	if (!ol_timer_armed(&tx->sweep))
		ol_timer_arm(&tx->progress->timers, &tx->sweep, ol_now() + SWEEP_DELAY);
}

/* Takes the request, whose opcode, flags and data are set. */
OL_INLINE void append(struct ol_sq *sq, struct ol_send_wr *request, bool more)
{
	struct ol_verbs_tx *tx = sq->tx;

	request->work.wr_id = ol_sq_next_id(sq);
	if (ol_unlikely(tx->cq_credits < tx->half_cq_credits)) {
		request->work.send_flags |= IBV_SEND_SIGNALED;
		run_low(tx);
	}
	if ((request->work.send_flags & IBV_SEND_SIGNALED) || unsignalled(sq) >= signal_every(sq))
		mark_signalled(sq, &request->work);
	tx->chained = sq;
	if (++tx->chain_length == OL_CHAIN_MAX || !more) {
		ol_verbs_tx_post_chain(tx);
		return;
	}
	request->work.next = &request[1].work;
	tx->short_above = UINT_MAX;
	put_off(tx);
}

OL_INLINE void describe(struct ol_send_wr *request, enum ibv_wr_opcode opcode, unsigned flags,
			const void *data, size_t length, uint32_t key)
{
	request->work.opcode = opcode;
	request->work.send_flags = flags;
	request->work.num_sge = length != 0;
	request->piece = (struct ibv_sge){(uintptr_t)data, (uint32_t)length, key};
}

OL_INLINE void aim(struct ol_send_wr *request, uint64_t address, uint32_t key)
{
	request->work.wr.rdma.remote_addr = address;
	request->work.wr.rdma.rkey = key;
}

/* Requests that carry nothing */

static bool takes_spare(const struct ol_sq *sq)
{
	/* After a refused post, a completion would pass for that of the refused requests too. */
	return !sq->broken && !sq->post_failed && sq->tx->cq_credits &&
	       ol_sq_outstanding(sq) < sq->depth;
}

/* An empty write needs no key, and peers ignore an empty message. */
void ol_sq_probe(struct ol_sq *sq)
{
	struct ol_send_wr *request = next_request(sq);

	if (!takes_spare(sq))
		return;
	if (sq->qp->qp_type == IBV_QPT_UD) {
		describe(request, IBV_WR_SEND, IBV_SEND_SIGNALED, NULL, 0, 0);
		request->work.wr.ud = sq->tx->short_wr.wr.ud;
	} else if (sq->sends_only) {
		describe(request, IBV_WR_SEND, IBV_SEND_SIGNALED, NULL, 0, 0);
	} else {
		describe(request, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, NULL, 0, 0);
		aim(request, 0, 0);
	}
	append(sq, request, false);
}

void ol_sq_force_signal(struct ol_sq *sq)
{
	if (sq->tx->chained == sq) {
		sq->tx->chain_awaited = true;
		ol_verbs_tx_post_chain(sq->tx);
	} else if (unsignalled(sq)) {
		ol_sq_probe(sq);
	}
}

static void await(struct ol_sq *sq)
{
	sq->tx->awaited = true;
	ol_progress_request(sq->tx->progress, OL_URGENCY_PROMPT);
}

bool ol_sq_passed(struct ol_sq *sq, uint16_t serial)
{
	if (sq->broken || !ol_sq_awaits(sq, serial))
		return true;
	ol_sq_force_signal(sq);
	await(sq);
	return false;
}

static void owe(struct ol_sq *sq)
{
	if (ol_list_empty(&sq->node))
		ol_list_append(&sq->tx->owing, &sq->node);
	put_off(sq->tx);
}

/* The next pass reports it, since the sender of a frame does not expect calls from below. */
void ol_sq_post_failed(struct ol_sq *sq, int error)
{
	ol_fail_system(error, "post a work request");
	sq->post_failed = true;
	sq->quiet = 0;
	owe(sq);
}

/*
 * The peer's adapter answers a read only after the writes before it have reached memory. Where a
 * site forces adaptive routing on Mellanox adapters, packets are placed out of order, and that
 * takes a fence. Other devices get none: Soft-RoCE never finishes a fenced read that it has to
 * repeat.
 */
static void describe_flush(struct ol_verbs_tx *tx, struct ol_send_wr *request)
{
	describe(request, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED | tx->flush_fence, &tx->word,
		 sizeof(tx->word), tx->word_reg->local_key);
}

static void flush(struct ol_sq *sq)
{
	struct ol_send_wr *request = next_request(sq);

	if (!takes_spare(sq)) {
		owe(sq);
		return;
	}
	describe_flush(sq->tx, request);
	aim(request, sq->flush_word.address, sq->flush_word.key);
	sq->owes_flush = false;
	append(sq, request, false);
	sq->flushing = ol_sq_serial(sq);
}

void ol_verbs_tx_catch_up(struct ol_verbs_tx *tx)
{
	struct ol_list owing;

	tx->owes = false;
	ol_list_init(&owing);
	ol_list_splice(&owing, &tx->owing);
	while (!ol_list_empty(&owing)) {
		struct ol_sq *sq = ol_list_first(&owing, struct ol_sq, node);

		ol_list_remove(&sq->node);
		if (sq->post_failed)
			ol_sq_break(sq, FI_ENETDOWN, "the adapter refused a work request");
		else if (sq->owes_flush)
			flush(sq);
	}
	if (tx->chained)
		ol_verbs_tx_post_chain(tx);
}

/* Frames and RDMA */

/* The last quarter of the completion queue is only for send queues that are empty. */
OL_INLINE unsigned credits_for(const struct ol_sq *sq)
{
	const unsigned kept = ol_sq_outstanding(sq) ? sq->tx->half_cq_credits / 2 : 0;

	return sq->tx->cq_credits - ol_min(sq->tx->cq_credits, kept);
}

/*
 * Whether there is room for a request, or for one with each of so many buffers. No queue may hold
 * more than twice what is still free, so a stalled peer stalls no other.
 */
OL_INLINE bool admits(struct ol_sq *sq, unsigned buffers)
{
	struct ol_verbs_tx *tx = sq->tx;

	const unsigned others = buffers ? buffers - 1 : 0;

	if (ol_unlikely(sq->broken || sq->post_failed))
		return false;
	if (ol_unlikely(buffers && sq->buffers + 3 * others >= 2 * tx->buffer_count)) {
		ol_bufpool_grow(&tx->bufpool, BUFFERS_MAX);
		run_low(tx);
	} else if (ol_likely(space(sq) > (int)others &&
			     ol_sq_outstanding(sq) + 3 * others < 2 * credits_for(sq))) {
		return true;
	}
	if (sq->signalled == sq->finished)
		ol_sq_force_signal(sq);
	await(sq);
	return false;
}

/* For the request that is about to be appended. */
OL_INLINE void hold(struct ol_sq *sq, struct ol_wr_ctx *wr_ctx, struct ol_rdma_req *rdma,
		    bool needs_flush)
{
	wr_ctx->next = NULL;
	wr_ctx->rdma = rdma;
	wr_ctx->serial = ol_sq_serial(sq) + 1;
	wr_ctx->offset = 0;
	wr_ctx->partial = false;
	wr_ctx->needs_flush = needs_flush;
	*sq->end = wr_ctx;
	sq->end = &wr_ctx->next;
}

OL_INLINE struct ol_wr_ctx *pop_buffer(struct ol_sq *sq)
{
	struct ol_verbs_tx *tx = sq->tx;
	struct ol_wr_ctx *wr_ctx = tx->buffers;

	tx->buffers = wr_ctx->next;
	tx->buffer_count--;
	sq->buffers++;
	return wr_ctx;
}

/* Describes the request as using the first free buffer, and takes that. */
OL_INLINE struct ol_wr_ctx *take_buffer(struct ol_sq *sq, struct ol_send_wr *request,
					enum ibv_wr_opcode opcode, size_t length)
{
	struct ol_wr_ctx *wr_ctx = pop_buffer(sq);
	const bool low = sq->tx->buffer_count < sq->tx->bufpool.count / 2;

	describe(request, opcode, low ? IBV_SEND_SIGNALED : 0, wr_ctx->buffer, length, wr_ctx->key);
	return wr_ctx;
}

void *ol_sq_reserve_slow(struct ol_sq *sq, size_t length)
{
	struct ol_send_wr *request = next_request(sq);
	const bool with_buffer = length > sq->inline_max;

	if (!admits(sq, with_buffer))
		return NULL;
	return with_buffer ? sq->tx->buffers->buffer : request->data;
}

void ol_sq_commit_slow(struct ol_sq *sq, size_t length, unsigned flags, uint32_t token)
{
	struct ol_send_wr *request = next_request(sq);
	const enum ibv_wr_opcode opcode = sq->remote_mw ? IBV_WR_SEND_WITH_INV : sq->send_opcode;

	if (length > sq->inline_max)
		hold(sq, take_buffer(sq, request, opcode, length), NULL, false);
	else
		describe(request, opcode, IBV_SEND_INLINE, request->data, length, 0);
	request->work.send_flags |= ol_solicited(flags);
	/* The key and the immediate data share a field. */
	request->work.imm_data = sq->remote_mw ? sq->remote_mw : token;
	sq->remote_mw = 0;
	request->work.wr.ud = sq->tx->short_wr.wr.ud;
	append(sq, request, flags & OL_FRAME_MORE);
}

void ol_sq_commit_aside(struct ol_sq *sq, size_t length, unsigned flags)
{
	/* A frame that waits for others goes through the chain, which is empty. */
	if (sq->place)
		memcpy(sq->tx->chain[0].data, sq->place + OL_MLX5_SEND_HEADER, length);
	ol_sq_commit(sq, length, flags, 0);
}

OL_INLINE bool is_inlined(const struct ol_sq *sq, const struct ol_rdma_req *rdma)
{
	return (rdma->flags & OL_RDMA_WRITE) && rdma->length <= sq->inline_max;
}

OL_INLINE bool wants_flush(const struct ol_rdma_req *rdma)
{
	return (rdma->flags & (OL_RDMA_WRITE | OL_RDMA_VISIBLE)) ==
	       (OL_RDMA_WRITE | OL_RDMA_VISIBLE);
}

/* Makes the request for a piece, from `offset` on, of an RDMA request that goes through buffers. */
OL_INLINE struct ol_wr_ctx *prepare_staged(struct ol_sq *sq, struct ol_send_wr *request,
					   struct ol_rdma_req *rdma, size_t offset, size_t length)
{
	const bool writes = rdma->flags & OL_RDMA_WRITE;
	struct ol_wr_ctx *wr_ctx =
		take_buffer(sq, request, writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, length);

	aim(request, rdma->remote_address + offset, rdma->remote_key);
	hold(sq, wr_ctx, rdma, wants_flush(rdma));
	wr_ctx->offset = (uint32_t)offset;
	if (writes)
		memcpy(wr_ctx->buffer, (const char *)rdma->local + offset, length);
	return wr_ctx;
}

/* Makes the request for one that needs no buffer. Inline data stays in the caller's memory. */
OL_INLINE void prepare_unstaged(struct ol_sq *sq, struct ol_send_wr *request,
				struct ol_rdma_req *rdma)
{
	const enum ibv_wr_opcode opcode =
		rdma->flags & OL_RDMA_WRITE ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;

	if (is_inlined(sq, rdma))
		describe(request, opcode, IBV_SEND_INLINE, rdma->local, rdma->length, 0);
	else
		describe(request, opcode, 0, rdma->local, rdma->length, rdma->reg->local_key);
	aim(request, rdma->remote_address, rdma->remote_key);
	hold(sq, ol_pool_get(&sq->tx->wr_ctxs), rdma, wants_flush(rdma));
}

/* Appends all pieces but the last, whose request it returns. */
static struct ol_send_wr *stage(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	size_t offset = 0;

	for (; rdma->length - offset > OL_BUFFER_SIZE; offset += OL_BUFFER_SIZE) {
		struct ol_send_wr *request = next_request(sq);

		prepare_staged(sq, request, rdma, offset, OL_BUFFER_SIZE)->partial = true;
		append(sq, request, true);
	}
	prepare_staged(sq, next_request(sq), rdma, offset, rdma->length - offset);
	return next_request(sq);
}

static OL_NOINLINE int rdma_slow(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	const unsigned buffers = rdma->reg || is_inlined(sq, rdma)
					 ? 0
					 : (unsigned)((rdma->length - 1) / OL_BUFFER_SIZE + 1);
	const bool more = rdma->flags & OL_RDMA_MORE;
	struct ol_verbs_tx *tx = sq->tx;
	struct ol_send_wr *request = next_request(sq);

	if (!admits(sq, buffers) || (!tx->wr_ctxs.free && !ol_pool_grow(&tx->wr_ctxs)))
		return -FI_EAGAIN;
	ol_progress_request(tx->progress,
			    rdma->length < BULK_RDMA ? OL_URGENCY_PROMPT : OL_URGENCY_BULK);
	tx->rdma_count++;
	if (buffers)
		request = stage(sq, rdma);
	else
		prepare_unstaged(sq, request, rdma);
	if (is_inlined(sq, rdma))
		request->piece.addr = (uintptr_t)memcpy(request->data, rdma->local, rdma->length);
	if (!wants_flush(rdma)) {
		tx->chain_awaited = true;
		append(sq, request, more);
		return 0;
	}
	/* A lone write shares its doorbell with its flush. Those that follow share one flush. */
	const bool lone = !more && !ol_sq_awaits(sq, sq->flushing);
	sq->owes_flush = true;
	append(sq, request, more || lone);
	if (lone)
		flush(sq);
	else
		owe(sq);
	return 0;
}

/* The rest are for a small RDMA request that has room and joins no chain. */

OL_INLINE uint64_t next_short_id(struct ol_sq *sq)
{
	sq->quiet--;
	return ol_sq_next_id(sq);
}

OL_INLINE int end_short(struct ol_sq *sq)
{
	sq->signalled = ol_sq_serial(sq);
	sq->tx->rdma_count++;
	ol_progress_request(sq->tx->progress, OL_URGENCY_PROMPT);
	return 0;
}

static OL_NOINLINE int rdma_short(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	struct ol_verbs_tx *tx = sq->tx;
	struct ibv_send_wr *work = &tx->chain[0].work;

	if (rdma->flags & OL_RDMA_WRITE)
		prepare_unstaged(sq, &tx->chain[0], rdma);
	else
		prepare_staged(sq, &tx->chain[0], rdma, 0, rdma->length);
	work->wr_id = next_short_id(sq);
	if (wants_flush(rdma)) {
		work->next = &tx->flush.work;
		aim(&tx->flush, sq->flush_word.address, sq->flush_word.key);
		tx->flush.work.wr_id = next_short_id(sq);
		sq->flushing = ol_sq_serial(sq);
	} else {
		work->next = NULL;
		work->send_flags |= IBV_SEND_SIGNALED;
	}
	ol_sq_post(sq, work);
	return end_short(sq);
}

static OL_NOINLINE int write_directly(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	struct ol_verbs_tx *tx = sq->tx;
	struct ol_mlx5_sq *mlx5 = &sq->mlx5;

	hold(sq, ol_pool_get(&tx->wr_ctxs), rdma, true);
	next_short_id(sq);
	next_short_id(sq);
	sq->flushing = ol_sq_serial(sq);
	ol_mlx5_add_write(mlx5, ol_mlx5_next(mlx5), rdma->local, rdma->length, rdma->remote_address,
			  rdma->remote_key, 0);
	char *read = ol_mlx5_next(mlx5);

	ol_mlx5_add_read(mlx5, read, tx->flush.piece, sq->flush_word.address, sq->flush_word.key,
			 MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_FENCE);
	ol_mlx5_ring(mlx5, read, 0);
	return end_short(sq);
}

static OL_NOINLINE int read_directly(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	struct ol_wr_ctx *wr_ctx = pop_buffer(sq);
	const struct ibv_sge buffer = {(uintptr_t)wr_ctx->buffer, (uint32_t)rdma->length,
				       wr_ctx->key};
	char *read = ol_mlx5_next(&sq->mlx5);

	hold(sq, wr_ctx, rdma, false);
	next_short_id(sq);
	ol_mlx5_ring(&sq->mlx5, read,
		     ol_mlx5_add_read(&sq->mlx5, read, buffer, rdma->remote_address,
				      rdma->remote_key, MLX5_WQE_CTRL_CQ_UPDATE));
	return end_short(sq);
}

int ol_sq_rdma(struct ol_sq *sq, struct ol_rdma_req *rdma)
{
	const struct ol_verbs_tx *tx = sq->tx;

	if ((rdma->flags & OL_RDMA_MORE) || sq->quiet < 2 || !ol_sq_is_short(sq, rdma->length))
		return rdma_slow(sq, rdma);
	if (!(rdma->flags & OL_RDMA_WRITE)) {
		if (!rdma->reg && sq->buffers < tx->buffer_count)
			return sq->mlx5.ring ? read_directly(sq, rdma) : rdma_short(sq, rdma);
	} else if (tx->wr_ctxs.free && !(wants_flush(rdma) && ol_sq_awaits(sq, sq->flushing))) {
		return sq->mlx5.ring && wants_flush(rdma) && rdma->length <= OL_MLX5_SHORT_WRITE_MAX
			       ? write_directly(sq, rdma)
			       : rdma_short(sq, rdma);
	}
	return rdma_slow(sq, rdma);
}

/* Memory windows */

int ol_sq_bind(struct ol_sq *sq, struct ibv_mw *window, uint32_t key,
	       const struct ibv_mw_bind_info *range)
{
	struct ol_send_wr *request = next_request(sq);

	if (!admits(sq, 0))
		return -FI_EAGAIN;
	describe(request, IBV_WR_BIND_MW, 0, NULL, 0, 0);
	request->work.imm_data = 0;
	request->work.bind_mw.mw = window;
	request->work.bind_mw.rkey = key;
	request->work.bind_mw.bind_info = *range;
	append(sq, request, true);
	return 0;
}

int ol_sq_invalidate(struct ol_sq *sq, uint32_t key, struct ol_rdma_req *notice)
{
	struct ol_verbs_tx *tx = sq->tx;
	struct ol_send_wr *request = next_request(sq);
	struct ol_wr_ctx *wr_ctx = admits(sq, 0) ? ol_pool_get(&tx->wr_ctxs) : NULL;

	if (!wr_ctx)
		return -FI_EAGAIN;
	describe(request, IBV_WR_LOCAL_INV, IBV_SEND_SIGNALED, NULL, 0, 0);
	request->work.invalidate_rkey = key;
	notice->flags = OL_RDMA_WRITE; /* nothing comes back */
	hold(sq, wr_ctx, notice, false);
	tx->rdma_count++;
	append(sq, request, false);
	ol_progress_request(tx->progress, OL_URGENCY_PROMPT);
	return 0;
}

/* Opening and closing */

int ol_sq_open(struct ol_sq *sq, struct ol_verbs_tx *tx, const struct ibv_qp_init_attr *attributes,
	       void (*fail)(struct ol_sq *sq, int error, const char *cause))
{
	struct ibv_qp_init_attr asked = *attributes;
	struct ibv_qp_init_attr given;

	*sq = (struct ol_sq){
		.tx = tx,
		.depth = (uint16_t)asked.cap.max_send_wr,
		.send_opcode = asked.qp_type == IBV_QPT_UD ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
		.end = &sq->oldest,
		.fail = fail,
	};
	ol_list_init(&sq->node);
	if ((uintptr_t)sq >> OL_SERIAL_SHIFT)
		return EFAULT;
	asked.qp_context = sq;
	/* No query gives the limit on inline data; a device refuses what is too much. */
	for (;;) {
		given = asked;
		/* Some drivers refuse without setting it. */
		errno = 0;
		sq->qp = ibv_create_qp(tx->bufpool.pd, &given);
		if (sq->qp)
			break;
		const int error = errno ? errno : EIO;
		if (error == ENOMEM && ol_mr_cache_evict(OL_MIB))
			continue;
		if (!asked.cap.max_inline_data)
			return error;
		asked.cap.max_inline_data = (asked.cap.max_inline_data - 1) & ~31U;
	}
	sq->inline_max = (uint16_t)ol_min(given.cap.max_inline_data, OL_INLINE_MAX);
	if (!tx->mlx5)
		return 0;
	const int error = ol_mlx5_sq_open(&sq->mlx5, tx->mlx5, sq->qp);

	/*
	 * The driver leaves each request room for a binding and inline data, which none has both
	 * of.
	 */
	sq->depth = (uint16_t)((sq->mlx5.mask + 1U) / OL_MLX5_BLOCKS_MAX);
	if (error) {
		ibv_destroy_qp(sq->qp);
		sq->qp = NULL;
	}
	return error;
}

void ol_sq_close(struct ol_sq *sq)
{
	const int error = ibv_destroy_qp(sq->qp);

	/* A device that is gone has destroyed it already. */
	if (error && error != EIO)
		ol_fail_system(error, "destroy a queue pair");
}

static void add_buffer(struct ol_bufpool *bufpool, void *record, char *buffer, uint32_t key)
{
	struct ol_wr_ctx *wr_ctx = record;

	wr_ctx->buffer = buffer;
	wr_ctx->key = key;
	ol_verbs_tx_put_buffer(ol_container_of(bufpool, struct ol_verbs_tx, bufpool), wr_ctx);
}

int ol_verbs_tx_open(struct ol_verbs_tx *tx, struct ol_link_host *host,
		     const struct ol_device *device, unsigned cq_credits,
		     void (*sweep)(struct ol_timer *timer))
{
	*tx = (struct ol_verbs_tx){
		.cq_credits = cq_credits,
		.short_above = cq_credits / 2,
		.half_cq_credits = cq_credits / 2,
		.short_wr = {.sg_list = &tx->short_piece, .num_sge = 1},
		.short_piece = {.addr = (uintptr_t)tx->chain[0].data},
		.bufpool = {.host = host,
			    .pd = device->pd,
			    .access = device->relaxed,
			    .record_size = sizeof(struct ol_wr_ctx),
			    .add = add_buffer},
		.progress = host->progress,
		.mlx5 = device->mlx5,
		.flush_fence = ol_is_mellanox(&device->limits) ? IBV_SEND_FENCE : 0,
	};
	for (size_t i = 0; i < OL_CHAIN_MAX; i++)
		tx->chain[i].work.sg_list = &tx->chain[i].piece;
	ol_list_init(&tx->owing);
	ol_timer_init(&tx->sweep, sweep);
	ol_pool_init(&tx->wr_ctxs, sizeof(struct ol_wr_ctx));
	tx->word_reg = ol_reg_exact(device->pd, &tx->word, sizeof(tx->word),
				    OL_REG_LOCAL_WRITE | OL_REG_REMOTE_READ);
	if (!tx->word_reg)
		return errno;
	tx->flush.work.sg_list = &tx->flush.piece;
	describe_flush(tx, &tx->flush);
	return ol_bufpool_open(&tx->bufpool, BUFFERS_FIRST);
}

void ol_verbs_tx_close(struct ol_verbs_tx *tx)
{
	if (!tx->word_reg)
		return;
	ol_timer_cancel(&tx->sweep);
	ol_reg_release(tx->word_reg);
	ol_bufpool_close(&tx->bufpool);
	ol_pool_destroy(&tx->wr_ctxs);
}
