#include "proto/core/finish.h"

#include <stdlib.h>

void ol_op_drop_regs(struct ol_op *op)
{
	struct ol_link *link = op->peer->conn.link;

	while (op->reg_count)
		link->rdma->drop_reg(link, op->memory.regs[--op->reg_count]);
}

bool ol_op_drop_regs_slow(struct ol_op *op)
{
	struct ol_link *link = op->peer->conn.link;
	struct ol_progress *progress = ol_op_progress(op);
	bool was_engine;

	op->busy = true;
	while (op->reg_count) {
		struct ol_reg *reg = op->memory.regs[--op->reg_count];
		const bool slow = reg->exclusive;

		if (slow)
			ol_progress_unlock(progress, &was_engine);
		link->rdma->drop_reg(link, reg);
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
		if (op->memory.regs[i]->exclusive)
			return true;
	return false;
}

bool ol_op_close_split(struct ol_op *op)
{
	if (op->split_id && op->peer->conn.channel &&
	    !op->peer->conn.link->cma->split_close(op->peer->conn.bottom, op->split_id))
		return false;
	op->split_id = 0;
	return true;
}

/* A `send` step that sends nothing: the send queue repeats it until the peer's write has ended. */
static bool await_split_close(struct ol_op *op)
{
	if (!ol_op_close_split(op))
		return false;
	ol_op_finish(op, op->error);
	return true;
}

OL_INLINE void report_success(const struct ol_request *request)
{
	if (request->cq && (request->flags & FI_COMPLETION))
		ol_cq_complete(request->cq, request->context, request->kind, 0, NULL, 0, 0);
	ol_counter_count(request->counter, false);
}

static void revoked(struct ol_rdma_req *notice, int error)
{
	struct ol_op *op = ol_container_of(notice, struct ol_op, rdma.request);

	/* After an error the window lasts until the channel is destroyed, and the operation too. */
	op->mw_count -= !error;
	ol_op_resume(op);
}

static bool send_revocation(struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	op->rdma.request.done = revoked;
	if (peer->conn.link->rdma->invalidate_mw(
		    peer->conn.bottom, op->memory.mws[op->mw_count - 1], &op->rdma.request))
		return false;
	op->busy = true;
	ol_sendq_remove(op);
	return true;
}

/* Gives back the windows that the peer has invalidated. False if one is left for this side. */
static bool release_windows(struct ol_op *op)
{
	const struct ol_conn *conn = &op->peer->conn;

	while (op->mw_count && op->memory.mws[op->mw_count - 1]->invalidated)
		conn->link->rdma->release_mw(conn->bottom, op->memory.mws[--op->mw_count]);
	return !op->mw_count;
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
	if (op->busy || op->pieces)
		return;
	if (ol_unlikely(op->mw_count) && peer->conn.bottom && !release_windows(op)) {
		ol_sendq_reply(op, send_revocation);
		return;
	}
	if (ol_unlikely(op->split_id) && !ol_op_close_split(op)) {
		ol_sendq_reply(op, await_split_close);
		return;
	}
	/* A teardown has destroyed the channel, and cannot wait for another work item. */
	if (ol_unlikely(has_exclusive_reg(op)) && peer->conn.bottom) {
		op->work_item.run = deregister;
		ol_progress_defer(&domain->progress, &op->work_item);
		return;
	}

	ol_op_drop_regs(op);
	if (ol_unlikely(op->lends) && peer->conn.channel)
		ol_pipe_give_back(peer->conn.channel, op);
	if (op->report)
		op->report(op, op->error);
	if (op->region_count)
		ol_list_unlink(&op->target.node);
	if (op->inject_copy && op->inject_copy == op->buffer)
		domain->copied_bytes -= op->request.local.length;
	else if (op->inject_copy)
		ol_pool_put(&domain->inject_copies, op->inject_copy);
	if (op->buffer)
		free(op->buffer);
	if (op->begun)
		ol_sendq_request_ended(op);
	domain->progress.backlog -= op->backlog;
	ol_op_release(op, domain);
	/*
	 * The operation is freed first, so that an answer that has to be queued can have its place
	 * in the pool.
	 */
	if (!op->answers)
		return;
	if (op->invalidates && !op->error && peer->conn.state == OL_CONN_READY)
		peer->conn.link->rdma->invalidate_remote_mw(peer->conn.bottom,
							    (uint32_t)op->remote.iov[0].key);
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
	peer->sendq.open_requests--;
	ol_op_release(op, peer->ep->domain);
	/*
	 * The freed operation is still intact here: nothing allocates one before a work item runs.
	 */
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
