/*
 * Stands in for libibverbs, for what the software ConnectX cannot do: another vendor's limits, a
 * fault in one chosen request, and a fuzzer's speed. It moves no data.
 */
#ifndef OL_TESTS_VERBS_MOCK_H
#define OL_TESTS_VERBS_MOCK_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#define MOCK_DEPTH_MAX 256

struct mock_pair {
	struct ibv_qp pair;
	struct ibv_qp_cap cap;
	enum ibv_qp_state state;
	struct ibv_send_wr requests[MOCK_DEPTH_MAX];
	/* Free-running. As on mlx5, an entry is free only when a later completion was polled. */
	unsigned posted;
	unsigned executed;
	unsigned freed;
	bool stalled;
	enum ibv_wc_status fails_with; /* the next request executed */
	struct mock_pair *next;
};

extern struct mock {
	struct ibv_device device;
	struct ibv_device_attr limits;
	uint32_t inline_max;
	size_t lockable; /* bytes */
	atomic_size_t locked;
	atomic_uint registrations;
	unsigned last_access;
	void (*while_registering)(void);
	int post_error;
	unsigned requests;
	unsigned doorbells;
	unsigned completions;
	unsigned handles;
	int solicited_only;	 /* of the latest arming */
	struct mock_pair *pairs; /* newest first */
} mock;

/* There is one device, with an active InfiniBand port. */
void mock_reset(void);

/* Executes all that is posted, except on stalled pairs. Polling does so too. */
void mock_execute(void);

/* Completes a receive in this manner. Returns its buffer, or NULL if the pair cannot receive. */
void *mock_receive(struct mock_pair *pair, struct ibv_wc completion);
unsigned mock_receives_posted(const struct ibv_srq *queue);

#endif
