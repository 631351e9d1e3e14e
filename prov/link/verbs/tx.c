#include "link/verbs/tx.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "link/verbs/mr_cache.h"

#define BUFFERS_FIRST 32
#define BUFFERS_MAX 1024
#define SPARE 2 /* entries of a queue that are kept for a nudge and a flush */
#define SWEEP_DELAY (50 * OL_MS)
#define BULK_COPY (64 * OL_KIB)

/* Chains */

static void mark_signalled(struct ol_queue *queue, struct ibv_send_wr *latest)
{
	latest->send_flags |= IBV_SEND_SIGNALED;
	queue->signalled = ol_queue_serial(queue);
}

OL_INLINE unsigned unsignalled(const struct ol_queue *queue)
{
	return (uint16_t)(ol_queue_serial(queue) - queue->signalled);
}

OL_INLINE int space(const struct ol_queue *queue)
{
	return queue->depth - SPARE - ol_queue_outstanding(queue);
}

void ol_sender_ring(struct ol_sender *sender)
{
	struct ol_queue *queue = sender->chained;
	struct ibv_send_wr *last = &sender->chain[sender->chain_length - 1].work;

	if (sender->chain_awaited)
		mark_signalled(queue, last);
	last->next = NULL;
	sender->chained = NULL;
	sender->chain_length = 0;
	sender->chain_awaited = false;
	sender->quick_above = sender->half_room;

	const int until_signal = OL_SIGNAL_EVERY - 1 - (int)unsignalled(queue);
	queue->quiet = space(queue) > 0 ? (uint16_t)ol_min(until_signal, space(queue)) : 0;
	ol_queue_post(queue, &sender->chain[0].work);
}

/* The place of the queue's next request, which is not yet taken. */
OL_INLINE struct ol_request *next_request(struct ol_queue *queue)
{
	struct ol_sender *sender = queue->sender;

	if (sender->chained && sender->chained != queue)
		ol_sender_ring(sender);
	return &sender->chain[sender->chain_length];
}

static void put_off(struct ol_sender *sender)
{
	sender->owes = true;
	ol_task_expect(sender->task, OL_NEED_PROMPT);
}

static void run_low(struct ol_sender *sender)
{
	if (!ol_timer_armed(&sender->sweep))
		ol_timer_arm(&sender->task->timers, &sender->sweep, ol_now() + SWEEP_DELAY);
}

/* Takes the request, whose opcode, flags and data are set. */
OL_INLINE void append(struct ol_queue *queue, struct ol_request *request, bool more)
{
	struct ol_sender *sender = queue->sender;

	request->work.wr_id = ol_queue_next_id(queue);
	if (ol_unlikely(sender->room < sender->half_room)) {
		request->work.send_flags |= IBV_SEND_SIGNALED;
		run_low(sender);
	}
	if ((request->work.send_flags & IBV_SEND_SIGNALED) || unsignalled(queue) >= OL_SIGNAL_EVERY)
		mark_signalled(queue, &request->work);
	sender->chained = queue;
	if (++sender->chain_length == OL_CHAIN_MAX || !more) {
		ol_sender_ring(sender);
		return;
	}
	request->work.next = &request[1].work;
	sender->quick_above = UINT_MAX;
	put_off(sender);
}

OL_INLINE void describe(struct ol_request *request, enum ibv_wr_opcode opcode, unsigned flags,
			const void *data, size_t length, uint32_t key)
{
	request->work.opcode = opcode;
	request->work.send_flags = flags;
	request->work.num_sge = length != 0;
	request->piece = (struct ibv_sge){(uintptr_t)data, (uint32_t)length, key};
}

OL_INLINE void aim(struct ol_request *request, uint64_t address, uint32_t key)
{
	request->work.wr.rdma.remote_addr = address;
	request->work.wr.rdma.rkey = key;
}

/* Requests that carry nothing */

