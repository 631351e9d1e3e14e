/*
 * Each process describes its step of a collective in advance and then computes. The engines run
 * the steps one after another round the ring, and the last writes a word on rank 0.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stddef.h>

#include "ring.h"

enum collective {
	BROADCAST = 1,
	REDUCTION,
};

static const struct fi_rma_iov finished_word = {offsetof(struct region, finished), sizeof(uint64_t),
						REGION_KEY};

static bool is_last(const struct member *member)
{
	return member->rank == member->size - 1;
}

/* With triggered operations: a send waits for the counter of the receive before it. */
bool broadcast(const struct member *member)
{
	static int64_t numbers[COUNT];
	uint64_t finished = BROADCAST;
	struct iovec payload = {numbers, sizeof(numbers)};
	struct iovec word = {&finished, sizeof(finished)};
	struct fi_triggered_context once_received = {
		.event_type = FI_TRIGGER_THRESHOLD,
		.trigger.threshold = {.cntr = member->received, .threshold = 1},
	};
	const struct fi_msg_tagged pass_on = {
		.msg_iov = &payload,
		.iov_count = 1,
		.addr = member->next,
		.tag = BROADCAST,
		.context = &once_received,
	};
	const struct fi_msg_rma announce = {
		.msg_iov = &word,
		.iov_count = 1,
		.addr = member->next,
		.rma_iov = &finished_word,
		.rma_iov_count = 1,
		.context = &once_received,
	};

	if (member->rank == 0) {
		for (int i = 0; i < COUNT; i++)
			numbers[i] = (int64_t)i * i;
	} else {
		check(fi_trecv(member->endpoint, numbers, sizeof(numbers), NULL, FI_ADDR_UNSPEC,
			       BROADCAST, 0, NULL));
		if (is_last(member))
			check(fi_writemsg(member->endpoint, &announce, FI_TRIGGER));
		else
			check(fi_tsendmsg(member->endpoint, &pass_on, FI_TRIGGER));
	}
	meet();
	if (member->rank == 0)
		check(fi_tsendmsg(member->endpoint, &pass_on, 0));
	compute_until_finished(member, BROADCAST, "broadcast");

	check(fi_cntr_wait(member->sent, 1, -1));
	for (int i = 0; i < COUNT; i++)
		if (numbers[i] != (int64_t)i * i)
			return false;
	return true;
}

static void queue(const struct member *member, struct fi_deferred_work *work)
{
	check(fi_control(&member->domain->fid, FI_QUEUE_WORK, work));
}

/*
 * With deferred work: once told that its sums hold those of all before it, a process adds them to
 * the next one's, and when that is done tells the next. The last is left with the total.
 */
bool reduce(const struct member *member)
{
	int64_t *sums = member->region->sums;
	uint64_t finished = REDUCTION;
	struct iovec word = {&finished, sizeof(finished)};
	struct fi_ioc source = {sums, COUNT};
	struct fi_rma_ioc target = {offsetof(struct region, sums), COUNT, REGION_KEY};
	struct fi_op_tagged hear = {
		member->endpoint, {.addr = FI_ADDR_UNSPEC, .tag = REDUCTION}, 0};
	struct fi_op_tagged tell = {member->endpoint, {.addr = member->next, .tag = REDUCTION}, 0};
	struct fi_op_atomic add = {
		.ep = member->endpoint,
		.msg = {&source, NULL, 1, member->next, &target, 1, FI_INT64, FI_SUM, NULL, 0},
		.flags = FI_DELIVERY_COMPLETE,
	};
	struct fi_op_rma announce = {
		.ep = member->endpoint,
		.msg = {&word, NULL, 1, member->next, &finished_word, 1, NULL, 0},
	};
	struct fi_deferred_work work[] = {
		{{{0}}, 0, member->told, member->told, FI_OP_TRECV, {.tagged = &hear}},
		{{{0}}, 1, member->told, member->added, FI_OP_ATOMIC, {.atomic = &add}},
		{{{0}}, 1, member->added, member->passed, FI_OP_TSEND, {.tagged = &tell}},
		{{{0}}, 1, member->told, member->passed, FI_OP_WRITE, {.rma = &announce}},
	};

	for (int i = 0; i < COUNT; i++)
		sums[i] = (int64_t)(member->rank + 1) * i;
	if (member->rank > 0)
		queue(member, &work[0]);
	if (is_last(member)) {
		queue(member, &work[3]);
	} else {
		queue(member, &work[1]);
		queue(member, &work[2]);
	}
	meet();
	if (member->rank == 0)
		check(fi_cntr_add(member->told, 1));
	compute_until_finished(member, REDUCTION, "reduction");

	check(fi_cntr_wait(member->passed, 1, -1));
	int64_t factor = (int64_t)(member->rank + 1) * (member->rank + 2) / 2;
	for (int i = 0; i < COUNT; i++)
		if (sums[i] != factor * i)
			return false;
	return true;
}
