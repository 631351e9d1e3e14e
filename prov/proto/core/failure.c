#include "proto/core/failure.h"

#include <stdio.h>
#include <stdlib.h>

const char *ol_remedy_for(int error)
{
	switch (error) {
	case FI_ETIMEDOUT:
		return "check the network, any firewall (UDP must pass), FI_ONLOAD_IFACE and "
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

	if (peer->stats && peer->stats->rank >= 0)
		length = snprintf(text, sizeof(text), "rank %d on %s, ", peer->stats->rank,
				  peer->stats->host);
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
	if (peer->cause && error == peer->error)
		return ol_announce(peer->cause->bytes);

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
