/* The end of send requests: one by one as they complete, or all at once when a queue breaks. */
#include <stdio.h>
#include <string.h>

#include "base/checkers.h"
#include "link/verbs/tx.h"

/* Ends all requests up to `serial`. `flushed`: that one was a read. */
OL_INLINE void finish(struct ol_sq *sq, uint16_t serial, bool flushed)
{
	struct ol_verbs_tx *tx = sq->tx;
	struct ol_wr_ctx *wr_ctx;

	tx->cq_credits += (uint16_t)(serial - sq->finished);
	sq->finished = serial;
	sq->probing = false;
	while ((wr_ctx = sq->oldest) && (int16_t)(serial - wr_ctx->serial) >= 0 &&
	       (flushed || !wr_ctx->needs_flush)) {
		struct ol_rdma_req *rdma = wr_ctx->rdma;
		const bool ends = rdma && !wr_ctx->partial;

		sq->oldest = wr_ctx->next;
		if (!wr_ctx->next)
			sq->end = &sq->oldest;
		if (wr_ctx->buffer) {
			if (rdma && !(rdma->flags & OL_RDMA_WRITE))
				ol_copy_bytes(
					(char *)rdma->local + wr_ctx->offset, wr_ctx->buffer,
					ol_min(rdma->length - wr_ctx->offset, OL_BUFFER_SIZE));
			sq->buffers--;
			ol_verbs_tx_put_buffer(tx, wr_ctx);
		} else {
			ol_pool_put(&tx->wr_ctxs, wr_ctx);
		}
		if (ends) {
			if (!(rdma->flags & OL_RDMA_WRITE))
				ol_mark_initialised(rdma->local, rdma->length);
			tx->rdma_count--;
			rdma->done(rdma, 0);
		}
	}
}

static void shut(struct ol_sq *sq)
{
	if (sq->tx->chained == sq)
		ol_verbs_tx_post_chain(sq->tx);
	sq->broken = true;
	sq->quiet = 0;
	sq->owes_flush = false;
	ol_list_remove(&sq->node);
}

/* Returns the RDMA request that would have ended with it, if any. */
static struct ol_rdma_req *detach_rdma(struct ol_sq *sq, struct ol_wr_ctx *wr_ctx)
{
	struct ol_rdma_req *rdma = wr_ctx->partial ? NULL : wr_ctx->rdma;

	sq->tx->rdma_count -= rdma != NULL;
	wr_ctx->rdma = NULL;
	return rdma;
}

void ol_sq_silence(struct ol_sq *sq)
{
	shut(sq);
	for (struct ol_wr_ctx *wr_ctx = sq->oldest; wr_ctx; wr_ctx = wr_ctx->next)
		detach_rdma(sq, wr_ctx);
}

void ol_sq_break(struct ol_sq *sq, int error, const char *cause)
{
	if (sq->broken)
		return;
	ol_sq_silence(sq);
	sq->fail(sq, error, cause);
}

/*
 * For a queue pair that a completion has shown to be in error, so that it touches no more memory.
 * The request with the serial number `denied`, if that is not negative, had a wrong key.
 */
static void fail_rdmas(struct ol_sq *sq, int error, int denied)
{
	const struct ol_rdma_req *refused = NULL;

	for (struct ol_wr_ctx *wr_ctx = sq->oldest; wr_ctx; wr_ctx = wr_ctx->next) {
		if (wr_ctx->serial == denied)
			refused = wr_ctx->rdma;
		struct ol_rdma_req *rdma = detach_rdma(sq, wr_ctx);

		if (rdma)
			rdma->done(rdma, rdma == refused ? FI_EACCES : error);
	}
}

static int code_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return FI_ETIMEDOUT;
	case IBV_WC_WR_FLUSH_ERR:
	case IBV_WC_REM_ACCESS_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return FI_ECONNRESET;
	default:
		return FI_ENETDOWN;
	}
}

void ol_sq_complete_in_error(struct ol_sq *sq, uint16_t serial, enum ibv_wc_status status)
{
	char cause[128];

	sq->tx->awaited = false;
	if (sq->broken)
		return;
	/* Every request that fails has a completion, so those before the first succeeded. */
	shut(sq);
	if (ol_sq_awaits(sq, serial))
		finish(sq, serial - 1, false);
	snprintf(cause, sizeof(cause), "queue pair %u failed: %s", sq->qp->qp_num,
		 ibv_wc_status_str(status));
	fail_rdmas(sq, code_of(status), status == IBV_WC_REM_ACCESS_ERR ? serial : -1);
	sq->fail(sq, code_of(status), cause);
}

void ol_sq_complete(struct ol_sq *sq, uint16_t serial, bool read)
{
	sq->tx->awaited = false;
	finish(sq, serial, read);
}

void ol_sq_reclaim(struct ol_sq *sq)
{
	finish(sq, ol_sq_serial(sq), true);
	sq->signalled = sq->finished;
	sq->post_failed = false;
}
