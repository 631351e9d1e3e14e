/* Acts on a peer that refuses a connection, or drops one. */
#include <stdio.h>

#include "proto/cm/cm.h"
#include "proto/cm/death.h"
#include "proto/cm/delivery.h"
#include "proto/cm/paths.h"
#include "proto/cm/ports.h"
#include "proto/cm/session.h"
#include "proto/core/failure.h"

static struct ol_conn *who_asked(const struct ol_proto_ep *ep, uint64_t nonce)
{
	ol_for_each_peer(peer, ep) {
		struct ol_conn *conn = &peer->conn;

		if (conn->handshake ? conn->handshake->nonce == nonce
				    : conn->state == OL_CONN_READY && conn->token == nonce)
			return conn;
	}
	return NULL;
}

static void fail_for_loss(struct ol_conn *conn)
{
	ol_conn_fail(conn, FI_ECONNREFUSED,
		     "a message from it was lost, so it has given this process up");
}

static void fail_for_version(struct ol_conn *conn, unsigned version)
{
	char cause[64];

	snprintf(cause, sizeof(cause), "it speaks wire version %u, and this side %u", version,
		 OL_WIRE_VERSION);
	ol_conn_fail_with(conn, FI_ECONNREFUSED, cause, "install one release of onload everywhere");
}

/* Whether a refusal by another endpoint shows that the peer has gone from its address. */
static bool has_displaced(struct ol_conn *conn, const struct ol_cm_arrival *arrival)
{
	const struct ol_proto_ep *ep = ol_conn_ep(conn);
	struct ol_path path = arrival->path;

	if (ol_link_attr_of(path.kind)->local)
		return true;
	/*
	 * Another port may have been given the peer's old LID, so only IP is believed, if there is
	 * any.
	 */
	if (ol_path_family(path) == OL_RAIL_FABRIC)
		return !ol_paths_to(conn->peer, ep->cm.kinds[OL_RAIL_IP]);
	/* A refusal names only its sender's first address, and need not have come from that. */
	if (conn->link && conn->link->attr.by_ip && conn->path.local == path.local)
		path.remote = conn->path.remote;
	ol_ports_note_heard(ol_conn_ep(conn), arrival->path, &arrival->sender);
	return ol_death_by_refusal(conn->peer, path);
}

/* Refusals carry no proof; the nonce shows that the sender saw our message. */
void ol_cm_on_refusal(struct ol_proto_ep *ep, const struct ol_cm_arrival *arrival)
{
	const struct ol_cm_msg *msg = &arrival->msg;
	struct ol_conn *conn = who_asked(ep, msg->nonce);
	struct ol_reason reason = {"its endpoint is of another type"};

	if (conn && msg->refusal == OL_REFUSE_STRANGER && !has_displaced(conn, arrival))
		return;
	if (conn && conn->state == OL_CONN_READY && msg->refusal == OL_REFUSE_STRANGER) {
		conn->peer->gone = true;
		ol_conn_fail(conn, FI_ECONNRESET, "another process has taken its address");
	}
	if (conn && msg->version == OL_WIRE_VERSION && msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(conn);
	if (!conn || (conn->state != OL_CONN_HELLO_SENT && conn->state != OL_CONN_CONFIRM_SENT))
		return;
	if (msg->version != OL_WIRE_VERSION) {
		fail_for_version(conn, msg->version);
	} else if (ol_path_link(ep, arrival->path)->attr.local &&
		   (arrival->fds.foreign ||
		    (msg->from.incarnation != conn->peer->name.incarnation &&
		     !(conn->peer->name.flags & OL_NAME_SOCKET)))) {
		/*
		 * The socket here is another user's, or another endpoint's with an equal address.
		 */
		conn->handshake->remote = true;
		conn->handshake->local = false;
	} else if (msg->refusal == OL_REFUSE_LINK) {
		if (conn->bottom)
			ol_handshake_switch(conn, "the peer cannot use it");
	} else if (msg->refusal == OL_REFUSE_KEY) {
		ol_conn_fail(conn, FI_EKEYREJECTED, "its FI_ONLOAD_JOB_KEY is not this side's");
	} else if (msg->refusal == OL_REFUSE_NO_SERVER) {
		ol_conn_fail_with(conn, FI_ECONNREFUSED, "it has an opaque name",
				  "open both endpoints with the same addr_format");
	} else if (msg->refusal == OL_REFUSE_PIPELINE) {
		ol_pipeline_config_agree(&ep->config, &msg->wire, &reason);
		ol_conn_fail_with(conn, FI_ECONNREFUSED, reason.text,
				  "give both the same endpoint type and FI_ONLOAD_PIPELINE");
	} else {
		ol_conn_fail(conn, FI_ECONNREFUSED, "it has closed, or its process has ended");
	}
}

void ol_cm_on_reset(struct ol_conn *conn, const struct ol_cm_msg *msg)
{
	if (conn->peer->session.established
		    ? !ol_session_matches(conn->peer, msg) || conn->state == OL_CONN_FAILING
		    : msg->echo != conn->token || conn->state != OL_CONN_READY)
		return;
	ol_delivery_acknowledge(conn->peer, msg->last_received);
	if (msg->refusal == OL_REFUSE_LOST)
		fail_for_loss(conn);
	else
		ol_conn_fail(conn, FI_ECONNRESET, "it has dropped the connection");
}
