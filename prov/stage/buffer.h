/* Packets that a stage holds on to. All the pipes of an endpoint share one pool. */
#ifndef OL_STAGE_BUFFER_H
#define OL_STAGE_BUFFER_H

#include "base/list.h"

#define OL_BUFFER_LEAST_BITS 8
#define OL_BUFFER_CLASSES 10 /* each twice as large as the one before */
#define OL_BUFFER_SPARE_MAX (8 * OL_MIB)
#define OL_BUFFER_BUDGET (64 * OL_MIB) /* in use; past this, each peer gets one frame at a time */

/*
 * The fields before `kept` are for the stage that holds the buffer. replay may hold it beside that
 * stage, and has `kept` to itself.
 */
struct ol_buffer {
	struct ol_list node;
	uint8_t *data;
	uint32_t length;
	uint32_t number;
	union {
		uint64_t due;
		uint32_t tx_id;
		struct {
			uint8_t pieces;
			uint8_t missing;
		};
	};
	const void *lender; /* of `tail` */
	const void *tail;   /* where the packet's last `tail_bytes` are, instead of in here */
	uint32_t tail_bytes;
	uint16_t flags;
	bool waiting;
	uint8_t size_class;
	struct {
		struct ol_buffer *next;
		uint32_t number;
		uint16_t length; /* of the frame, without the stages' headers */
		uint8_t flags;
		bool shared; /* with a stage below, so it is free once both have put it back */
	} kept;
	_Alignas(16) uint8_t bytes[];
};

struct ol_buffers {
	struct ol_list spare[OL_BUFFER_CLASSES];
	size_t allocated; /* bytes, spare or in use */
	size_t in_use;
	uint64_t *reported; /* a statistic that includes `allocated` */
};

void ol_buffers_init(struct ol_buffers *buffers, uint64_t *reported);
/* All buffers have been put back by then. */
void ol_buffers_destroy(struct ol_buffers *buffers);
OL_COLD bool ol_buffers_grow(struct ol_buffers *buffers, unsigned size_class);
OL_COLD void ol_buffers_shrink(struct ol_buffers *buffers, unsigned size_class);

/* Puts back every buffer on a list. */
void ol_buffers_put_all(struct ol_buffers *buffers, struct ol_list *list);

static inline size_t ol_buffer_class_bytes(unsigned size_class)
{
	return (size_t)1 << (size_class + OL_BUFFER_LEAST_BITS);
}

static inline struct ol_buffer *ol_buffer_of(struct ol_list *node)
{
	return ol_container_of(node, struct ol_buffer, node);
}

/* `room` is less than 127 KiB. NULL if memory has run out. */
static inline struct ol_buffer *ol_buffer_get(struct ol_buffers *buffers, size_t room)
{
	const size_t last = (sizeof(struct ol_buffer) + room - 1) | (ol_buffer_class_bytes(0) - 1);
	const unsigned size_class = 64 - OL_BUFFER_LEAST_BITS - __builtin_clzl(last);
	struct ol_list *spare = &buffers->spare[size_class];

	if (ol_unlikely(ol_list_empty(spare)) && !ol_buffers_grow(buffers, size_class))
		return NULL;
	struct ol_buffer *buffer = ol_buffer_of(spare->next);
	ol_list_unlink(&buffer->node);
	buffer->tail_bytes = 0;
	buffer->kept.shared = false;
	buffers->in_use += ol_buffer_class_bytes(size_class);
	return buffer;
}

/* The buffer is on no list. The last one put back is used first, while it is still cached. */
static inline void ol_buffer_put(struct ol_buffers *buffers, struct ol_buffer *buffer)
{
	if (buffer->kept.shared) {
		buffer->kept.shared = false;
		return;
	}
	ol_list_prepend(&buffers->spare[buffer->size_class], &buffer->node);
	buffers->in_use -= ol_buffer_class_bytes(buffer->size_class);
	if (ol_unlikely(buffers->allocated - buffers->in_use > OL_BUFFER_SPARE_MAX))
		ol_buffers_shrink(buffers, buffer->size_class);
}

#endif