static bool takes_spare(const struct ol_queue *queue)
{
	/* After a refused post, a completion would pass for that of the refused requests too. */
	return !queue->broken && !queue->post_failed && queue->sender->room &&
	       ol_queue_outstanding(queue) < queue->depth;
}

/* An empty write needs no key, and peers ignore an empty message. */
void ol_queue_probe(struct ol_queue *queue)
{
	struct ol_request *request = next_request(queue);

	if (!takes_spare(queue))
		return;
	if (queue->pair->qp_type == IBV_QPT_UD) {
		describe(request, IBV_WR_SEND, IBV_SEND_SIGNALED, NULL, 0, 0);
		request->work.wr.ud = queue->sender->quick.wr.ud;
	} else if (queue->sends_only) {
		describe(request, IBV_WR_SEND, IBV_SEND_SIGNALED, NULL, 0, 0);
	} else {
		describe(request, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, NULL, 0, 0);
		aim(request, 0, 0);
	}
	append(queue, request, false);
}

void ol_queue_nudge(struct ol_queue *queue)
{
	if (queue->sender->chained == queue) {
		queue->sender->chain_awaited = true;
		ol_sender_ring(queue->sender);
	} else if (unsignalled(queue)) {
		ol_queue_probe(queue);
	}
}

static void await(struct ol_queue *queue)
{
	queue->sender->awaited = true;
	ol_task_expect(queue->sender->task, OL_NEED_PROMPT);
}

bool ol_queue_passed(struct ol_queue *queue, uint16_t serial)
{
	if (queue->broken || !ol_queue_awaits(queue, serial))
		return true;
	ol_queue_nudge(queue);
	await(queue);
	return false;
}

static void owe(struct ol_queue *queue)
{
	if (ol_list_empty(&queue->node))
		ol_list_append(&queue->sender->owing, &queue->node);
	put_off(queue->sender);
}

/* The next pass reports it, since the sender of a frame does not expect calls from below. */
void ol_queue_post_failed(struct ol_queue *queue, int error)
{
	ol_fail_system(error, "post a work request");
	queue->post_failed = true;
	queue->quiet = 0;
	owe(queue);
}

/* The peer's adapter answers a read only after the writes before it have reached memory. */
static void describe_flush(struct ol_sender *sender, struct ol_request *request)
{
	describe(request, IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, &sender->word, sizeof(sender->word),
		 sender->word_pin->local_key);
}

static void flush(struct ol_queue *queue)
{
	struct ol_request *request = next_request(queue);

	if (!takes_spare(queue)) {
		owe(queue);
		return;
	}
	describe_flush(queue->sender, request);
	aim(request, queue->flush_word.address, queue->flush_word.key);
	queue->owes_flush = false;
	append(queue, request, false);
	queue->flushing = ol_queue_serial(queue);
}

void ol_sender_catch_up(struct ol_sender *sender)
{
	struct ol_list owing;

	sender->owes = false;
	ol_list_init(&owing);
	ol_list_splice(&owing, &sender->owing);
	while (!ol_list_empty(&owing)) {
		struct ol_queue *queue = ol_list_first(&owing, struct ol_queue, node);

		ol_list_remove(&queue->node);
		if (queue->post_failed)
			ol_queue_break(queue, FI_EIO, "the adapter refused a work request");
		else if (queue->owes_flush)
			flush(queue);
	}
	if (sender->chained)
		ol_sender_ring(sender);
}

/* Frames and copies */

/* No queue may hold more than twice what is still free, so a stalled peer stalls no other. */
OL_INLINE bool admits(struct ol_queue *queue, bool with_buffer)
{
	struct ol_sender *sender = queue->sender;

	if (ol_unlikely(queue->broken || queue->post_failed))
		return false;
	if (ol_unlikely(with_buffer && queue->buffers >= 2 * sender->buffer_count)) {
		ol_stock_grow(&sender->stock, BUFFERS_MAX);
		run_low(sender);
	} else if (ol_likely(space(queue) > 0 && ol_queue_outstanding(queue) < 2 * sender->room)) {
		return true;
	}
	if (queue->signalled == queue->finished)
		ol_queue_nudge(queue);
	await(queue);
	return false;
}

