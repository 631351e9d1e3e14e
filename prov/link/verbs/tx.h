/*
 * The send side of an endpoint's queue pairs.
 *
 * Any request can end as a completion, if only by a flush, so each takes one unit of the sender's
 * `room` until a later completion on its queue proves it finished. Requests go unsignalled only
 * while half the room and half the buffers are free. So idle peers never hold more than half.
 */
#ifndef OL_LINK_VERBS_TX_H
#define OL_LINK_VERBS_TX_H

#include "base/pool.h"
#include "link/verbs/bufpool.h"

#define OL_SEND_ROOM 4096
#define OL_INLINE_MAX 256
#define OL_CHAIN_MAX 16
#define OL_SIGNAL_EVERY 32

/* A send's wr_id: a serial number, above the address of its queue, with the lowest bit set. */
#define OL_SERIAL_SHIFT 48
#define OL_ID_SEND UINT64_C(1)

/* What a request holds until it has finished: a buffer, a copy, or both. */
struct ol_ticket {
	struct ol_ticket *next;
	struct ol_copy *copy;
	char *buffer;
	uint32_t key;
	uint16_t serial;
	bool needs_flush; /* only a later read proves it finished */
};

/* A word of the peer's that may be read, to push earlier writes into its memory. */
struct ol_flush_word {
	uint64_t address;
	uint32_t key;
	uint32_t reserved;
};

/* One queue pair's send queue. It is the pair's qp_context. */
struct ol_queue {
	struct ol_sender *sender;
	struct ibv_qp *pair;
	uint64_t id;	/* of the latest request */
	uint16_t quiet; /* unsignalled requests that may follow without another look */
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
	struct ol_ticket *oldest;
	struct ol_ticket **end;
	struct ol_flush_word flush_word;
	struct ol_list node; /* on the sender's `owing` */
	/* Called once when it breaks. */
	void (*fail)(struct ol_queue *queue, int error, const char *cause);
};

struct ol_request {
	struct ibv_send_wr work;
	struct ibv_sge piece;
	_Alignas(16) char data[OL_INLINE_MAX];
};

struct ol_sender {
	unsigned room;
	/* The short path needs more room than this; during a chain there is never so much. */
	unsigned quick_above;
	unsigned half_room;
	unsigned copies; /* outstanding */
	bool owes;	 /* the next pass must call ol_sender_catch_up */
	bool awaited;	 /* someone waits for any send to finish */
	struct ibv_send_wr *refused;
	/* The short path's request, for chain[0].data. ud keeps its destination here. */
	struct ibv_send_wr quick;
	struct ibv_sge quick_piece;
	struct ol_request flush; /* prebuilt, to follow a lone write */

	/* Requests that wait for one doorbell; all for one queue. */
	struct ol_queue *chained;
	unsigned chain_length;
	bool chain_awaited;
	struct ol_request chain[OL_CHAIN_MAX];

	struct ol_list owing; /* queues with a flush to post or a failed post to report */
	struct ol_ticket *buffers;
	unsigned buffer_count; /* free */
	struct ol_pool tickets;
	struct ol_stock stock;
	struct ol_task *task;
	/* Armed when room or buffers run low. Its owner nudges idle queues. */
	struct ol_timer sweep;
	/* Peers flush by reading this, and what this side reads of theirs lands here: always 0. */
	uint64_t word;
	struct ol_pin *word_pin;
};

/* Returns 0 or an errno value; close it in either case, after its queue pairs. */
int ol_sender_open(struct ol_sender *sender, struct ol_link_host *host, struct ibv_pd *pd,
		   unsigned room, void (*sweep)(struct ol_timer *timer));
void ol_sender_close(struct ol_sender *sender);

/* Posts the chain, which is not empty. */
void ol_sender_ring(struct ol_sender *sender);

/* Posts what was put off until the next pass. */
void ol_sender_catch_up(struct ol_sender *sender);

/* For a completion whose wr_id has OL_ID_SEND. */
void ol_sender_complete(const struct ibv_wc *completion);

/*
 * Slow, and needs no baton. Makes a queue pair with as much inline data as the device takes, up to
 * what `attributes` ask. Returns 0 or an errno value.
 */
int ol_queue_open(struct ol_queue *queue, struct ol_sender *sender,
		  const struct ibv_qp_init_attr *attributes,
		  void (*fail)(struct ol_queue *queue, int error, const char *cause));

