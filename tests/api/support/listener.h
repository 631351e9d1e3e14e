/* Listeners and connected endpoints. A peer of type FI_EP_MSG has one event queue for them all. */
#ifndef API_LISTENER_H
#define API_LISTENER_H

#include <netinet/in.h>

#include "tests/api/support/support.h"

#define CM_DATA_MAX 256
#define MSG_PEER(...) PEER(.type = FI_EP_MSG, .node = "127.0.0.1", __VA_ARGS__)

struct listener {
	struct peer *peer; /* its `ep` is the endpoint that was accepted last */
	struct fid_pep *pep;
	struct sockaddr_in address;
};

struct cm_event {
	uint32_t type;
	int error;
	struct fid *fid;
	struct fi_info *info;
	size_t length;
	char data[CM_DATA_MAX];
};

struct listener open_listener(struct peer *peer);
#define LISTENER(...) HERE(open_listener(MSG_PEER(.state = NO_ENDPOINT, __VA_ARGS__)))

bool read_cm_event(struct fid_eq *eq, struct cm_event *event);
struct cm_event next_cm_event(struct peer *peer);
/* The next event must be this one. An error has no type. */
struct cm_event expect_cm_event(struct peer *peer, uint32_t type, int error, const struct fid *fid);
#define EVENT(peer, type, object) HERE(expect_cm_event(peer, type, 0, &(object)->fid))
#define CM_ERROR(peer, error, object) HERE(expect_cm_event(peer, 0, error, &(object)->fid))

/* Opens an endpoint for the next request, and frees its fi_info. */
struct fid_ep *take_request(const struct listener *listener);
/* Accepts it too, and waits until it is connected. */
struct fid_ep *accept_next(const struct listener *listener);
/* Connects the client's `ep`, and returns the other end. */
struct fid_ep *connect_client(const struct listener *listener, struct peer *client);

/* Declares two peers whose endpoints are connected, and the listener that is the second's. */
#define CONNECTED(client, server, ...)                                                             \
	const struct listener listener = LISTENER(__VA_ARGS__);                                    \
	struct peer *server = listener.peer;                                                       \
	struct peer *client = MSG_PEER(__VA_ARGS__);                                               \
	HERE(connect_client(&listener, client))

#endif
