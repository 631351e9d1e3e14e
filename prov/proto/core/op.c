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
	struct ol_op *op = ol_op_take(peer->port->core);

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

void ol_op_drop_pins(struct ol_op *op)
{
	struct ol_link *link = op->peer->link;

	while (op->pin_count)
		link->ops->drop_pin(link, op->pins[--op->pin_count]);
}

bool ol_op_drop_pins_slowly(struct ol_op *op)
{
	struct ol_link *link = op->peer->link;
	struct ol_task *task = ol_op_task(op);
	bool was_engine;

	op->busy = true;
	while (op->pin_count) {
		struct ol_pin *pin = op->pins[--op->pin_count];
		const bool slow = pin->exclusive;

		if (slow)
			ol_task_step_out(task, &was_engine);
		link->ops->drop_pin(link, pin);
		if (slow)
			ol_task_step_in(task, was_engine);
	}
	return ol_op_resume(op);
}

static void deregister(struct ol_chore *chore)
{
	ol_op_drop_pins_slowly(ol_container_of(chore, struct ol_op, chore));
}

static bool has_exclusive_pin(const struct ol_op *op)
{
	for (unsigned i = 0; i < op->pin_count; i++)
		if (op->pins[i]->exclusive)
			return true;
	return false;
}

bool ol_op_dismiss(struct ol_op *op)
{
	if (op->ticket && op->peer->channel &&
	    !op->peer->link->ops->dismiss(op->peer->bottom, op->ticket))
		return false;
	op->ticket = 0;
	return true;
}

/* A `send` step that sends nothing: the outbox repeats it until the peer's write has ended. */
static bool await_dismissal(struct ol_op *op)
{
	if (!ol_op_dismiss(op))
		return false;
	ol_op_finish(op, op->error);
	return true;
}

OL_INLINE void release(struct ol_op *op, struct ol_core *core)
{
	ol_list_unlink(&op->held);
	op->peer = NULL;
	core->op_count--;
	ol_pool_put(&core->ops, op);
}

OL_INLINE void report_success(const struct ol_request *request)
{
	if (request->cq && (request->flags & FI_COMPLETION))
		ol_cq_complete(request->cq, request->context, request->kind, 0, NULL, 0, 0);
	ol_counter_count(request->counter, false);
}

static void revoked(struct ol_copy *notice, int error)
{
	struct ol_op *op = ol_container_of(notice, struct ol_op, copy);

	/* After an error it waits for the channel's end. */
	op->grant_count -= !error;
	ol_op_resume(op);
}

static bool send_revocation(struct ol_op *op)
{
	const struct ol_peer *peer = op->peer;

	op->copy.done = revoked;
	if (peer->link->ops->revoke(peer->bottom, op->grants[op->grant_count - 1], &op->copy))
		return false;
	op->busy = true;
	ol_outbox_remove(op);
	return true;
}

static OL_NOINLINE void finish_slowly(struct ol_op *op, int error)
{
	struct ol_peer *peer = op->peer;
	struct ol_core *core = peer->port->core;

	op->awaits = 0;
	ol_chore_cancel(&op->chore);
	ol_outbox_remove(op);
	if (!op->ended)
		op->error = error;
	op->ended = true;
	if (op->busy)
		return;
	if (ol_unlikely(op->grant_count) && peer->bottom) {
		ol_outbox_reply(op, send_revocation);
		return;
	}
	if (ol_unlikely(op->ticket) && !ol_op_dismiss(op)) {
		ol_outbox_reply(op, await_dismissal);
		return;
	}
	/* A teardown has destroyed the channel, and cannot wait for another chore. */
	if (ol_unlikely(has_exclusive_pin(op)) && peer->bottom) {
		op->chore.run = deregister;
		ol_task_defer(&core->task, &op->chore);
		return;
	}

	ol_op_drop_pins(op);
	if (ol_unlikely(op->lends) && peer->channel)
		ol_pipe_give_back(peer->channel, op);
	if (op->report)
		op->report(op, op->error);
	if (op->region_count)
		ol_list_unlink(&op->region_node);
	if (op->inject_copy)
		ol_pool_put(&core->inject_copies, op->inject_copy);
	if (op->buffer)
		free(op->buffer);
	if (op->begun)
		ol_outbox_request_ended(op);
	core->task.backlog -= op->backlog;
	release(op, core);
	/* The operation is free, so an answer that must wait finds room to wait in. */
	if (op->answers)
		ol_send_done(peer, op->remote_id, op->error);
}

void ol_op_finish(struct ol_op *op, int error)
{
	struct ol_peer *peer = op->peer;

	if (!op->plain ||
	    ol_unlikely(error || op->busy || op->ended || !op->report || peer->port->closing)) {
		finish_slowly(op, error);
		return;
	}
	peer->open_requests--;
	release(op, peer->port->core);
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

	if (op->peer->port->closing)
		return;
	if (!error) {
		report_success(request);
	} else {
		ol_report_transmit_error(op->peer, request, error);
	}
	ol_counter_count(request->deferred_counter, error);
}
