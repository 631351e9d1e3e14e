/*
 * Connection management (CM). The handshake is HELLO, CHALLENGE, CONFIRM, ACCEPT, and then a probe
 * over the chosen link.
 *
 * Each side creates one half of a channel, sends its connection parameters, and joins the other's
 * half. The steps are symmetric, so when both sides connect at once there is nothing to undo.
 */
#ifndef OL_PROTO_CM_CM_H
#define OL_PROTO_CM_CM_H

#include "proto/cm/cm_msg.h"

/* A connection has this from its first step until it is ready. */
struct ol_handshake {
	struct ol_conn *conn;
	struct ol_path cm_path; /* that the peer has answered on */
	struct ol_timer timer;
	struct ol_work_item switch_link;
	uint64_t nonce;
	uint64_t cookie;
	uint64_t began_at;
	uint64_t sent_at; /* its latest message; 0 if that could not leave */
	uint64_t heard_at;
	uint64_t probed_at;
	uint64_t unrouted_since; /* 0 if the last message found a route */
	unsigned tries;		 /* of this step */
	unsigned accepts;	 /* that came while the probe went unanswered */
	ol_pairs failed[OL_LINK_KINDS];
	bool probe_sent;
	bool switched;	       /* a link has failed, at either end */
	bool lost_path;	       /* one has failed in a way that an outage would explain */
	bool outlasting;       /* no link works now, and the handshake waits for one that does */
	uint8_t restarts;      /* after the path of the CM messages fell silent */
	uint8_t fabric_tries;  /* times that an answer over IP was put aside for one */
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
/* Sends the present step now, as if it had been sent so many times before. */
void ol_handshake_repeat_from(struct ol_conn *conn, unsigned tries);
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

/* seek.c: sends a HELLO over the paths whose turn it is. */
#define OL_SEEK_EVERYWHERE 8 /* tries, by which every path has had its turn */
int ol_cm_seek(struct ol_conn *conn, struct ol_cm_msg *msg, unsigned tries);
/* The tries with which the turn of all the fabric's rails begins. */
unsigned ol_cm_seek_fabric_turn(const struct ol_conn *conn);
/*
 * Whether the peer's name says that it has shm and is on this host. If its shm socket then refuses,
 * it is dead.
 */
bool ol_cm_must_be_local(const struct ol_conn *conn);

/*
 * half.c: makes this side's half of a channel, and joins the peer's. Both leave the baton.
 * Meanwhile the connection can fail, but the peer is not freed.
 */
bool ol_half_create(struct ol_conn *conn, struct ol_path path);
bool ol_half_join(struct ol_conn *conn, const struct ol_cm_arrival *arrival);

/* cm_recv.c: acts on the peer's steps. The first two need no state, and may run anywhere. */
void ol_cm_refuse(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival,
		  enum ol_refusal refusal);
void ol_cm_challenge(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival);
/* In a work item. */
void ol_cm_act_on(struct ol_proto_ep *ep, struct ol_cm_arrival *arrival);

/* refusal.c: acts on a refusal, and on a RESET. */
void ol_cm_on_refusal(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival);
void ol_cm_on_reset(struct ol_conn *conn, const struct ol_cm_msg *msg);

/* screen.c: checks the messages that arrive, and queues those that need a work item. */
void ol_cm_init(struct ol_proto_ep *ep);
/* Picks the links that carry CM messages, once the endpoint's links are open. */
void ol_cm_choose_links(struct ol_proto_ep *ep);
void ol_cm_stop(struct ol_proto_ep *ep);

#endif
