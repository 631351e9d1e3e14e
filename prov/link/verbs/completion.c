/* The end of send requests: one by one as they complete, or all at once when a queue breaks. */
#include <stdio.h>
#include <string.h>

#include "base/checkers.h"
#include "link/verbs/tx.h"

/* Ends all requests up to `serial`. `flushed`: that one was a read. */
OL_INLINE void finish(struct ol_queue *queue, uint16_t serial, bool flushed)
{
	struct ol_sender *sender = queue->sender;
	struct ol_ticket *ticket;

	sender->room += (uint16_t)(serial - queue->finished);
	queue->finished = serial;
	queue->probing = false;
	while ((ticket = queue->oldest) && (int16_t)(serial - ticket->serial) >= 0 &&
	       (flushed || !ticket->needs_flush)) {
		struct ol_copy *copy = ticket->copy;

		queue->oldest = ticket->next;
		if (!ticket->next)
			queue->end = &queue->oldest;
		if (ticket->buffer) {
			if (copy && !(copy->flags & OL_COPY_WRITE))
				memcpy(copy->local, ticket->buffer, copy->length);
			queue->buffers--;
			ol_sender_put_buffer(sender, ticket);
		} else {
			ol_pool_put(&sender->tickets, ticket);
		}
		if (copy) {
			if (!(copy->flags & OL_COPY_WRITE))
				ol_mark_initialised(copy->local, copy->length);
			sender->copies--;
			copy->done(copy, 0);
		}
	}
}

static void shut(struct ol_queue *queue)
{
	if (queue->sender->chained == queue)
		ol_sender_ring(queue->sender);
	queue->broken = true;
	queue->quiet = 0;
	queue->owes_flush = false;
	ol_list_remove(&queue->node);
}

static struct ol_copy *detach_copy(struct ol_queue *queue, struct ol_ticket *ticket)
{
	struct ol_copy *copy = ticket->copy;

	queue->sender->copies -= copy != NULL;
	ticket->copy = NULL;
	return copy;
}

void ol_queue_silence(struct ol_queue *queue)
{
	shut(queue);
	for (struct ol_ticket *ticket = queue->oldest; ticket; ticket = ticket->next)
		detach_copy(queue, ticket);
}

void ol_queue_break(struct ol_queue *queue, int error, const char *cause)
{
	if (queue->broken)
		return;
	ol_queue_silence(queue);
	queue->fail(queue, error, cause);
}

/*
 * For a queue pair that a completion has shown to be in error, so that it touches no more memory.
 * The request with the serial number `denied`, if that is not negative, had a wrong key.
 */
static void fail_copies(struct ol_queue *queue, int error, int denied)
{
	for (struct ol_ticket *ticket = queue->oldest; ticket; ticket = ticket->next) {
		struct ol_copy *copy = detach_copy(queue, ticket);

		if (copy)
			copy->done(copy, ticket->serial == denied ? FI_EACCES : error);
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
		return FI_EIO;
	}
}

static OL_COLD void complete_in_error(struct ol_queue *queue, uint16_t serial,
				      enum ibv_wc_status status)
{
	char cause[128];

	if (queue->broken)
		return;
	/* Every request that fails has a completion, so those before the first succeeded. */
	shut(queue);
	if (ol_queue_awaits(queue, serial))
		finish(queue, serial - 1, false);
	snprintf(cause, sizeof(cause), "queue pair %u failed: %s", queue->pair->qp_num,
		 ibv_wc_status_str(status));
	fail_copies(queue, code_of(status), status == IBV_WC_REM_ACCESS_ERR ? serial : -1);
	queue->fail(queue, code_of(status), cause);
}

void ol_sender_complete(const struct ibv_wc *completion)
{
	const uint64_t address_mask = (UINT64_C(1) << OL_SERIAL_SHIFT) - 1 - OL_ID_SEND;
	struct ol_queue *queue = (struct ol_queue *)(uintptr_t)(completion->wr_id & address_mask);
	const uint16_t serial = (uint16_t)(completion->wr_id >> OL_SERIAL_SHIFT);

	queue->sender->awaited = false;
	if (ol_unlikely(completion->status != IBV_WC_SUCCESS))
		complete_in_error(queue, serial, completion->status);
	else
		finish(queue, serial, completion->opcode == IBV_WC_RDMA_READ);
}

void ol_queue_reclaim(struct ol_queue *queue)
{
	finish(queue, ol_queue_serial(queue), true);
	queue->signalled = queue->finished;
	queue->post_failed = false;
}
