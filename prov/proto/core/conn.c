#include "proto/core/conn.h"

#include "proto/core/peer.h"

#define TO(state) (1U << OL_CONN_##state)

/* Each step of the handshake may go back to HELLO_SENT, to try another link. */
static const unsigned transitions[OL_CONN_STATES] = {
	[OL_CONN_IDLE] = TO(QUEUED) | TO(HELLO_SENT) | TO(FAILING),
	[OL_CONN_QUEUED] = TO(HELLO_SENT) | TO(FAILING),
	[OL_CONN_HELLO_SENT] = TO(HELLO_SENT) | TO(CONFIRM_SENT) | TO(ACCEPT_SENT) | TO(FAILING),
	[OL_CONN_CONFIRM_SENT] = TO(HELLO_SENT) | TO(ACCEPT_SENT) | TO(PROBING) | TO(FAILING),
	[OL_CONN_ACCEPT_SENT] = TO(HELLO_SENT) | TO(PROBING) | TO(READY) | TO(FAILING),
	[OL_CONN_PROBING] = TO(HELLO_SENT) | TO(READY) | TO(FAILING),
	[OL_CONN_READY] = TO(BROKEN) | TO(FAILING),
	[OL_CONN_BROKEN] = TO(QUEUED) | TO(HELLO_SENT) | TO(FAILING),
	[OL_CONN_FAILING] = TO(IDLE),
};

void ol_conn_init(struct ol_conn *conn, struct ol_peer *peer, const struct ol_proto_ep *ep)
{
	*conn = (struct ol_conn){.state = OL_CONN_IDLE, .peer = peer};
	ol_list_init(&conn->node);
	ol_work_item_init(&conn->teardown, ep->upcalls->tear_down);
}

void ol_conn_set_state(struct ol_conn *conn, enum ol_conn_state state)
{
	ol_assert_baton(&ol_conn_ep(conn)->domain->progress.baton);
	ol_assert(transitions[conn->state] & 1U << state);
	conn->state = (uint8_t)state;
}