/* For the request that is about to be appended. */
OL_INLINE void hold(struct ol_queue *queue, struct ol_ticket *ticket, struct ol_copy *copy,
		    bool needs_flush)
{
	ticket->next = NULL;
	ticket->copy = copy;
	ticket->serial = ol_queue_serial(queue) + 1;
	ticket->needs_flush = needs_flush;
	*queue->end = ticket;
	queue->end = &ticket->next;
}

/* Describes the request as using the first free buffer, and takes that. */
OL_INLINE struct ol_ticket *take_buffer(struct ol_queue *queue, struct ol_request *request,
					enum ibv_wr_opcode opcode, size_t length)
{
	struct ol_sender *sender = queue->sender;
	struct ol_ticket *ticket = sender->buffers;
	const bool low = --sender->buffer_count < sender->stock.count / 2;

	sender->buffers = ticket->next;
	queue->buffers++;
	describe(request, opcode, low ? IBV_SEND_SIGNALED : 0, ticket->buffer, length, ticket->key);
	return ticket;
}

void *ol_queue_reserve_slowly(struct ol_queue *queue, size_t length)
{
	struct ol_request *request = next_request(queue);
	const bool with_buffer = length > queue->inline_max;

	if (!admits(queue, with_buffer))
		return NULL;
	return with_buffer ? queue->sender->buffers->buffer : request->data;
}

void ol_queue_commit_slowly(struct ol_queue *queue, size_t length, unsigned flags, uint32_t token)
{
	struct ol_request *request = next_request(queue);

	if (length > queue->inline_max)
		hold(queue, take_buffer(queue, request, IBV_WR_SEND_WITH_IMM, length), NULL, false);
	else
		describe(request, IBV_WR_SEND_WITH_IMM, IBV_SEND_INLINE, request->data, length, 0);
	request->work.send_flags |= ol_solicited(flags);
	request->work.imm_data = token;
	request->work.wr.ud = queue->sender->quick.wr.ud;
	append(queue, request, flags & OL_FRAME_MORE);
}

OL_INLINE bool is_inlined(const struct ol_queue *queue, const struct ol_copy *copy)
{
	return (copy->flags & OL_COPY_WRITE) && copy->length <= queue->inline_max;
}

OL_INLINE bool wants_flush(const struct ol_copy *copy)
{
	return (copy->flags & (OL_COPY_WRITE | OL_COPY_VISIBLE)) ==
	       (OL_COPY_WRITE | OL_COPY_VISIBLE);
}

/* Makes the request that is about to be appended. Inline data stays in the caller's memory. */
OL_INLINE void prepare_copy(struct ol_queue *queue, struct ol_request *request,
			    struct ol_copy *copy, bool with_buffer)
{
	struct ol_sender *sender = queue->sender;
	const bool writes = copy->flags & OL_COPY_WRITE;
	const enum ibv_wr_opcode opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	struct ol_ticket *ticket;

	if (with_buffer) {
		ticket = take_buffer(queue, request, opcode, copy->length);
	} else {
		ticket = ol_pool_get(&sender->tickets);
		if (is_inlined(queue, copy))
			describe(request, opcode, IBV_SEND_INLINE, copy->local, copy->length, 0);
		else
			describe(request, opcode, 0, copy->local, copy->length,
				 copy->pin->local_key);
	}
	aim(request, copy->remote_address, copy->remote_key);
	hold(queue, ticket, copy, wants_flush(copy));
	sender->copies++;
	if (with_buffer && writes)
		memcpy(ticket->buffer, copy->local, copy->length);
}

