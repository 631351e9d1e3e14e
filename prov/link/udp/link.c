/* The udp link's life and its channels'. All share the rail's one socket. */
#include <errno.h>
#include <stdlib.h>

#include "base/system.h"
#include "link/udp/internal.h"

static int poll_socket(struct ol_poller *poller)
{
	struct ol_udp *udp = ol_container_of(poller, struct ol_udp, ip.poller);
	int work = udp->batch.run_count;

	if (work)
		ol_udp_flush(&udp->ip);
	udp->ip.last = NULL;
	work += ol_udp_receive(udp);
	if (ol_unlikely(udp->errors))
		ol_udp_read_errors(udp);
	return work;
}

static void socket_ready(struct ol_fd_handler *handler)
{
	struct ol_udp *udp = ol_container_of(handler, struct ol_udp, handler);

	/* With no datagram, it was a queued error that made the socket ready. */
	if (!poll_socket(&udp->ip.poller))
		ol_udp_read_errors(udp);
}

static int send_cm_msg(struct ol_link *link, const struct ol_name *to, const void *message,
		       size_t length, const struct ol_conn_fds *fds)
{
	uint8_t record[sizeof(struct ol_ip_record) + OL_CM_MSG_MAX];
	struct ol_ip_link *ip = ol_ip_link_of(link);
	union ol_sockaddr address;

	if (!ol_ip_address_of(ip, to, &address))
		return -FI_EADDRNOTAVAIL;
	if (length > OL_CM_MSG_MAX)
		return -FI_EMSGSIZE;
	if (ol_ip_was_refused(ip, to, &address))
		return -FI_ECONNREFUSED;
	memcpy(record + sizeof(struct ol_ip_record), message, length);
	const int error = ol_udp_send_record(ol_udp_of(ip), &address, OL_IP_CM_MSG, record, length);

	if (error == EAGAIN || error == ENOBUFS || error == ENOMEM)
		return -FI_EAGAIN;
	/* The kernel gives this code both for a route that forbids it and for an earlier report. */
	if (error == EHOSTUNREACH && ol_ip_route(&address, NULL, NULL))
		return -FI_ENETUNREACH;
	/* A firewall's drop, or reports about other peers: no worse than a loss on the way. */
	return error == EPERM || error == ECONNREFUSED || error == EHOSTUNREACH ? 0 : -error;
}

static bool drained(struct ol_channel *channel)
{
	ol_udp_flush(ol_ip_channel_of(channel)->link);
	return true;
}

static int create(struct ol_link *link, const struct ol_name *peer, struct ol_conn_param *param,
		  struct ol_conn_fds *fds, struct ol_channel **channel)
{
	struct ol_udp *udp = ol_udp_of(ol_ip_link_of(link));
	char text[OL_NAME_TEXT_MAX];
	union ol_sockaddr address;
	unsigned mtu = 0;
	const int error = ol_ip_address_of(&udp->ip, peer, &address)
				  ? ol_ip_route(&address, NULL, &mtu)
				  : -FI_EADDRNOTAVAIL;

	if (error == -FI_ENOMEM)
		return ol_fail_system(ENOMEM, "look up a route");
	if (error)
		return ol_fail(-error, "udp has no route to %s: %s", ol_name_text(peer, text),
			       strerror(-error));
	struct ol_udp_channel *made = malloc(sizeof(*made));
	const uint32_t routed = ol_min(ol_udp_frame_max(address.any.sa_family, mtu),
				       udp->datagram_max - sizeof(struct ol_ip_record));

	if (!made)
		return ol_fail_system(ENOMEM, "make a udp channel");
	*made = (struct ol_udp_channel){
		.ip.channel = {.reserve = ol_udp_reserve,
			       .commit = ol_udp_commit,
			       .drained = drained,
			       .lend = ol_udp_lend},
		.ip.address = address,
		.offload = udp->offload,
	};
	ol_ip_channel_init(&made->ip, &udp->ip,
			   ol_min(routed, ol_udp_probed_frame_max(udp, &address)), param);
	*channel = &made->ip.channel;
	return 0;
}

static void destroy(struct ol_channel *channel)
{
	free(ol_udp_channel_of(channel));
}

static void close_link(struct ol_link *link)
{
	struct ol_udp *udp = ol_udp_of(ol_ip_link_of(link));

	if (udp->handler.fd >= 0)
		ol_progress_remove_fd(link->host->progress, &udp->handler);
	ol_fd_close(&udp->handler.fd);
	ol_ip_link_free(&udp->ip, sizeof(*udp));
}

static const struct ol_link_ops ops = {
	.close = close_link,
	.send_cm_msg = send_cm_msg,
	.leads_to = ol_ip_leads_to,
	.reaches = ol_ip_reaches,
	.create = create,
	.join = ol_ip_join,
	.start = ol_ip_start,
	.stop = ol_ip_stop,
	.destroy = destroy,
	.probe_mtu = ol_udp_probe_mtu,
};

int ol_udp_open(struct ol_link_host *host, union ol_sockaddr *address, unsigned rail,
		struct ol_link **link)
{
	struct ol_udp *udp = ol_ip_link_make(
		sizeof(*udp), (struct ol_link){.ops = &ops, .host = host, .kind = OL_LINK_UDP},
		address, poll_socket);

	if (!udp)
		return -FI_ENOMEM;
	udp->ip.flush = ol_udp_flush;
	udp->ip.receive_all = ol_udp_receive_all;
	udp->handler.ready = socket_ready;
	int error = ol_udp_bind(udp);

	if (!error)
		error = ol_progress_add_fd(host->progress, &udp->handler);
	if (!error)
		error = ol_ip_publish(&udp->ip, rail);
	if (error) {
		close_link(&udp->ip.link);
		return error;
	}
	address->in.sin_port = udp->ip.address.in.sin_port;
	*link = &udp->ip.link;
	return 0;
}
