/* What the files of this folder share: sending a step, and changing state. */
#ifndef OL_PROTO_CONNECTED_STEP_H
#define OL_PROTO_CONNECTED_STEP_H

#include "proto/connected/connected.h"

#define OL_CONNECTED_TICK OL_SECOND /* see liveness.c */

/* What a client keeps until it is answered. */
struct ol_asking {
	struct ol_name listener;
	uint64_t since; /* its request, or once `taken`, that answer */
	bool taken;
	bool waits_turn; /* the listener was busy */
	size_t length;
	char data[];
};

/* Queues a step behind the peer's earlier requests, and connects if need be. */
void ol_step_send(struct ol_peer *peer, enum ol_connect_step step, uint64_t nonce,
		  struct ol_connect_data data);

/* Ends a session at once, with no warning at this end. */
void ol_drop_session(struct ol_peer *peer);

/* Sends a client's request. False without memory. */
bool ol_connected_ask(struct ol_connected *connected);

void ol_connected_attach(struct ol_connected *connected, struct ol_peer *peer);

/* Enters OL_CONNECTED, or OL_DISCONNECTED. The second needs no peer to be attached. */
void ol_connected_begin(struct ol_connected *connected, struct ol_connect_data data);
void ol_connected_end(struct ol_connected *connected, int error, struct ol_connect_data data);

#endif
