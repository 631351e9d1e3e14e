/* Completion queues: their entries, their overrun and their arming. */
#include <string.h>

#include "tests/connectx/adapter.h"

#define INDEX_MASK 0xffffffU

/* Whether an entry at or after the index of the arming, and before `end`, has been written. */
static bool is_beyond(const struct cq *cq, uint32_t end)
{
	const uint32_t ahead = (end - cq->arm_word) & INDEX_MASK;

	return ahead && ahead <= INDEX_MASK / 2;
}

/* An arming counts once for each sequence number, which the driver raises at each event. */
static void notify(struct cq *cq)
{
	const uint32_t sequence = cq->arm_word >> 28 & 3;

	if (sequence == cq->fired ||
	    !is_beyond(cq, cq->arm_word & MLX5_CQ_DB_REQ_NOT_SOL ? cq->solicited : cq->produced))
		return;
	cq->fired = sequence;
	cq->events += event_post(cq->channel, cq->object.user_handle, 0);
}

void cq_read_arming(struct cq *cq)
{
	uint32_t word;

	if (!dma_read(cq->object.context, cq->record + sizeof(word), &word, sizeof(word)))
		return;
	cq->arm_word = be32toh(word);
	notify(cq);
}

static bool has_room(struct cq *cq)
{
	uint32_t word;

	if (cq->ignores_overrun || ((cq->produced - cq->consumed) & INDEX_MASK) < cq->size)
		return true;
	if (dma_read(cq->object.context, cq->record, &word, sizeof(word)))
		cq->consumed = be32toh(word);
	return ((cq->produced - cq->consumed) & INDEX_MASK) < cq->size;
}

void cq_push(struct cq *cq, const struct qp *qp, struct mlx5_cqe64 entry, const void *data,
	     bool solicited)
{
	const size_t length = be32toh(entry.byte_cnt);
	struct mlx5_cqe64 halves[2] = {0};

	if (!cq->broken && !has_room(cq)) {
		cq->broken = true;
		event_of_object(&cq->object, IBV_EVENT_CQ_ERR);
	}
	if (cq->broken)
		return;
	halves[1] = entry;
	halves[1].srqn_uidx = htobe32(qp->user_index);
	halves[1].sop_drop_qpn |= htobe32(qp->object.handle);
	halves[1].op_own |= !!(cq->produced & cq->size);
	if (data) {
		memcpy(&halves[length <= 32], data, length);
		halves[1].op_own |= length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
	}
	/* The byte that gives the entry to the driver is written last. */
	char *slot =
		(char *)(uintptr_t)cq->buffer + (size_t)(cq->produced % cq->size) * cq->entry_size;
	const struct iovec local = {(char *)(halves + 2) - cq->entry_size, cq->entry_size};
	const struct iovec remote[] = {{slot, cq->entry_size - 1}, {slot + cq->entry_size - 1, 1}};

	process_vm_writev(cq->object.context->pid, &local, 1, remote, 2, 0);
	cq->produced++;
	cq->object.context->device->count.completions++;
	if (solicited)
		cq->solicited = cq->produced;
	notify(cq);
}

void cq_push_error(struct cq *cq, const struct qp *qp, unsigned opcode, uint16_t index,
		   uint8_t syndrome)
{
	const union {
		struct mlx5_err_cqe error;
		struct mlx5_cqe64 entry;
	} both = {.error = {.syndrome = syndrome,
			    .wqe_counter = htobe16(index),
			    .op_own = (uint8_t)(opcode << 4)}};

	cq_push(cq, qp, both.entry, NULL, true);
}
