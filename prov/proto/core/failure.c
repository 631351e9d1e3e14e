#include "proto/core/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *ol_remedy_for(int error)
{
	switch (error) {
	case FI_ENETDOWN:
		return "check the adapter and its cable, and see the kernel's log";
	case FI_ETIMEDOUT:
		return "check the network, any firewall (UDP or TCP must pass), FI_ONLOAD_IFACE "
		       "and "
		       "FI_ONLOAD_DEVICE, or raise FI_ONLOAD_PEER_TIMEOUT";
	case FI_EHOSTUNREACH:
		return "run onload-info on both hosts, and compare FI_ONLOAD_LINKS, "
		       "FI_ONLOAD_IFACE and FI_ONLOAD_DEVICE";
	case FI_ECONNRESET:
	case FI_ECONNREFUSED:
	case FI_ENOTCONN:
		return "look at that process's own output";
	case FI_EKEYREJECTED:
		return "give all processes the same key, or none";
	case FI_EACCES:
		return "check the region, and that the target has this endpoint in its address "
		       "vector";
	case FI_ENOMEM:
		return "free some memory, or raise the job's limit";
	case FI_ENORX:
		return "send only to contexts that the receiver has";
	case FI_ECONNABORTED:
		return "let transfers finish before closing";
	default:
		return "run onload-info on both hosts, and run the job with FI_LOG_LEVEL=warn";
	}
}

struct ol_err_data *ol_failure_text(const struct ol_peer *peer, const char *cause,
				    const char *remedy)
{
	char name[OL_NAME_TEXT_MAX];
	char text[OL_LINE_MAX];
	int length = 0;

	if (peer->conn.stats && peer->conn.stats->rank >= 0)
		length = snprintf(text, sizeof(text), "rank %d on %s, ", peer->conn.stats->rank,
				  peer->conn.stats->host);
	snprintf(text + length, sizeof(text) - length, "peer %s: %s; %s",
		 ol_name_text(&peer->name, name), cause, remedy);
	return ol_err_data_make(text, strlen(text) + 1);
}

struct ol_err_data *ol_announce(const char *text)
{
	ol_alert("%s", text);
	return ol_err_data_make(text, strlen(text) + 1);
}

struct ol_err_data *ol_error_text(const struct ol_peer *peer, int error)
{
	if (error == FI_ECANCELED)
		return NULL;
	if (peer->conn.cause && error == peer->conn.error)
		return ol_announce(peer->conn.cause->bytes);

	const char *cause = error == FI_EACCES
				    ? "it has no region with that key, range and permission"
				    : fi_strerror(error);
	struct ol_err_data *err_data = ol_failure_text(peer, cause, ol_remedy_for(error));

	ol_alert("%s", err_data ? err_data->bytes : cause);
	return err_data;
}

void ol_report_transmit_error(const struct ol_peer *peer, const struct ol_request *request,
			      int error)
{
	struct ol_err_data *err_data = ol_error_text(peer, error);

	if (request->cq)
		ol_cq_push(request->cq, (struct ol_cqe){.entry = {.op_context = request->context,
								  .flags = request->kind},
							.err_data = err_data,
							.error = error});
	else
		free(err_data);
	ol_counter_count(request->counter, true);
}

static void fail(struct ol_conn *conn, int error, const char *cause, const char *remedy)
{
	struct ol_peer *peer = conn->peer;
	struct ol_proto_ep *ep = peer->ep;

	conn->discards |= error == FI_ENOMEM || error == FI_ENORX;
	if (conn->state == OL_CONN_FAILING)
		return;
	conn->cause = ol_failure_text(peer, cause, remedy);
	/* A lane's failure loses nothing, and FI_ENOTCONN is an orderly close. */
	if (peer->parent) {
		ol_info("a lane is closing: %s", cause);
	} else if (error != FI_ENOTCONN && !ol_peer_is_closing(peer)) {
		ol_warn("%s", conn->cause ? conn->cause->bytes : cause);
		ep->stats->peer_failures++;
	}
	conn->error = error;
	ol_conn_set_state(conn, OL_CONN_FAILING);
	peer->failed_after = ep->domain->op_serial;
	peer->short_limit = 0;
	ol_progress_defer(&ep->domain->progress, &conn->teardown);
}

void ol_conn_fail_with(struct ol_conn *conn, int error, const char *cause, const char *remedy)
{
	fail(conn, error, cause, remedy);
	ol_for_each_lane(lane, conn->peer)
		fail(&lane->conn, FI_ENOTCONN, cause, remedy);
}

void ol_conn_break(struct ol_conn *conn, int error, const char *cause)
{
	struct ol_peer *peer = conn->peer;
	struct ol_recovery *recovery = ol_peer_resumes(peer) ? ol_peer_recovery(peer) : NULL;

	if (!recovery) {
		ol_conn_fail(conn, error, "%s", cause);
		return;
	}
	if (conn->state != OL_CONN_READY)
		return;
	ol_info("a connection over %s has broken: %s", ol_link_names[conn->link->kind], cause);
	snprintf(recovery->cause, sizeof(recovery->cause), "%s", cause);
	recovery->preferred = conn->path;
	recovery->planned = false;
	conn->error = error;
	ol_conn_set_state(conn, OL_CONN_BROKEN);
	peer->short_limit = 0;
	ol_progress_defer(&peer->ep->domain->progress, &conn->teardown);
}

void ol_conn_fail(struct ol_conn *conn, int error, const char *format, ...)
{
	char cause[OL_LINE_MAX / 2];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	ol_conn_fail_with(conn, error, cause, ol_remedy_for(error));
}

void ol_conn_reject(struct ol_conn *conn, const char *what)
{
	conn->discards = true;
	ol_conn_fail(conn, FI_EIO, "it sent %s", what);
}

bool ol_peer_is_unreachable(const struct ol_peer *peer)
{
	const struct ol_conn *conn = &peer->conn;
	const int error = conn->error;

	return peer->gone || error == FI_ETIMEDOUT || error == FI_ECONNREFUSED ||
	       error == FI_EHOSTUNREACH || error == FI_EKEYREJECTED ||
	       (conn->channel && conn->link->attr.local && !conn->link->ops->alive(conn->bottom));
}

void ol_ep_note_undelivered(struct ol_proto_ep *ep, int error, const struct ol_err_data *cause)
{
	ol_alert("an endpoint is closing with messages undelivered: %s",
		 cause ? cause->bytes : fi_strerror(error));
	ep->close_error = -error;
}
