#include "connection.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_onload.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct lw_connection *lw_connection_create(struct lw_site *site, int socket)
{
	struct lw_connection *const connection = calloc(1, sizeof(*connection));

	if (!connection) {
		lw_explain(LWRDMA_ESYSTEM, "out of memory");
		if (socket >= 0)
			close(socket);
		return NULL;
	}
	connection->handle = (struct lwrdma){.socket = socket, .site = lw_site_hold(site)};
	connection->timeout = LWRDMA_FOREVER;
	connection->cq_descriptor = connection->poller = connection->bell = -1;
	return connection;
}

static int open_endpoint(struct lw_connection *connection, struct fi_info *info)
{
	struct fid_domain *const domain = connection->handle.site->domain;
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE, .count = 1};
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD};
	int result = fi_av_open(domain, &av_attr, &connection->av, NULL);

	connection->inject_size = ol_min(info->tx_attr->inject_size, LW_SHORT_MAX);
	if (!result)
		result = fi_cq_open(domain, &cq_attr, &connection->cq, NULL);
	if (!result)
		result = fi_control(&connection->cq->fid, FI_GETWAIT, &connection->cq_descriptor);
	if (!result)
		result = fi_endpoint(domain, info, &connection->ep, NULL);
	if (!result)
		result = fi_ep_bind(connection->ep, &connection->av->fid, 0);
	if (!result)
		result = fi_ep_bind(connection->ep, &connection->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!result)
		result = fi_enable(connection->ep);
	return result ? lw_fail_system(result, "open an endpoint") : 0;
}

int lw_connection_open(struct lw_connection *connection)
{
	struct fi_info *info;
	int error = lw_find_provider(connection->handle.socket, &info);

	if (error)
		return error;
	error = open_endpoint(connection, info);
	fi_freeinfo(info);
	return error ? error : lw_directory_open(&connection->directory, connection->handle.site);
}

int lw_connection_say_hello(struct lw_connection *connection)
{
	const struct lw_site *const site = connection->handle.site;
	struct lw_hello hello = {.magic = LW_MAGIC, .version = LW_WIRE_VERSION};
	union lw_address name;
	const int result = fi_getname(&connection->ep->fid, &name, &(size_t){sizeof(name)});

	if (result)
		return lw_fail_system(result, "learn the endpoint's address");
	hello.port = *lw_address_port(&name);
	hello.directories[LW_DIRECTORY_OWN] = connection->directory.place;
	hello.directories[LW_DIRECTORY_SHARED] = site->shared.place;
	/* If this fails, so does the next read, after any refusal has been read. */
	lw_net_write(connection->handle.socket, &hello, sizeof(hello));
	return 0;
}

bool lw_hello_is_valid(const struct lw_hello *hello)
{
	return !memcmp(hello->magic, LW_MAGIC, sizeof(hello->magic)) &&
	       hello->version == LW_WIRE_VERSION && (hello->port || hello->refusal);
}

int lw_connection_meet(struct lw_connection *connection, const struct lw_hello *hello)
{
	union lw_address name;

	/*
	 * The peer's host is taken from the socket, not from its hello, so that it cannot point us
	 * at a third party.
	 */
	if (!lw_net_address(connection->handle.socket, true, &name))
		return lw_fail(LWRDMA_EREFUSED, "the listener hung up");
	*lw_address_port(&name) = hello->port;
	const int inserted = fi_av_insert(connection->av, &name, 1, &connection->peer, 0, NULL);

	if (inserted != 1)
		return lw_fail_system(inserted ? inserted : -FI_EINVAL, "use the peer's address");
	memcpy(connection->peer_directories, hello->directories, sizeof(hello->directories));
	connection->met_at = ol_now();
	return 0;
}

void lw_connection_check_peer(struct lw_connection *connection, uint64_t deadline)
{
	const int socket = connection->handle.socket;
	size_t filled = 0;

	/* A peer closes the stream after its bye, so the bye is whole once the end is seen. */
	if (connection->ended || !lw_ready_by(socket, POLLRDHUP, deadline))
		return;
	lw_net_read_some(socket, &connection->promised, sizeof(connection->promised), &filled);
	connection->ended = filled == sizeof(connection->promised) ? LWRDMA_ECLOSED : LWRDMA_EDEAD;
}

void lw_finish(struct lw_connection *connection, struct lw_request *request, int64_t result)
{
	if (request->state == LW_MOVING) {
		connection->moving--;
		connection->outgoing -= !request->is_receive;
	}
	request->state = LW_FINISHED;
	request->result = result;
	connection->finished++;
}

void lw_connection_shut(struct lw_connection *connection)
{
	if (!connection->ep)
		return;
	if (!connection->ended)
		connection->ended = LWRDMA_EDEAD;
	fi_setopt(&connection->ep->fid, FI_OPT_ENDPOINT, FI_OPT_ONLOAD_LINGER, &(size_t){0},
		  sizeof(size_t));
	fi_close(&connection->ep->fid);
	connection->ep = NULL;
	shutdown(connection->handle.socket, SHUT_RDWR);
	for (size_t i = 0; i < LW_REQUESTS; i++)
		if (connection->requests[i].state == LW_MOVING)
			lw_finish(connection, &connection->requests[i], connection->ended);
}

static void close_descriptor(int descriptor)
{
	if (descriptor >= 0)
		close(descriptor);
}

void lw_connection_destroy(struct lw_connection *connection, bool say_bye)
{
	const int socket = connection->handle.socket;

	lw_connection_check_peer(connection, 0);
	if (connection->ended || !say_bye) {
		lw_connection_shut(connection);
	} else {
		/* Closing the endpoint delivers what was sent, so the bye cannot overtake it. */
		fi_close(&connection->ep->fid);
		lw_net_write(socket, &connection->sent, sizeof(connection->sent));
		shutdown(socket, SHUT_RDWR);
	}
	close_descriptor(socket);
	close_descriptor(connection->poller);
	close_descriptor(connection->bell);
	lw_directory_close(&connection->directory);
	if (connection->cq)
		fi_close(&connection->cq->fid);
	if (connection->av)
		fi_close(&connection->av->fid);
	lw_site_release(connection->handle.site);
	free(connection->notifications);
	free(connection);
}
