#include "proto/core/op.h"

#include <stdlib.h>

#include "proto/core/sendq.h"

static void number(void *object, size_t index)
{
	((struct ol_op *)object)->id = (uint32_t)index;
}

void ol_op_pool_init(struct ol_pool *pool)
{
	ol_pool_init(pool, sizeof(struct ol_op));
	pool->prepare = number;
}

struct ol_op *ol_op_new(struct ol_peer *peer)
{
	struct ol_op *op = ol_op_take(peer->ep->domain);

	if (op)
		ol_op_set_up(op, peer);
	return op;
}

struct ol_op *ol_op_new_for_peer(struct ol_peer *peer)
{
	struct ol_op *op = ol_op_new(peer);

	if (!op)
		ol_peer_fail(peer, FI_ENOMEM, "there is no memory here to serve it");
	return op;
}

void ol_op_drop_regs(struct ol_op *op)
{
	struct ol_link *link = op->peer->link;

	while (op->reg_count)
		link->ops->drop_reg(link, op->regs[--op->reg_count]);
}

bool ol_op_drop_regs_slow(struct ol_op *op)
{
	struct ol_link *link = op->peer->link;
	struct ol_progress *progress = ol_op_progress(op);
	bool was_engine;

	op->busy = true;
	while (op->reg_count) {
		struct ol_reg *reg = op->regs[--op->reg_count];
		const bool slow = reg->exclusive;

		if (slow)
			ol_progress_unlock(progress, &was_engine);
		link->ops->drop_reg(link, reg);
		if (slow)
			ol_progress_relock(progress, was_engine);
	}
	return ol_op_resume(op);
}

static void deregister(struct ol_work_item *work_item)
{
	ol_op_drop_regs_slow(ol_container_of(work_item, struct ol_op, work_item));
}

static bool has_exclusive_reg(const struct ol_op *op)
{
	for (unsigned i = 0; i < op->reg_count; i++)
		if (op->regs[i]->exclusive)
			return true;
	return false;
}

bool ol_op_close_split(struct ol_op *op)
{
	if (op->split_id && op->peer->channel &&
	    !op->peer->link->ops->split_close(op->peer->bottom, op->split_id))
		return false;
	op->split_id = 0;
	return true;
}

/* A `send` step that sends nothing: the outbox repeats it until the peer's write has ended. */
static bool await_split_close(struct ol_op *op)
{
	if (!ol_op_close_split(op))
		return false;
	ol_op_finish(op, op->error);
	return true;
}

OL_INLINE void release(struct ol_op *op, struct ol_proto_domain *domain)
{
	ol_list_unlink(&op->held);
	op->peer = NULL;
	domain->op_count--;
	ol_pool_put(&domain->ops, op);
}

OL_INLINE void report_success(const struct ol_request *request)
{
	if (request->cq && (request->flags & FI_COMPLETION))
		ol_cq_complete(request->cq, request->context, request->kind, 0, NULL, 0, 0);
	ol_counter_count(request->counter, false);
}

static void revoked(struct ol_rdma_req *notice, int error)
{
	struct ol_op *op = ol_container_of(notice, struct ol_op, rdma);

	/* After an error it waits for the channel's end. */
	op->mw_count -= !error;
	ol_op_resume(op);
}

static bool send_revocation(struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	op->rdma.done = revoked;
	if (peer->link->ops->invalidate_mw(peer->bottom, op->mws[op->mw_count - 1], &op->rdma))
		return false;
	op->busy = true;
	ol_sendq_remove(op);
	return true;
}

static OL_NOINLINE void finish_slow(struct ol_op *op, int error)
{
	struct ol_peer *peer = op->peer;
	struct ol_proto_domain *domain = peer->ep->domain;

	op->awaits = 0;
	ol_work_item_cancel(&op->work_item);
	ol_sendq_remove(op);
	if (!op->ended)
		op->error = error;
	op->ended = true;
	if (op->busy)
		return;
	if (ol_unlikely(op->mw_count) && peer->bottom) {
		ol_sendq_reply(op, send_revocation);
		return;
	}
	if (ol_unlikely(op->split_id) && !ol_op_close_split(op)) {
		ol_sendq_reply(op, await_split_close);
		return;
	}
	/* A teardown has destroyed the channel, and cannot wait for another chore. */
	if (ol_unlikely(has_exclusive_reg(op)) && peer->bottom) {
		op->work_item.run = deregister;
		ol_progress_defer(&domain->progress, &op->work_item);
		return;
	}

	ol_op_drop_regs(op);
	if (ol_unlikely(op->lends) && peer->channel)
		ol_pipe_give_back(peer->channel, op);
	if (op->report)
		op->report(op, op->error);
	if (op->region_count)
		ol_list_unlink(&op->region_node);
	if (op->inject_copy)
		ol_pool_put(&domain->inject_copies, op->inject_copy);
	if (op->buffer)
		free(op->buffer);
	if (op->begun)
		ol_sendq_request_ended(op);
	domain->progress.backlog -= op->backlog;
	release(op, domain);
	/* The operation is free, so an answer that must wait finds room to wait in. */
	if (op->answers)
		ol_send_done(peer, op->remote_id, op->error);
}

void ol_op_finish(struct ol_op *op, int error)
{
	struct ol_peer *peer = op->peer;

	if (!op->short_path ||
	    ol_unlikely(error || op->busy || op->ended || !op->report || peer->ep->closing)) {
		finish_slow(op, error);
		return;
	}
	peer->open_requests--;
	release(op, peer->ep->domain);
	/* Nothing takes it from the pool meanwhile: a counter's triggers start in a chore. */
	report_success(&op->request);
}

bool ol_op_resume(struct ol_op *op)
{
	op->busy = false;
	if (!op->ended)
		return true;
	ol_op_finish(op, op->error);
	return false;
}

void ol_op_report(struct ol_op *op, int error)
{
	const struct ol_request *request = &op->request;

	if (op->peer->ep->closing)
		return;
	if (!error) {
		report_success(request);
	} else {
		ol_report_transmit_error(op->peer, request, error);
	}
	ol_counter_count(request->deferred_counter, error);
}