/*
 * Calls `fail`, unless it is broken already. It then takes no requests. The adapter may still be
 * running its copies, so they are not reported: they end when the queue pair is destroyed.
 */
void ol_queue_break(struct ol_queue *queue, int error, const char *cause);

/* Breaks it without a call, and forgets its copies. */
void ol_queue_silence(struct ol_queue *queue);

/* Takes back all that a broken queue holds, once no completion of its can come. */
void ol_queue_reclaim(struct ol_queue *queue);

/* Sees to it that a completion will cover all requests so far. */
void ol_queue_nudge(struct ol_queue *queue);

/* Posts a signalled request that does nothing, if there is room. */
void ol_queue_probe(struct ol_queue *queue);

/* Whether the request with this serial number has finished. If not, a wake-up will come. */
bool ol_queue_passed(struct ol_queue *queue, uint16_t serial);

int ol_queue_copy(struct ol_queue *queue, struct ol_copy *copy);

/* These give 0 or -FI_EAGAIN. A binding shares the next request's doorbell. */
int ol_queue_bind(struct ol_queue *queue, struct ibv_mw *window, uint32_t key,
		  const struct ibv_mw_bind_info *range);
int ol_queue_invalidate(struct ol_queue *queue, uint32_t key, struct ol_copy *notice);

void *ol_queue_reserve_slowly(struct ol_queue *queue, size_t length);
void ol_queue_commit_slowly(struct ol_queue *queue, size_t length, unsigned flags, uint32_t token);
OL_COLD void ol_queue_post_failed(struct ol_queue *queue, int error);

static inline uint16_t ol_queue_serial(const struct ol_queue *queue)
{
	return (uint16_t)(queue->id >> OL_SERIAL_SHIFT);
}

static inline uint16_t ol_queue_outstanding(const struct ol_queue *queue)
{
	return (uint16_t)(ol_queue_serial(queue) - queue->finished);
}

/* Whether the request with this serial number is outstanding. */
static inline bool ol_queue_awaits(const struct ol_queue *queue, uint16_t serial)
{
	return (uint16_t)(ol_queue_serial(queue) - serial) < ol_queue_outstanding(queue);
}

static inline void ol_sender_put_buffer(struct ol_sender *sender, struct ol_ticket *ticket)
{
	ticket->next = sender->buffers;
	sender->buffers = ticket;
	sender->buffer_count++;
}

OL_INLINE uint64_t ol_queue_next_id(struct ol_queue *queue)
{
	queue->sender->room--;
	return queue->id += UINT64_C(1) << OL_SERIAL_SHIFT;
}

OL_INLINE void ol_queue_post(struct ol_queue *queue, struct ibv_send_wr *work)
{
	const int error = ibv_post_send(queue->pair, work, &queue->sender->refused);

	if (ol_unlikely(error))
		ol_queue_post_failed(queue, error);
}

OL_INLINE bool ol_queue_is_quick(const struct ol_queue *queue, size_t length)
{
	return ol_likely(length <= queue->inline_max && queue->quiet &&
			 queue->sender->room > queue->sender->quick_above);
}

/* As a channel's reserve and commit. The token travels as immediate data. */
OL_INLINE void *ol_queue_reserve(struct ol_queue *queue, size_t length)
{
	if (ol_queue_is_quick(queue, length))
		return queue->sender->chain[0].data;
	return ol_queue_reserve_slowly(queue, length);
}

OL_INLINE unsigned ol_solicited(unsigned frame_flags)
{
	return frame_flags & OL_FRAME_URGENT ? IBV_SEND_SOLICITED : 0;
}

OL_INLINE void ol_queue_commit(struct ol_queue *queue, size_t length, unsigned flags,
			       uint32_t token)
{
	struct ol_sender *sender = queue->sender;

	if (ol_unlikely(flags & OL_FRAME_MORE) || !ol_queue_is_quick(queue, length)) {
		ol_queue_commit_slowly(queue, length, flags, token);
		return;
	}
	queue->quiet--;
	sender->quick.wr_id = ol_queue_next_id(queue);
	sender->quick.send_flags = IBV_SEND_INLINE | ol_solicited(flags);
	sender->quick.imm_data = token;
	sender->quick_piece.length = (uint32_t)length;
	ol_queue_post(queue, &sender->quick);
}

#endif
