/* Drives the verbs links directly, with no protocol above them and no engine. */
#ifndef OL_TESTS_VERBS_RIG_H
#define OL_TESTS_VERBS_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "link/verbs/iface.h"

/* A domain with one endpoint. */
struct rig {
	struct ol_stats_endpoint stats;
	struct ol_progress progress;
	struct ol_settings settings;
	struct ol_link_host host;
	struct ol_device *device;
	struct ol_link *ud;
	struct ol_link *rc;
	struct ol_verbs_iface *iface;
	unsigned cm_msg_count;
	char cm_msg[OL_CM_MSG_MAX];
	size_t cm_msg_length;
};

/* One end of a channel. Frames are numbered, and checked as they arrive. */
struct end {
	struct ol_link *link;
	struct ol_channel *channel;
	struct ol_conn_param param;
	unsigned sent;
	unsigned received;
	unsigned failures;
	int error;
	char cause[128];
};

struct transfer {
	struct ol_rdma_req rdma;
	unsigned completions;
	int error;
};

/* The defaults, as the environment changes them. */
struct ol_settings rig_settings(void);

struct rig *rig_open(void);
void rig_close(struct rig *rig);

/* One turn of every open rig. Fails the test once `deadline` has passed. */
void rig_turn(uint64_t deadline);

#define await(condition)                                                                           \
	for (const uint64_t deadline = ol_now() + 60 * OL_SECOND; !(condition);)                   \
	rig_turn(deadline)

void end_create(struct end *end, struct ol_link *link, const struct ol_name *peer);
void end_start(struct end *end, const struct ol_conn_param *theirs);
void end_close(struct end *end);
/* As a teardown does, which may leave the baton. */
void end_close_in_work_item(struct end *end);
void ends_connect(struct end *near, struct ol_link *from, struct end *far, struct ol_link *to);

/* Of an end on rc. */
struct ol_sq *end_sq(const struct end *end);

/* False if the channel has no room. `length` is at least 4. */
bool end_try_send(struct end *end, size_t length, unsigned flags);
void end_send(struct end *end, size_t length, unsigned flags);

void transfer_init(struct transfer *transfer, unsigned flags, void *local, const struct ol_reg *reg,
		   size_t length, const void *remote, uint32_t key);
void transfer_start(struct transfer *transfer, struct end *end);

#endif
