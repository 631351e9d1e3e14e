/*
 * A connection: one path to a peer, from the handshake until the path fails. It owns the link's
 * channel and the stages around it, the tokens and the keep-alive. cm/ sets it up and tears it
 * down.
 */
#ifndef OL_PROTO_CORE_CONN_H
#define OL_PROTO_CORE_CONN_H

#include "proto/core/path.h"

/* conn.c has the table of transitions, and docs/architecture.md a diagram. */
enum ol_conn_state {
	OL_CONN_IDLE,
	OL_CONN_QUEUED, /* too many handshakes are in flight, so it waits for its turn */
	OL_CONN_HELLO_SENT,
	OL_CONN_CONFIRM_SENT, /* it has made its half of a channel */
	OL_CONN_ACCEPT_SENT,  /* it has joined the peer's half too */
	OL_CONN_PROBING,      /* both ends have joined, and it has sent a first frame */
	OL_CONN_READY,
	OL_CONN_BROKEN,	 /* its path has failed, and the session will go on over another */
	OL_CONN_FAILING, /* its teardown is queued or running */
	OL_CONN_STATES,
};

/* See trust.h. */
enum {
	OL_TRUSTED = 1 << 0,
	OL_TRUSTED_ON_SHORT_PATH = 1 << 1, /* which a datagram endpoint never takes */
	OL_TRUSTED_BY_ADAPTER = 1 << 2,
};

struct ol_conn {
	struct ol_channel *channel; /* the top of the pipe */
	struct ol_stats_peer *stats;
	uint8_t state;
	bool heard; /* a frame has come since the last keep-alive tick */
	uint8_t trust;
	bool native_keys; /* the peer's adapter serves reads and writes */
	bool asks_rkeys; /* it may also serve regions whose keys do not show that; see rma/rkey.h */
	bool discards;	 /* one of the peer's frames was dropped, so no later one is delivered */
	uint16_t eager_max; /* the longest message in one frame */
	struct ol_link *link;
	struct ol_channel *bottom; /* the link's own channel */

	struct ol_peer *peer;
	struct ol_path path;
	bool cma_denied;
	uint16_t write_max; /* the longest write in one frame */
	uint32_t token;
	uint32_t remote_token;		/* kept after a teardown: it makes older cookies invalid */
	struct ol_handshake *handshake; /* NULL unless it is connecting */
	struct ol_list node; /* in the endpoint's queued connects, or once ready its watched list */

	struct {
		uint64_t heard_at;
		bool pinged;	 /* since `heard_at` */
		bool probes_mtu; /* since it got stuck */
		uint8_t silent_ticks;
		uint16_t stuck_ticks;
		uint16_t oldest_packet; /* that was unacknowledged at the last tick */
	} keepalive;

	/* Why it is failing. */
	struct ol_work_item teardown;
	struct ol_err_data *cause;
	int error;
};

void ol_conn_init(struct ol_conn *conn, struct ol_peer *peer, const struct ol_proto_ep *ep);

/* Every change of state goes through here. A debug build checks it against the table. */
void ol_conn_set_state(struct ol_conn *conn, enum ol_conn_state state);

#endif
