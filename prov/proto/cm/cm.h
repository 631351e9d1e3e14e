/*
 * Connection management (CM). The handshake is HELLO, CHALLENGE, CONFIRM, ACCEPT, and then a probe
 * over the chosen link.
 *
 * Each side creates one half of a channel, sends its connection parameters, and joins the other's
 * half. The steps are symmetric, so when both sides connect at once there is nothing to undo.
 */
#ifndef OL_PROTO_CM_CM_H
#define OL_PROTO_CM_CM_H

#include "proto/core/peer.h"

/* A connection has this from its first step until it is ready. */
struct ol_handshake {
	struct ol_conn *conn;
	struct ol_link *cm_link; /* that the peer has answered on */
	struct ol_timer timer;
	struct ol_work_item switch_link;
	uint64_t nonce;
	uint64_t cookie;
	uint64_t heard_at;
	uint64_t probed_at;
	uint64_t unrouted_since; /* 0 if the last message found a route */
	unsigned tries;		 /* of this step */
	unsigned accepts;	 /* that came while the probe went unanswered */
	uint8_t failed_links;
	uint8_t refused_links; /* that the peer left out of its challenge */
	bool remote;	       /* the shm link does not lead to it */
	bool local;	       /* the last message found a socket on this host */
	bool awaited;	       /* a receive is directed at the peer */
	bool counted;	       /* it has begun, so it is among the process's handshakes */
	bool holds_turn;       /* it counts towards the endpoint's limit on handshakes */
	bool busy;	       /* a work item is working on its channel outside the baton */
	char last_cause[96];   /* why the last link failed */
	struct ol_conn_param param;
	struct ol_conn_fds fds; /* only `reply` is the handshake's own */
};

/* cm_send.c: sends, repeats and times the steps. */
void ol_cm_connect(struct ol_conn *conn);
struct ol_handshake *ol_handshake_begin(struct ol_conn *conn);
void ol_handshake_step(struct ol_conn *conn, enum ol_conn_state state);
/*
 * Whether a peer that answered over the network is on this node after all. That happens when its
 * shm socket was not yet open at the first try.
 */
bool ol_handshake_missed_shm(const struct ol_conn *conn);
/* Gives up the link being tried, and connects again. Safe anywhere. */
void ol_handshake_switch(struct ol_conn *conn, const char *cause);
/* In a work item: destroys the channel that was being set up, and keeps the operations. */
void ol_handshake_drop_half(struct ol_conn *conn);
/* Makes the connection ready, once its first frame has come. */
void ol_cm_complete(struct ol_conn *conn);
/* Ends any handshake, and tells a connected peer that we have dropped it. */
void ol_cm_abandon(struct ol_conn *conn);

/* cm_recv.c: acts on the peer's steps. */
void ol_cm_init(struct ol_proto_ep *ep);
/* Picks the links that carry CM messages, once the endpoint's links are open. */
void ol_cm_choose_links(struct ol_proto_ep *ep);
void ol_cm_stop(struct ol_proto_ep *ep);

#endif