static OL_NOINLINE int copy_slowly(struct ol_queue *queue, struct ol_copy *copy)
{
	const bool with_buffer = !copy->pin && !is_inlined(queue, copy);
	const bool more = copy->flags & OL_COPY_MORE;
	struct ol_sender *sender = queue->sender;
	struct ol_request *request = next_request(queue);

	if (!admits(queue, with_buffer) ||
	    (!sender->tickets.free && !ol_pool_grow(&sender->tickets)))
		return -FI_EAGAIN;
	ol_task_expect(sender->task, copy->length < BULK_COPY ? OL_NEED_PROMPT : OL_NEED_BULK);
	prepare_copy(queue, request, copy, with_buffer);
	if (is_inlined(queue, copy))
		request->piece.addr = (uintptr_t)memcpy(request->data, copy->local, copy->length);
	if (!wants_flush(copy)) {
		sender->chain_awaited = true;
		append(queue, request, more);
		return 0;
	}
	/* A lone write shares its doorbell with its flush. Those that follow share one flush. */
	const bool lone = !more && !ol_queue_awaits(queue, queue->flushing);
	queue->owes_flush = true;
	append(queue, request, more || lone);
	if (lone)
		flush(queue);
	else
		owe(queue);
	return 0;
}

/* For a small copy that has room and joins no chain. */
OL_INLINE int copy_quickly(struct ol_queue *queue, struct ol_copy *copy, bool with_buffer)
{
	struct ol_sender *sender = queue->sender;
	struct ibv_send_wr *work = &sender->chain[0].work;

	prepare_copy(queue, &sender->chain[0], copy, with_buffer);
	work->wr_id = ol_queue_next_id(queue);
	if (wants_flush(copy)) {
		work->next = &sender->flush.work;
		aim(&sender->flush, queue->flush_word.address, queue->flush_word.key);
		sender->flush.work.wr_id = ol_queue_next_id(queue);
		queue->flushing = ol_queue_serial(queue);
		queue->quiet--;
	} else {
		work->next = NULL;
		work->send_flags |= IBV_SEND_SIGNALED;
	}
	queue->quiet--;
	queue->signalled = ol_queue_serial(queue);
	ol_queue_post(queue, work);
	ol_task_expect(sender->task, OL_NEED_PROMPT);
	return 0;
}

int ol_queue_copy(struct ol_queue *queue, struct ol_copy *copy)
{
	const struct ol_sender *sender = queue->sender;

	if ((copy->flags & OL_COPY_MORE) || queue->quiet < 2 ||
	    !ol_queue_is_quick(queue, copy->length))
		return copy_slowly(queue, copy);
	if (!(copy->flags & OL_COPY_WRITE)) {
		if (!copy->pin && queue->buffers < sender->buffer_count)
			return copy_quickly(queue, copy, true);
	} else if (sender->tickets.free &&
		   !(wants_flush(copy) && ol_queue_awaits(queue, queue->flushing))) {
		return copy_quickly(queue, copy, false);
	}
	return copy_slowly(queue, copy);
}

/* Memory windows */

int ol_queue_bind(struct ol_queue *queue, struct ibv_mw *window, uint32_t key,
		  const struct ibv_mw_bind_info *range)
{
	struct ol_request *request = next_request(queue);

	if (!admits(queue, false))
		return -FI_EAGAIN;
	describe(request, IBV_WR_BIND_MW, 0, NULL, 0, 0);
	request->work.imm_data = 0;
	request->work.bind_mw.mw = window;
	request->work.bind_mw.rkey = key;
	request->work.bind_mw.bind_info = *range;
	append(queue, request, true);
	return 0;
}

