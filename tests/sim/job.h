/*
 * An endpoint on each node, and the operations that they post to each other. Each is checked as it
 * completes: messages and atomics come once and in order, and nothing touches its memory
 * afterwards.
 */
#ifndef TESTS_SIM_JOB_H
#define TESTS_SIM_JOB_H

#include "proto/core/peer.h"
#include "tests/sim/network.h"

enum action {
	SEND,
	SEND_EARLY, /* before its receive is posted */
	SEND_ANSWERED,
	WRITE,
	READ,
	WRITE_BY_TARGET, /* with a key that does not carry the adapter's */
	READ_BY_TARGET,
	FETCH_ADD,
	ADD,
	WRITE_COUNTED, /* by the adapter, if the rkey is known */
	WRITE_REFUSED,
	ACTIONS
};

#define LENGTH_MAX 1200000

/* `links` are those allowed, best first. */
void job_open(const enum ol_link_kind *links, unsigned link_count);
void job_close(void);

void job_post(unsigned number, enum action action, size_t length);

/* Runs one step, which ends no later than `limit`. */
void job_step(uint64_t limit);
bool job_is_done(void);

struct ol_proto_ep *job_ep(unsigned node);

/* The other node, as this one sees it. */
struct ol_peer *job_peer(unsigned node);

#endif
