/*
 * Stands in for libibverbs, to show what Soft-RoCE cannot: InfiniBand ports, several devices, and
 * an adapter that enforces its limits. It moves no data.
 */
#ifndef OL_TESTS_VERBS_ADAPTER_H
#define OL_TESTS_VERBS_ADAPTER_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#define MOCK_DEPTH_MAX 256

/* A device with one port. */
struct mock_device {
	struct ibv_device device;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	struct ibv_gid_entry gids[8];
	size_t gid_count;
	uint16_t pkeys[4];
	int open_error;
};

struct mock_pair {
	struct ibv_qp pair;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attributes; /* as last set */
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
	struct mock_device devices[3];
	size_t device_count;
	uint32_t inline_max;
	size_t lockable; /* bytes */
	atomic_size_t locked;
	atomic_uint registrations;
	int last_access;
	void (*while_registering)(void);
	int post_error;
	unsigned requests;
	unsigned doorbells;
	unsigned completions;
	unsigned handles;
	int solicited_only;	 /* of the latest arming */
	struct ibv_ah_attr path; /* of the latest address handle */
	struct mock_pair *pairs; /* newest first */
} mock;

/* Leaves one device, mlx5_0, with an active InfiniBand port. */
void mock_reset(void);
struct mock_device *mock_add_device(const char *name, uint8_t link_layer);
void mock_add_gid(struct mock_device *device, const char *text, enum ibv_gid_type type);

/* Executes all that is posted, except on stalled pairs. Polling does so too. */
void mock_execute(void);

/* Completes a receive in this manner. Returns its buffer, or NULL if the pair cannot receive. */
void *mock_receive(struct mock_pair *pair, struct ibv_wc completion);
unsigned mock_receives_posted(const struct ibv_srq *queue);

#endif
