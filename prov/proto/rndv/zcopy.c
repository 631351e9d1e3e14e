/* Copies between an operation's memory and a peer's with the link's RDMA, one piece at a time. */
#include "proto/core/sendq.h"
#include "proto/rndv/rndv.h"

/* Memory that cannot be pinned is tried in smaller pieces, down to what the link stages. */
#define SHRINK 4

bool ol_pin_slowly(struct ol_op *op, struct iovec memory, struct ol_pin **pin)
{
	struct ol_task *task = ol_op_task(op);
	struct ol_link *link = op->peer->link;
	const unsigned access = op->pin_access;
	bool was_engine;

	op->busy = true;
	ol_task_step_out(task, &was_engine);
	*pin = link->ops->make_pin(link, memory.iov_base, memory.iov_len, access);
	ol_task_step_in(task, was_engine);
	if (*pin)
		op->pins[op->pin_count++] = *pin;
	else
		op->peer->port->stats->fallbacks[OL_FALLBACK_NO_PIN]++;
	return ol_op_resume(op);
}

void ol_mover_copied(struct ol_copy *copy, int error)
{
	struct ol_op *op = ol_container_of(copy, struct ol_op, copy);

	if (!ol_op_resume(op))
		return;
	op->moved += copy->length;
	if (error || op->moved == op->length) {
		ol_op_finish(op, error);
		return;
	}
	ol_op_drop_pins(op);
	ol_outbox_reply(op, ol_mover_send);
}

static void pin_piece(struct ol_chore *chore)
{
	struct ol_op *op = ol_container_of(chore, struct ol_op, chore);
	struct ol_pin *pin;

	if (!ol_pin_slowly(op, (struct iovec){op->copy.local, op->copy.length}, &pin))
		return;
	if (!pin)
		op->piece_max = ol_max(op->copy.length / SHRINK, op->peer->link->staged_max);
	ol_outbox_reply(op, ol_mover_send);
}

void ol_mover_prepare(struct ol_op *op, const struct ol_range *spans, unsigned count,
		      unsigned flags)
{
	for (unsigned i = 0; i < count; i++)
		op->spans[i] = spans[i];
	op->span_count = (uint8_t)count;
	op->piece_max = op->peer->link->copy_max;
	op->pin_access = flags & OL_COPY_WRITE ? 0 : OL_PIN_LOCAL_WRITE;
	op->copy_flags = flags;
}

bool ol_mover_send(struct ol_op *op)
{
	struct ol_link *link = op->peer->link;
	const struct iovec local = ol_vector_at(&op->request.local, op->moved);
	const struct ol_range remote = ol_span_at(op->spans, op->moved);
	struct ol_copy *copy = &op->copy;

	copy->local = local.iov_base;
	copy->length = ol_min(ol_min(local.iov_len, remote.length), op->piece_max);
	copy->remote_address = remote.address;
	copy->remote_key = (uint32_t)remote.key;
	copy->flags = op->moved + copy->length == op->length ? op->copy_flags
							     : op->copy_flags & OL_COPY_WRITE;
	copy->done = ol_mover_copied;
	if (copy->length > link->staged_max && !op->pin_count) {
		op->pins[0] = link->ops->find_pin(link, copy->local, copy->length, op->pin_access);
		if (!op->pins[0]) {
			ol_outbox_remove(op);
			op->chore.run = pin_piece;
			ol_task_defer(ol_op_task(op), &op->chore);
			return true;
		}
		op->pin_count = 1;
	}
	copy->pin = op->pin_count ? op->pins[0] : NULL;
	if (link->ops->copy(op->peer->bottom, copy))
		return false;
	op->busy = true;
	ol_outbox_remove(op);
	return true;
}
