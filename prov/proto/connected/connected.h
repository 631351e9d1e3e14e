/*
 * Connected endpoints (FI_EP_MSG). One is a transmit and a receive context that are attached to one
 * peer, for one session. All here is used with the baton.
 *
 * A client has an ol_proto_ep to itself, and so has a listener. A domain's accepted endpoints share
 * one, which connects to each client.
 *
 *   client                 listener        accepted endpoint
 *     | ---- REQUEST ------> |
 *     | <--- TAKEN --------- |  or REJECT, or BUSY
 *     | <--- ACCEPT ------------------------ |
 *     | ---- READY ------------------------> |
 */
#ifndef OL_PROTO_CONNECTED_CONNECTED_H
#define OL_PROTO_CONNECTED_CONNECTED_H

#include "proto/msg/receive.h"

enum ol_connected_state {
	OL_UNCONNECTED,
	OL_REQUESTING,
	OL_ACCEPTING,
	OL_CONNECTED,
	OL_DISCONNECTED, /* for good */
};

/* The application's data of a step. */
struct ol_connect_data {
	const void *bytes;
	size_t length; /* at most OL_CONNECT_DATA_MAX */
};

#define OL_NO_DATA ((struct ol_connect_data){0})

/* A client's request, as the listener got it. */
struct ol_connect_request {
	struct ol_name client;
	uint64_t nonce;
	uint32_t session;
};

struct ol_listener {
	/* False if there is no room for it now. */
	bool (*queue)(struct ol_listener *listener, const struct ol_connect_request *request,
		      struct ol_connect_data data);
};

struct ol_connected {
	struct ol_rx *rx;
	struct ol_tx *tx;
	/* Tells of the new state. `error` is not 0 if it has ended without having been connected.
	 */
	void (*changed)(struct ol_connected *connected, int error, struct ol_connect_data data);
	bool shares_queue; /* so its receives are not its own to fail */

	enum ol_connected_state state;
	struct ol_peer *peer; /* NULL unless it is accepting or connected */
	uint64_t nonce;
	struct ol_asking *asking; /* from malloc, while it is requesting */
};

/* For every ol_proto_ep that opens. */
void ol_connected_init(struct ol_proto_ep *ep);
void ol_connect_arrive(struct ol_peer *peer, const void *frame, size_t length);
void ol_connected_peer_lost(struct ol_peer *peer);

/* These two are for an unconnected endpoint. The second may leave the baton. */
int ol_connected_request(struct ol_connected *connected, const struct ol_name *listener,
			 struct ol_connect_data data);
int ol_connected_accept(struct ol_connected *connected, const struct ol_connect_request *request,
			struct ol_connect_data data);

/* Sends REJECT or TAKEN from a listener's ol_proto_ep, if the client is still there. */
void ol_listener_answer(struct ol_proto_ep *ep, const struct ol_connect_request *request,
			enum ol_connect_step step, struct ol_connect_data data);

/*
 * Cancels all that is unfinished, and returns once none of it uses the application's memory. It may
 * leave the baton. With `lingers` it first delivers what has completed; the result is then as for
 * ol_ep_close.
 */
int ol_connected_shut_down(struct ol_connected *connected, bool lingers);

/* Likewise, but nothing more is reported. */
int ol_connected_close(struct ol_connected *connected, bool lingers);

#endif