int ol_queue_invalidate(struct ol_queue *queue, uint32_t key, struct ol_copy *notice)
{
	struct ol_sender *sender = queue->sender;
	struct ol_request *request = next_request(queue);
	struct ol_ticket *ticket = admits(queue, false) ? ol_pool_get(&sender->tickets) : NULL;

	if (!ticket)
		return -FI_EAGAIN;
	describe(request, IBV_WR_LOCAL_INV, IBV_SEND_SIGNALED, NULL, 0, 0);
	request->work.invalidate_rkey = key;
	notice->flags = OL_COPY_WRITE; /* nothing comes back */
	hold(queue, ticket, notice, false);
	sender->copies++;
	append(queue, request, false);
	ol_task_expect(sender->task, OL_NEED_PROMPT);
	return 0;
}

/* Opening and closing */

int ol_queue_open(struct ol_queue *queue, struct ol_sender *sender,
		  const struct ibv_qp_init_attr *attributes,
		  void (*fail)(struct ol_queue *queue, int error, const char *cause))
{
	struct ibv_qp_init_attr asked = *attributes;
	struct ibv_qp_init_attr given;

	*queue = (struct ol_queue){
		.sender = sender,
		.id = (uintptr_t)queue | OL_ID_SEND,
		.depth = (uint16_t)asked.cap.max_send_wr,
		.end = &queue->oldest,
		.fail = fail,
	};
	ol_list_init(&queue->node);
	if (ol_queue_serial(queue))
		return EFAULT;
	asked.qp_context = queue;
	/* No query gives the limit on inline data; a device refuses what is too much. */
	for (;;) {
		given = asked;
		queue->pair = ibv_create_qp(sender->stock.pd, &given);
		if (queue->pair)
			break;
		const int error = errno ? errno : EIO;
		if (error == ENOMEM && ol_cache_evict(OL_MIB))
			continue;
		if (!asked.cap.max_inline_data)
			return error;
		asked.cap.max_inline_data = (asked.cap.max_inline_data - 1) & ~31U;
	}
	queue->inline_max = (uint16_t)ol_min(given.cap.max_inline_data, OL_INLINE_MAX);
	return 0;
}

static void add_buffer(struct ol_stock *stock, void *record, char *buffer, uint32_t key)
{
	struct ol_ticket *ticket = record;

	ticket->buffer = buffer;
	ticket->key = key;
	ol_sender_put_buffer(ol_container_of(stock, struct ol_sender, stock), ticket);
}

int ol_sender_open(struct ol_sender *sender, struct ol_link_host *host, struct ibv_pd *pd,
		   unsigned room, void (*sweep)(struct ol_timer *timer))
{
	*sender = (struct ol_sender){
		.room = room,
		.quick_above = room / 2,
		.half_room = room / 2,
		.quick = {.sg_list = &sender->quick_piece,
			  .num_sge = 1,
			  .opcode = IBV_WR_SEND_WITH_IMM},
		.quick_piece = {.addr = (uintptr_t)sender->chain[0].data},
		.stock = {.host = host,
			  .pd = pd,
			  .record_size = sizeof(struct ol_ticket),
			  .add = add_buffer},
		.task = host->task,
	};
	for (size_t i = 0; i < OL_CHAIN_MAX; i++)
		sender->chain[i].work.sg_list = &sender->chain[i].piece;
	ol_list_init(&sender->owing);
	ol_timer_init(&sender->sweep, sweep);
	ol_pool_init(&sender->tickets, sizeof(struct ol_ticket));
	sender->word_pin = ol_pin_exact(pd, &sender->word, sizeof(sender->word),
					OL_PIN_LOCAL_WRITE | OL_PIN_REMOTE_READ);
	if (!sender->word_pin)
		return errno;
	sender->flush.work.sg_list = &sender->flush.piece;
	describe_flush(sender, &sender->flush);
	return ol_stock_open(&sender->stock, BUFFERS_FIRST);
}

void ol_sender_close(struct ol_sender *sender)
{
	if (!sender->word_pin)
		return;
	ol_timer_cancel(&sender->sweep);
	ol_pin_release(sender->word_pin);
	ol_stock_close(&sender->stock);
	ol_pool_destroy(&sender->tickets);
}
